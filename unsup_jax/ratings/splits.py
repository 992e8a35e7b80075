"""Ways to hold ratings out. Each returns a `Split`: (train, test), both of the original shape.

`Ratings` holds a pair once, so no pair is on both sides. For validation rows, split `train` again.
Splits set shapes, so they run on the host, outside jit.
"""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from unsup_jax.core import checks
from unsup_jax.parallel import host_generator
from unsup_jax.ratings.matrix import Ratings


class Split(NamedTuple):
    """Training and test ratings. It unpacks as `train, test`."""

    train: Ratings
    test: Ratings

    @property
    def cold_users(self) -> int:
        """How many of the test's users have no training rows."""
        return len(np.setdiff1d(self.test.users, self.train.users))

    @property
    def cold_items(self) -> int:
        """How many of the test's items have no training rows."""
        return len(np.setdiff1d(self.test.items, self.train.items))

    def __repr__(self) -> str:
        return (
            f"Split({len(self.train):,} training and {len(self.test):,} test ratings; "
            f"{self.cold_users:,} test users and {self.cold_items:,} test items "
            "have no training rows)"
        )


def by_mask(ratings: Ratings, is_test: ArrayLike) -> Split:
    """Hold out the ratings that you mark.

    Args:
        ratings: all ratings.
        is_test: (ratings,) booleans.

    Returns:
        The split.
    """
    is_test = np.asarray(is_test)
    if is_test.all() or not is_test.any():
        empty = "training" if is_test.all() else "test"
        raise ValueError(f"the split leaves no {empty} rows among {len(ratings)} ratings")
    test = ratings.select(is_test)
    return Split(ratings.select(~is_test), test)


