import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj
from tests.collaborative.data import KEY, TRAIN
from unsup_jax.ratings import tiling

TIMED = TRAIN.replace(times=np.random.default_rng(0).integers(100, size=len(TRAIN)) + 1.7e9)
SPLITS = {
    "random": lambda: uj.splits.random(KEY, TIMED),
    "by_time": lambda: uj.splits.by_time(TIMED),
    "per_user": lambda: uj.splits.per_user(KEY, TIMED),
    "cold_users": lambda: uj.splits.cold_users(KEY, TIMED),
    "cold_items": lambda: uj.splits.cold_items(KEY, TIMED),
}


def triples(ratings):
    return list(zip(ratings.users.tolist(), ratings.items.tolist(), ratings.values, strict=True))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 5)), min_size=1))
def test_a_pair_rated_twice_keeps_its_last_rating(rows):
    last = {(user, item): value for user, item, value in rows}
    ratings = uj.Ratings.from_arrays(*zip(*rows, strict=True))
    assert sorted(triples(ratings)) == sorted((*pair, value) for pair, value in last.items())


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 5)), min_size=1))
def test_counts_of_a_pair_add_also_after_a_split(rows):
    users, items, values = np.transpose(rows)
    for given_values, weights in [(values, values), (None, np.ones(len(rows)))]:
        expected = scipy.sparse.coo_array((weights, (users, items))).toarray()
        ratings = uj.Ratings.from_arrays(users, items, given_values)
        part = ratings.select(np.arange(len(ratings)) % 2 == 0)
        part = part if given_values is None else part.as_counts()
        np.testing.assert_array_equal(part.values, expected[part.users, part.items])


def test_new_values_replace_the_counts_too():
    ratings = uj.Ratings.from_arrays([0, 0], [1, 1], [40, 1])
    assert ratings.replace(values=np.ones(1)).as_counts().values.tolist() == [1]


def test_with_times_the_latest_rating_counts():
    times = np.array(["2020-01-02", "2020-01-01"], "datetime64[D]")
    assert triples(uj.Ratings.from_arrays([0, 0], [1, 1], [5, 2], times=times)) == [(0, 1, 5)]


def test_a_sparse_matrix_keeps_stored_zeros_and_does_not_sum_repeats():
    matrix = scipy.sparse.coo_array(([0.0, 2, 3], ([0, 1, 1], [2, 0, 0])), shape=(3, 4))
    ratings = uj.Ratings.from_sparse(matrix)
    assert (ratings.shape, triples(ratings)) == ((3, 4), [(0, 2, 0), (1, 0, 3)])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([0, 3], [0, 1], [1, 2]), "users holds the index 3, outside 0 to 2"),
        (([0, 1], [0, -1], [1, 2]), "items holds the index -1"),
        (([0, 2**32], [0, 1], [1, 2]), "index 4294967296"),
        (([0, 0.5], [0, 1], [1, 2]), "whole-number"),
        ((["a", "b"], [0, 1], [1, 2]), "whole-number"),
        (([0, 1], [0, 1], [1, np.nan]), "values holds NaN at row 1"),
        (([0, 1], [0, 1], [1]), "one length"),
        (([], [], []), "no ratings"),
    ],
)
def test_bad_arrays_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        uj.Ratings.from_arrays(*columns, shape=(3, 3))


def test_ratings_cannot_be_built_under_jit():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda values: uj.Ratings.from_arrays([0], [0], values))(np.ones(1))


@given(st.lists(st.integers(0, 3) | st.integers(0, 6000), min_size=1).filter(any))
def test_tiles_hold_each_row_once_with_exactly_its_entries(counts):
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    counts = np.array(counts)
    tiles = tiling.fill(tiling.pack(counts), tiling.order_by(rows), counts)
    real = tiles.entries >= 0
    owners = np.take_along_axis(tiles.rows, tiles.owners, 1)[..., None]
    assert sorted(tiles.rows[tiles.rows < len(counts)]) == list(range(len(counts)))
    np.testing.assert_array_equal(np.sort(tiles.entries[real]), np.arange(len(rows)))
    np.testing.assert_array_equal(
        rows[tiles.entries[real]], np.broadcast_to(owners, real.shape)[real]
    )


