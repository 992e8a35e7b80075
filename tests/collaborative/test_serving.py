from functools import partial

import jax
import numpy as np
import pytest

import unsup_jax as uj
from tests.collaborative.data import (
    COLD,
    ITEMS,
    KEY,
    LONELY_ITEM,
    NEW_USERS,
    NOISE,
    TEST,
    TRAIN,
    TRUTH,
    USERS,
    dense,
)
from unsup_jax.collaborative import fit, fold_in, interval, predict, recommend, similar

pytestmark = pytest.mark.xdist_group("collaborative")  # so that its fits compile in one worker

EVERYONE, CATALOGUE = np.arange(USERS), np.arange(ITEMS)


@pytest.fixture(scope="module")
def implicit():
    clicks = TRAIN.replace(values=np.float32(TRAIN.values > 3))
    return fit(KEY, clicks, feedback="implicit", rank=4, steps=60)


def test_an_index_out_of_range_is_never_another_users_row(als):
    users, items = np.array([0, -1, USERS, 0]), np.array([0, 0, 0, ITEMS])
    with pytest.raises(ValueError, match="users holds the index -1"):
        predict(als, users, items)
    with pytest.raises(ValueError, match=f"index {USERS}"):
        recommend(als, USERS)
    traced, lists = jax.jit(lambda u, i: (predict(als, u, i), recommend(als, u)))(users, items)
    assert np.isnan(traced).tolist() == [False, True, True, True]
    assert lists.valid.any(1).tolist() == [True, False, False, True]
    np.testing.assert_allclose(lists.scores[0], recommend(als, 0).scores, 1e-4)
    assert predict(als, -1, 3, fallback=True) == predict(als, NEW_USERS[0], 3)


def test_default_lists_hold_unseen_items_that_users_pick_and_like(bayes):
    lists = recommend(bayes, EVERYONE)
    by_rating = recommend(bayes, EVERYONE, by="prediction")
    assert not np.take_along_axis(dense(TRAIN)[1], lists.items, 1).any()
    assert np.take_along_axis(TRUTH, lists.items, 1).mean() > TRUTH.mean() + 0.5
    ndcg = [uj.ranking.evaluate(top, TEST).ndcg for top in (lists, by_rating)]
    assert ndcg[0] > 2 * ndcg[1]


def test_one_top_rating_does_not_lead_everybodys_list(bayes):
    textbook = fit(KEY, TRAIN, method="gradient", rank=4)
    assert np.mean(recommend(textbook, EVERYONE, by="prediction").items[:, 0] == LONELY_ITEM) > 0.9
    for model in (bayes, textbook):
        assert np.mean(recommend(model, EVERYONE).items == LONELY_ITEM) < 0.005


def test_lists_by_prediction_follow_predict(als):
    top = recommend(als, 5, by="prediction")
    np.testing.assert_allclose(top.scores, predict(als, 5, top.items), 1e-5)


def test_one_users_list_has_no_padding(als):
    items = recommend(als, 0, 1000).items
    assert sorted(items) == np.flatnonzero(dense(TRAIN)[1][0] == 0).tolist()


def test_without_a_history_an_implicit_model_offers_what_is_popular(implicit):
    clicks = np.bincount(TRAIN.items, TRAIN.values > 3)
    offered = recommend(implicit, -1, fallback=True).items
    assert clicks[offered].min() > np.quantile(clicks, 0.8)
    np.testing.assert_array_equal(recommend(implicit, NEW_USERS[0]).items, offered)


def test_similar_items(als):
    x = np.float64(als.factors.items)
    distances = np.sum((x[:50, None] - x) ** 2, 2)
    nearest = similar(als, CATALOGUE[:50], by="distance")
    np.testing.assert_allclose(-nearest.scores, np.sort(distances)[:, 1:11], atol=1e-4)
    alike = similar(als, CATALOGUE[:50]).items
    assert (alike != CATALOGUE[:50, None]).all()
    assert np.take_along_axis(np.corrcoef(TRUTH.T)[:50], alike, 1).mean() > 0.6


def test_a_few_ratings_fold_a_new_user_into_the_posterior(bayes):
    errors = []
    for user in NEW_USERS:
        items, values = COLD.items[COLD.users == user], COLD.values[COLD.users == user]
        newcomer = fold_in(bayes, items[:15], values[:15])
        errors += list(predict(newcomer, 0, items[15:]) - values[15:])
    assert np.sqrt(np.mean(np.square(errors))) < 1.25 * NOISE
    top = recommend(newcomer, 0, by="prediction")
    assert not np.isin(top.items, items[:15]).any()
    np.testing.assert_allclose(
        top.scores.clip(max=TRAIN.values.max()), predict(newcomer, 0, top.items), atol=0.05
    )


def test_a_newcomer_without_ratings_is_a_stranger(bayes):
    np.testing.assert_allclose(
        predict(fold_in(bayes, []), 0, CATALOGUE),
        predict(bayes, -1, CATALOGUE, fallback=True),
        atol=0.5,
    )


def test_a_traced_call_serves_what_a_plain_one_does(bayes):
    def serve(model, items, values):
        newcomer, lists = fold_in(model, items, values), similar(model, CATALOGUE)
        bounds = interval(newcomer, np.array([[0], [1]]), items, fallback=True)
        return bounds, lists.scores, uj.ranking.evaluate(lists, TEST, CATALOGUE)

    arguments = bayes, np.array([3, 9, 4]), np.array([1.0, 4, 5])
    assert_close = partial(np.testing.assert_allclose, rtol=1e-3)
    jax.tree.map(assert_close, jax.jit(serve)(*arguments), serve(*arguments))


@pytest.mark.parametrize("name", ["bayes", "als", "implicit"])
def test_small_requests_of_any_size_compile_nothing(name, request, compilations):
    model = request.getfixturevalue(name)
    with compilations() as seen:
        for count in (0, 1, 7, 131):
            indices = np.arange(count)
            assert predict(model, indices, indices).shape == (count,)
            assert len(similar(model, indices, count + 1).items) == count
            assert len(recommend(model, indices, count + 1).items) == count
            assert recommend(fold_in(model, indices), 0).items.min() >= count
            uj.ranking.evaluate(
                recommend(model, EVERYONE[: count + 50]), TEST, EVERYONE[: count + 50]
            )
    assert seen == []


def test_large_requests_share_one_program_and_agree_with_small_ones(bayes, compilations):
    def serve(count):
        users = np.arange(count) % USERS
        # No other test asks with these options, so none has compiled the two programs.
        predictions, lists = predict(bayes, users, 3, fallback=True), recommend(bayes, users, 13)
        return predictions[:USERS], lists.scores[:USERS]

    with compilations() as first:
        large = serve(57_000)
    with compilations() as later:
        serve(64_001)
    assert len(first) == 2 and later == []
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4), large, serve(USERS))


def test_only_bayes_knows_its_uncertainty(als):
    with pytest.raises(ValueError, match='method="bayes"'):
        interval(als, 0, 0)