def random(key: jax.Array, ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out a share of the ratings, drawn at random.

    Args:
        key: decides the draw.
        ratings: all ratings.
        test_fraction: the share, below 1.

    Returns:
        The split.
    """
    return by_mask(ratings, _random_share(key, len(ratings), test_fraction))


def by_time(ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out the latest ratings. Every training rating is earlier than every test rating.

    Args:
        ratings: all ratings, with times.
        test_fraction: the share, below 1.

    Returns:
        The split.
    """
    _require_share(test_fraction)
    times = _times(ratings)
    return by_mask(ratings, times > np.quantile(times, 1 - test_fraction, method="lower"))


def per_user(
    key: jax.Array, ratings: Ratings, test_fraction: float = 0.2, *, latest: bool = False
) -> Split:
    """Hold out some of each user's ratings. One always stays for training.

    Args:
        key: decides the draw, or among equal times.
        ratings: all ratings.
        test_fraction: a share below 1, or an integer: that many ratings of each user.
        latest: whether to take the latest ratings, rather than random ones.

    Returns:
        The split.
    """
    if isinstance(test_fraction, int | np.integer) and test_fraction >= 1:
        held_out = np.array(test_fraction)
    else:
        _require_share(test_fraction, ", or an integer for that many ratings of each user")
        held_out = np.round(np.diff(ratings.seen.starts) * test_fraction)
    chance = host_generator(key).random(len(ratings))
    return _first_of_each(ratings, [chance, -_times(ratings)] if latest else [chance], held_out)


def leave_one_out(key: jax.Array, ratings: Ratings) -> Split:
    """Hold out one random rating of each user who has two or more.

    Args:
        key: decides the draw.
        ratings: all ratings.

    Returns:
        The split.
    """
    return per_user(key, ratings, 1)


def leave_last_out(ratings: Ratings) -> Split:
    """Hold out the latest rating of each user who has two or more.

    Args:
        ratings: all ratings, with times. Among equal times the later row counts as the later.

    Returns:
        The split.
    """
    return _first_of_each(ratings, [-np.arange(len(ratings)), -_times(ratings)], np.array(1))


def cold_users(key: jax.Array, ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out every rating of a share of the users.

    Args:
        key: decides the draw.
        ratings: all ratings.
        test_fraction: the share of the users who have ratings, below 1.

    Returns:
        The split.
    """
    return _cold(key, ratings, ratings.users, test_fraction)


def cold_items(key: jax.Array, ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out every rating of a share of the items.

    Args:
        key: decides the draw.
        ratings: all ratings.
        test_fraction: the share of the items that have ratings, below 1.

    Returns:
        The split.
    """
    return _cold(key, ratings, ratings.items, test_fraction)


def by_name(key: jax.Array, ratings: Ratings, name: str, test_fraction: float = 0.2) -> Split:
    """A split as the commands name it.

    Args:
        key: decides the draw.
        ratings: all ratings.
        name: random, per-user, time, leave-one-out, leave-last-out, cold-users or cold-items.
        test_fraction: the share, where the split has one.

    Returns:
        The split.
    """
    ways = {
        "random": lambda: random(key, ratings, test_fraction),
        "per-user": lambda: per_user(key, ratings, test_fraction),
        "time": lambda: by_time(ratings, test_fraction),
        "leave-one-out": lambda: leave_one_out(key, ratings),
        "leave-last-out": lambda: leave_last_out(ratings),
        "cold-users": lambda: cold_users(key, ratings, test_fraction),
        "cold-items": lambda: cold_items(key, ratings, test_fraction),
    }
    checks.require_choice(name, "split", ways)
    return ways[name]()


def sample_candidates(key: jax.Array, split: tuple[Ratings, Ratings], negatives: int) -> np.ndarray:
    """For each test user, their test items and some others to rank them among.

    Args:
        key: decides the draw.
        split: (train, test).
        negatives: how many distinct items to draw, evenly, from those that the user has in
            neither part. Where fewer are left, all of them.

    Returns:
        (users, c) items, padded with -1. A user without test rows has none.
    """
    negatives, generator = checks.require_count(negatives, "negatives"), host_generator(key)
    (users, items), seen = split[1].shape, [jax.device_get(part.seen) for part in split]
    held_out = np.diff(seen[1].starts)
    width = int(min(held_out.max() + negatives, items))
    checks.require_memory(4 * users * width, f"{width:,} candidates for each of {users:,} users")
    candidates = np.full((users, width), -1, np.int32)
    for user in np.flatnonzero(held_out):
        trained, tested = (each.items[slice(*each.starts[user : user + 2])] for each in seen)
        taken = np.union1d(trained, tested)
        free = items - len(taken)
        places = generator.choice(free, min(negatives, free), replace=False)
        drawn = places + (taken - np.arange(len(taken))).searchsorted(places, "right")
        candidates[user, : len(tested) + len(drawn)] = np.append(tested, drawn)
    return candidates


def k_core(ratings: Ratings, k: int, item_k: int | None = None) -> Ratings:
    """Drop users and items with few ratings, again and again, until none is left with few.

    Args:
        ratings: all ratings.
        k: the fewest ratings that a user may have.
        item_k: the same for an item, by default `k`.

    Returns:
        The ratings that remain, with the same shape and indices.
    """
    least = [checks.require_count(n, "k") for n in (k, k if item_k is None else item_k)]
    users, items = np.asarray(ratings.users), np.asarray(ratings.items)
    rows = np.arange(len(ratings))
    while True:
        stays = (np.bincount(users)[users] >= least[0]) & (np.bincount(items)[items] >= least[1])
        if not stays.any():
            raise ValueError(
                f"no ratings remain once each user needs {least[0]} and each item {least[1]}"
            )
        if stays.all():
            return ratings.select(np.bincount(rows, minlength=len(ratings)) > 0)
        rows, users, items = rows[stays], users[stays], items[stays]


def _first_of_each(ratings: Ratings, sort_keys: list[np.ndarray], held_out: np.ndarray) -> Split:
    """Hold out each user's first ratings in the order of `sort_keys`, of which the last leads."""
    users, starts = np.asarray(ratings.users), np.asarray(ratings.seen.starts)
    order = np.lexsort([*sort_keys, users])
    place = np.empty(len(ratings), int)
    place[order] = np.arange(len(ratings)) - starts[users[order]]
    return by_mask(ratings, place < np.minimum(held_out, np.diff(starts) - 1)[users])


def _cold(key: jax.Array, ratings: Ratings, indices: ArrayLike, test_fraction: float) -> Split:
    rated, places = np.unique(indices, return_inverse=True)
    return by_mask(ratings, _random_share(key, len(rated), test_fraction)[places])


def _random_share(key: jax.Array, count: int, fraction: float) -> np.ndarray:
    _require_share(fraction)
    return host_generator(key).permutation(count) < round(count * fraction)


def _require_share(fraction: float, otherwise: str = "") -> None:
    if not 0 <= fraction < 1:
        raise ValueError(
            f"test_fraction must be between 0 and 1, and not 1{otherwise}, but is {fraction}"
        )


def _times(ratings: Ratings) -> np.ndarray:
    if ratings.times is None:
        raise ValueError("these ratings have no times: pass times= to Ratings.from_arrays")
    return np.asarray(ratings.times)
