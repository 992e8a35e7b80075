"""The self-tuning default and the baselines, against closed forms and each other."""

from functools import cache
from unittest import mock

import jax
import numpy as np
import pytest
import scipy.sparse

import unsup_jax as uj
from tests.collaborative.data import ITEMS, KEY, NEW_USERS, TEST, TRAIN, TRUTH, USERS, dense
from unsup_jax.collaborative import (
    Factors,
    algorithm,
    fit,
    fold_in,
    links,
    predict,
    recommend,
    search,
    similar,
)
from unsup_jax.collaborative.blend import Recipe

pytestmark = pytest.mark.xdist_group("collaborative")  # so that its fits compile in one worker

METHODS = ["blend", "bpr", "ease", "neighbours", "popularity"]
EVERYONE, CATALOGUE = np.arange(USERS), np.arange(ITEMS)
# Users pick what they like. The other pairs stay, with a count of 0.
PICKS = TRAIN.replace(values=np.float32(TRUTH[TRAIN.users, TRAIN.items] > 3.2))
LIKED = TEST.select(TRUTH[TEST.users, TEST.items] > 3.2)
X = dense(PICKS)[0]


RECIPES = {"peers": Recipe(peers=1.0), "all five": Recipe(0.2, 1.0, 1.0, 1.0, 1.0, damping=0.25)}


@cache
def fitted(method):
    if method in RECIPES:
        with mock.patch.multiple(search, _STARTS=[RECIPES[method]], _CHOICES={}):
            return fit(KEY, PICKS, feedback="implicit")
    return fit(KEY, PICKS, feedback="implicit", method=None if method == "blend" else method)


def ndcg(model, test=LIKED):
    return uj.ranking.evaluate(recommend(model, EVERYONE), test).ndcg


def all_scores(model):
    return predict(model, EVERYONE[:, None], CATALOGUE)


def test_popularity_counts_users():
    np.testing.assert_array_equal(all_scores(fitted("popularity"))[5], X.sum(0))


@pytest.mark.parametrize("users", [USERS, 100])
def test_ease_is_each_items_ridge_regression_on_the_others(users):
    x = X[:users]
    ratings = uj.Ratings.from_arrays(*np.nonzero(x), shape=x.shape)
    model = fit(KEY, ratings, feedback="implicit", method="ease", regularization=20)
    others = np.delete(x, 7, axis=1)
    slopes = np.linalg.solve(others.T @ others + 20 * np.eye(ITEMS - 1), others.T @ x[:, 7])
    np.testing.assert_allclose(predict(model, np.arange(users), 7), others @ slopes, atol=1e-4)


def test_ease_refuses_too_many_items_at_once():
    ratings = uj.Ratings.from_arrays([0, 1], [0, 999_999])
    with pytest.raises(MemoryError, match="ease on 1,000,000 items"):
        fit(KEY, ratings, feedback="implicit", method="ease")


def test_neighbours_sum_each_picks_highest_cosines():
    lengths = np.linalg.norm(X, axis=0)
    cosines = X.T @ X / (np.outer(lengths, lengths) + 10) * (1 - np.eye(ITEMS))
    np.testing.assert_allclose(all_scores(fitted("neighbours")), X @ cosines, atol=1e-4)
    few = fit(KEY, PICKS, feedback="implicit", method="neighbours", neighbours=5)
    highest = np.sort(cosines)[:, ::-1] * (CATALOGUE < 5)
    np.testing.assert_allclose(similar(few, CATALOGUE, 8).scores, highest[:, :8], atol=1e-4)


def test_peers_add_their_squared_cosines():
    counts = np.maximum(X.sum(0), 0.5)
    weighted = X * counts**-0.25
    units = weighted / np.maximum(np.linalg.norm(weighted, axis=1, keepdims=True), 1e-9)
    likeness = (units @ units.T) ** 2 * (1 - np.eye(USERS))
    likeness[likeness < np.sort(likeness)[:, -160:-159]] = 0
    expected, found = likeness @ X * counts**-0.2, all_scores(fitted("peers"))
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=2e-3)


def test_only_the_few_who_picked_nearly_everything_link_nothing():
    counts = np.array([20] * 100_000 + [300] * 1000 + [50_000] * 3)
    np.testing.assert_array_equal(links.affordable(counts), counts < 50_000)
    assert links.affordable(np.full(20_000, 120)).mean() > 0.8


