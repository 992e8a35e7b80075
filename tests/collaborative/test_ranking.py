import jax
import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

import unsup_jax as uj
from tests.collaborative.data import ITEMS, TEST, TRAIN, USERS, dense

RANDOM = np.random.default_rng(0)
QUERIES, VECTORS = (RANDOM.normal(size=(n, 3)).astype(np.float32) for n in (USERS, ITEMS))
SCORES = np.where(dense(TRAIN)[1], -1e9, QUERIES @ VECTORS.T)


def lists(queries=QUERIES, n=10):
    return uj.ranking.top_n(queries, VECTORS, n, seen=TRAIN.seen, users=np.arange(USERS))


@pytest.mark.parametrize("call", [lists, jax.jit(lists)], ids=["eager", "jit"])
def test_top_n_equals_a_full_sort_without_seen_items(call):
    np.testing.assert_array_equal(call(QUERIES).items, np.argsort(-SCORES)[:, :10])


@given(st.lists(st.integers(0, 9), min_size=1, max_size=300), st.integers(1, 40), st.data())
def test_lists_with_ties_are_the_best_and_a_longer_one_goes_on_from_a_shorter(scores, n, data):
    scores = np.float32(scores)
    hidden = np.array(sorted(data.draw(st.sets(st.integers(0, len(scores) - 1)))), int)
    seen = uj.ranking.Seen(np.array([0, len(hidden)]), hidden)
    short, long = (
        uj.ranking.top_n(np.ones(1), scores[:, None], k, seen=seen, users=0) for k in (n, 2 * n)
    )
    assert scores[short.items].tolist() == sorted(np.delete(scores, hidden), reverse=True)[:n]
    assert long.items[:n].tolist() == short.items.tolist()
    assert len(set(long.items) - set(hidden)) == len(long.items)


def test_asking_for_more_than_remains_gives_every_unseen_item_once():
    for items, seen in zip(lists(n=10_000).lists(), dense(TRAIN)[1], strict=True):
        assert sorted(items) == np.flatnonzero(seen == 0).tolist()


def test_metrics_equal_their_definitions():
    relevant = dense(TEST)[1]
    judged = relevant.any(1)
    hits = np.take_along_axis(relevant, lists().items, 1).sum(1)[judged]
    quality = uj.ranking.evaluate(lists(), TEST)
    assert quality.precision == pytest.approx(hits.mean() / 10, 1e-5)
    assert quality.recall == pytest.approx((hits / relevant[judged].sum(1)).mean(), 1e-5)
    assert quality.ndcg == pytest.approx(ndcg_score(relevant[judged], SCORES[judged], k=10), 1e-5)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_each_users_metrics_at_each_cutoff_equal_those_of_trec_eval(wrap):
    cutoffs, top, relevant = (1, 5, 20), lists(n=20).items, dense(TEST)[1]
    names = {"precision": "P", "recall": "recall", "ndcg": "ndcg_cut", "map": "map_cut"}
    names |= {"hit_rate": "success", "mrr": "recip_rank"}
    truth = {str(u): {str(i): 1 for i in np.flatnonzero(row)} for u, row in enumerate(relevant)}
    truth = {user: items for user, items in truth.items() if items}
    each = wrap(lambda top: uj.ranking.evaluate(top, TEST, k=cutoffs, per_user=True))(top)
    for column, k in enumerate(cutoffs):
        run = {user: {str(i): -r for r, i in enumerate(top[int(user), :k])} for user in truth}
        asked = {name: peer if name == "mrr" else f"{peer}_{k}" for name, peer in names.items()}
        found = pytrec_eval.RelevanceEvaluator(truth, set(asked.values())).evaluate(run)
        mean = uj.ranking.evaluate(top, TEST, k=k)
        for name, peer in asked.items():
            expected = [found.get(str(user), {}).get(peer, np.nan) for user in range(USERS)]
            np.testing.assert_allclose(getattr(each, name)[:, column], expected, atol=1e-6)
            assert getattr(mean, name) == pytest.approx(np.nanmean(expected), abs=1e-6)
        assert mean.coverage == pytest.approx(len(np.unique(top[:, :k])) / ITEMS)


def test_a_cutoff_beyond_the_lists_is_refused_unless_they_ran_short():
    with pytest.raises(ValueError, match="k is 20, but the lists hold only 10"):
        uj.ranking.evaluate(lists(), TEST, k=[10, 20])
    assert uj.ranking.evaluate(lists(n=1000), TEST, k=1000).recall == pytest.approx(1)


def test_lists_hold_only_unseen_candidates():
    candidates, users = np.random.default_rng(1).integers(-1, ITEMS, (USERS, 8)), np.arange(USERS)
    top = uj.ranking.top_n(QUERIES, VECTORS, 5, seen=TRAIN.seen, users=users, candidates=candidates)
    for found, offered, scores in zip(top.lists(), candidates, SCORES, strict=True):
        allowed = {item for item in offered if item >= 0 and scores[item] > -1e9}
        assert found == sorted(allowed, key=lambda item: -scores[item])[:5]


def test_an_accelerator_scores_thousands_of_users_at_once():
    shapes = []

    def score(queries, vectors):
        shapes.append(len(queries))
        return queries @ vectors.T

    with uj.parallel.schedule("accelerator"):
        arrays = [jax.ShapeDtypeStruct((rows, 8), np.float32) for rows in (50_000, 100_000)]
        jax.eval_shape(lambda *arrays: uj.ranking.top_n(*arrays, 10, score=score), *arrays)
    assert 2000 < max(shapes) < 10_000


def test_an_item_that_a_list_repeats_counts_once():
    test = uj.Ratings.from_arrays([0], [3])
    quality = uj.ranking.evaluate([[0] + [3] * 9], test)
    assert (quality.recall, quality.precision) == (1, pytest.approx(0.1))
    assert quality.ndcg == pytest.approx(1 / np.log2(3))


def test_equal_scores_do_no_better_than_chance_though_low_indices_are_popular():
    relevant, unseen = dense(TEST)[1], 1 - dense(TRAIN)[1]
    chance = (relevant.sum(1) / unseen.sum(1))[relevant.any(1)].mean()
    first_unseen = np.argsort(-unseen, kind="stable")[:, :10]
    assert uj.ranking.evaluate(first_unseen, TEST).precision > 3 * chance
    assert uj.ranking.evaluate(lists(0 * QUERIES), TEST).precision < 1.5 * chance
