"""Ways to hold ratings out. Each returns (train, test), both of the original shape.

`Ratings` holds a pair once, so no pair is on both sides. For validation rows, split `train` again.
Splits set shapes, so they run on the host, outside jit.
"""

import jax
import numpy as np

from unsup_jax.core import checks
from unsup_jax.parallel import host_generator
from unsup_jax.ratings.matrix import Ratings

Split = tuple[Ratings, Ratings]


def by_mask(ratings: Ratings, is_test: np.ndarray) -> Split:
    """Hold out the ratings where `is_test` is true."""
    is_test = np.asarray(is_test)
    if is_test.all() or not is_test.any():
        empty = "training" if is_test.all() else "test"
        raise ValueError(f"the split leaves no {empty} rows among {len(ratings)} ratings")
    test = ratings.select(is_test)
    return ratings.select(~is_test), test


def random(key: jax.Array, ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out a share of the ratings, drawn at random."""
    return by_mask(ratings, _random_share(key, len(ratings), test_fraction))


def by_time(ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out the latest ratings. Every training rating is earlier than every test rating."""
    checks.require_between(test_fraction, "test_fraction", 0, 1)
    times = _times(ratings)
    return by_mask(ratings, times > np.quantile(times, 1 - test_fraction, method="lower"))


def per_user(
    key: jax.Array, ratings: Ratings, test_fraction: float = 0.2, *, latest: bool = False
) -> Split:
    """Hold out a share of each user's ratings, random or latest. One always stays for training."""
    checks.require_between(test_fraction, "test_fraction", 0, 1)
    users, starts = np.asarray(ratings.users), np.asarray(ratings.seen.starts)
    chance = host_generator(key).random(len(ratings))
    order = np.lexsort([chance, -_times(ratings), users] if latest else [chance, users])
    place = np.empty(len(ratings), int)
    place[order] = np.arange(len(ratings)) - starts[users[order]]
    counts = np.diff(starts)
    held_out = np.minimum(np.round(counts * test_fraction), counts - 1)
    return by_mask(ratings, place < held_out[users])


def cold_users(key: jax.Array, ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out every rating of a share of the users."""
    return _cold(key, ratings, ratings.users, test_fraction)


def cold_items(key: jax.Array, ratings: Ratings, test_fraction: float = 0.2) -> Split:
    """Hold out every rating of a share of the items."""
    return _cold(key, ratings, ratings.items, test_fraction)


def _cold(key: jax.Array, ratings: Ratings, indices: np.ndarray, test_fraction: float) -> Split:
    rated, places = np.unique(indices, return_inverse=True)
    return by_mask(ratings, _random_share(key, len(rated), test_fraction)[places])


def _random_share(key: jax.Array, count: int, fraction: float) -> np.ndarray:
    checks.require_between(fraction, "test_fraction", 0, 1)
    return host_generator(key).permutation(count) < round(count * fraction)


def _times(ratings: Ratings) -> np.ndarray:
    if ratings.times is None:
        raise ValueError("these ratings have no times: pass times= to Ratings.from_arrays")
    return np.asarray(ratings.times)