def test_the_default_records_its_choice_and_matches_the_best_baseline():
    model, others = fitted("blend"), [ndcg(fitted(method)) for method in METHODS[1:]]
    assert model.method == "blend" and model.chosen["held_out_ndcg"] > 0
    assert "Array" not in str(model.chosen)
    assert ndcg(model) > 0.97 * max(others)
    assert min(others[:-1]) > 1.2 * others[-1]


def test_where_picks_are_by_popularity_alone_so_is_the_default():
    clicks = TRAIN.replace(values=np.ones_like(TRAIN.values))
    default, popular = (fit(KEY, clicks, feedback="implicit", method=m) for m in METHODS[::4])
    assert ndcg(default, TEST) > 0.99 * ndcg(popular, TEST)


@pytest.mark.parametrize("method", ["all five", *METHODS[1:]])
def test_every_method_serves_alike(method, tmp_path):
    uj.save(tmp_path / "model.uj", fitted(method))
    model = uj.load(tmp_path / "model.uj")
    scores = all_scores(model)
    unseen = np.sort(np.where(dense(PICKS)[1], -np.inf, scores))[:, ::-1]
    np.testing.assert_allclose(recommend(model, EVERYONE).scores, unseen[:, :10], 1e-3, 1e-4)

    picks = np.flatnonzero(X[7])
    newcomer = fold_in(model, picks)
    assert np.corrcoef(predict(newcomer, 0, CATALOGUE), scores[7])[0, 1] > 0.9
    assert not np.isin(recommend(newcomer, 0).items, picks).any()
    for stranger in (recommend(model, -1, fallback=True), recommend(model, NEW_USERS[0])):
        assert X.sum(0)[stranger.items].mean() > 2 * X.sum(0).mean()

    alike = similar(model, CATALOGUE[:30]).items
    assert (alike != CATALOGUE[:30, None]).all()
    if method != "popularity":
        assert np.take_along_axis(np.corrcoef(TRUTH.T)[:30], alike, 1).mean() > 0.4


def test_a_traced_blend_serves_what_an_eager_one_does():
    def serve(model, items):
        newcomer = fold_in(model, items)
        return recommend(newcomer, 0).scores, predict(newcomer, 0, CATALOGUE)

    arguments = fitted("all five"), np.array([3, 9, 3, 4])
    for traced, eager in zip(jax.jit(serve)(*arguments), serve(*arguments), strict=True):
        np.testing.assert_allclose(traced, eager, 1e-3, 1e-3)


def test_repeated_picks_add_up_in_a_fit_and_for_a_newcomer():
    users, items = (
        np.append(PICKS.users, 7),
        np.append(PICKS.items, PICKS.items[PICKS.users == 7][0]),
    )
    repeated = uj.Ratings.from_arrays(users, items, np.append(PICKS.values, 40), shape=PICKS.shape)
    model = fit(KEY, repeated, feedback="implicit", rank=4, steps=1)
    assert model.method == "als" and model.scale.high == 40 + PICKS.values[PICKS.users == 7][0]
    twice, once = fold_in(model, [5, 2, 5], [40, 1, 1]), fold_in(model, [2, 5], [1, 41])
    np.testing.assert_allclose(twice.factors.users, once.factors.users, 1e-5)


def test_lists_from_a_users_own_factors_or_function():
    random = np.random.default_rng(0)
    w, x = (jax.device_put(random.normal(size=(size, 3))) for size in PICKS.shape)
    expected = np.argsort(np.where(dense(PICKS)[1], np.inf, -np.float64(w) @ np.float64(x).T))
    for own in (Factors(w, x), lambda user, item: w[user] @ x[item]):
        lists = recommend(own, EVERYONE, 5, seen=PICKS)
        np.testing.assert_array_equal(lists.items, expected[:, :5])
    matrix = scipy.sparse.coo_array((PICKS.values, (PICKS.users, PICKS.items)), PICKS.shape)
    np.testing.assert_array_equal(recommend(own, 7, 5, seen=matrix).items, expected[7, :5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ease", "feedback": "explicit"}, 'feedback="implicit"'),
        ({"method": "popularity", "rank": 4}, "rank is an option of"),
        ({"method": "gradient", "loss": lambda p, v: p - v}, "only the squared error"),
        ({"method": "als", "learning_rate": 0.1}, "learning_rate is an option of"),
        ({"method": "als", "feedback": "binary", "confidence": 2}, "confidence is an option of"),
        ({"method": "ease"}, "takes no steps"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        algorithm(**{"feedback": "implicit"} | options)
