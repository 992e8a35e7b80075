"""The users and items that a recommender of either kind is asked about."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.parallel.arrays import as_arrays, in_batches, namespace
from unsup_jax.ratings.matrix import last_of_each_pair
from unsup_jax.ratings.ranking import Seen


def as_asked(indices: Any, name: str, count: int, fallback: bool) -> Any:
    """Checked indices. With `fallback`, one out of range is no error: it becomes `count`."""
    if not fallback or isinstance(indices, jax.core.Tracer):
        return checks.as_indices(indices, name, count)
    indices = checks.as_numbers(indices, name)
    indices = np.where((indices < 0) | (indices >= count), np.int64(count), indices)
    return checks.as_indices(indices, name, count + 1)


def for_pairs(
    function: Callable, model: Any, users: Any, items: Any, fallback: bool, batch_size: int
) -> Any:
    """`function(model, users, items, fallback=...)` of flat arrays, for indices that broadcast."""
    users = as_asked(users, "users", model.shape[0], fallback)
    items = as_asked(items, "items", model.shape[1], fallback)
    try:
        users, items = namespace(users, items).broadcast_arrays(users, items)
    except ValueError:
        raise ValueError(f"users has shape {users.shape}, but items has {items.shape}") from None
    pairs = (users.ravel(), items.ravel())
    results = in_batches(function, (model,), pairs, batch_size, fallback=fallback)
    return jax.tree.map(lambda result: result.reshape(users.shape), results)


def newcomers_ratings(items: Any, values: Any, count: int, liked: Any) -> tuple[Seen, Any]:
    """What one new user has seen of `count` items, and their values, which by default are `liked`.

    A plain call keeps the last rating of a repeated item.
    """
    items = checks.as_indices(items, "items", count)
    if values is None:
        values = as_arrays(liked) * np.ones(items.shape)
    values = checks.as_numbers(values, "values")
    if items.ndim != 1 or values.shape != items.shape:
        raise ValueError(
            f"items and values must be flat and of one length, not {items.shape} and {values.shape}"
        )
    checks.require_finite(values, "values")
    if namespace(items) is np:
        kept = last_of_each_pair(np.zeros_like(items), items, None)
        items, values = items[kept], values[kept]
    seen = Seen(np.array([0, len(items)], np.int32), items)
    return seen, in_default_float(values)