def test_order_by_is_a_stable_sort_beyond_16_bits():
    indices = np.random.default_rng(0).integers(200_000, size=50_000)
    np.testing.assert_array_equal(tiling.order_by(indices), indices.argsort(kind="stable"))


@pytest.mark.parametrize("name", SPLITS)
def test_a_split_is_a_repeatable_partition_of_about_the_size_asked_for(name):
    train, test = SPLITS[name]()
    assert sorted(triples(train) + triples(test)) == sorted(triples(TRAIN))
    assert train.shape == test.shape == TRAIN.shape
    assert len(test) / len(TRAIN) == pytest.approx(0.2, abs=0.05)
    assert triples(SPLITS[name]()[1]) == triples(test)


def test_splits_leak_nothing():
    train, test = SPLITS["by_time"]()
    assert train.times.max() < test.times.min()
    train, test = SPLITS["cold_users"]()
    assert not np.isin(test.users, train.users).any()
    train, test = SPLITS["cold_items"]()
    assert not np.isin(test.items, train.items).any()
    train, test = uj.splits.per_user(KEY, TIMED, 0.999, latest=True)
    assert len(train) == len(set(TRAIN.users))
    assert (train.times[train.users.searchsorted(test.users)] <= test.times).all()


@pytest.mark.parametrize("count", [1, 3])
def test_an_integer_holds_out_that_many_ratings_of_each_user(count):
    test = uj.splits.per_user(KEY, TIMED, count, latest=True).test
    had = np.diff(TIMED.seen.starts)
    np.testing.assert_array_equal(np.diff(test.seen.starts), (had - 1).clip(0, count))


def test_leaving_one_out():
    ratings = uj.Ratings.from_arrays([0, 0, 0, 1, 2, 2], range(6), times=[1, 9, 2, 5, 7, 7])
    assert uj.splits.leave_last_out(ratings).test.items.tolist() == [1, 5]
    assert uj.splits.leave_one_out(KEY, ratings).test.users.tolist() == [0, 2]


def test_a_split_counts_the_test_users_and_items_without_training_rows():
    ratings = uj.Ratings.from_arrays([0, 0, 1, 1, 2], [0, 1, 0, 2, 0])
    split = uj.splits.by_mask(ratings, [False, False, True, True, True])
    assert (split.cold_users, split.cold_items) == (2, 1) and "2 test users" in repr(split)


@given(
    st.sets(st.tuples(st.integers(0, 7), st.integers(0, 7))), st.integers(1, 3), st.integers(1, 3)
)
def test_the_k_core_is_what_remains_after_dropping_one_rating_at_a_time(pairs, k, item_k):
    pairs = pairs | {(user, item) for user in range(3) for item in range(3)}
    core = uj.splits.k_core(uj.Ratings.from_arrays(*zip(*pairs, strict=True)), k, item_k)

    def is_weak(pair):
        alike = np.equal(list(pairs), pair).sum(0)
        return alike[0] < k or alike[1] < item_k

    while weak := next(filter(is_weak, pairs), None):
        pairs = pairs - {weak}
    assert {triple[:2] for triple in triples(core)} == pairs


def test_impossible_splits_are_refused():
    with pytest.raises(ValueError, match="or an integer"):
        uj.splits.per_user(KEY, TIMED, 1.0)
    with pytest.raises(ValueError, match="not 1"):
        uj.splits.by_time(TIMED, 1)
    with pytest.raises(ValueError, match="no ratings remain"):
        uj.splits.k_core(TRAIN, 10_000)
    with pytest.raises(ValueError, match="no times"):
        uj.splits.by_time(TRAIN)
    with pytest.raises(ValueError, match="no test rows"):
        uj.splits.random(KEY, TRAIN, 0)
