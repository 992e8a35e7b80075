"""Entry: the users and items that a recommender of either kind is asked about."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.ratings.matrix import last_of_each_pair, total_of_each_pair
from unsup_jax.ratings.seen import Seen

Result = TypeVar("Result")


def as_asked(indices: Any, name: str, count: int, fallback: bool) -> Array:
    """Checked indices. With `fallback`, one out of range is no error: it becomes `count`."""
    if isinstance(indices, jax.core.Tracer):
        return checks.as_indices(indices, name, count)
    stays_on_device = isinstance(indices, Array) and not parallel.on_cpu()
    if fallback:
        indices = checks.as_numbers(indices, name)
        indices = np.where((indices < 0) | (indices >= count), np.int64(count), indices)
    indices = checks.as_indices(indices, name, count + fallback)
    return jax.device_put(indices) if stays_on_device else indices


def for_pairs(
    function: Callable[..., Result],
    model: Any,
    users: ArrayLike,
    items: ArrayLike,
    fallback: bool,
    batch_size: int,
) -> Result:
    """`function(model, users, items, fallback=...)` of flat arrays, for indices that broadcast.

    `batch_size` is a CPU's. A request that fits in one batch compiles nothing.
    """
    pairs = [
        as_asked(users, "users", model.shape[0], fallback),
        as_asked(items, "items", model.shape[1], fallback),
    ]
    shapes = [side.shape for side in pairs]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"users has shape {shapes[0]}, but items has {shapes[1]}") from None
    spread = jnp.broadcast_to if any(isinstance(side, Array) for side in pairs) else np.broadcast_to
    flat = tuple(spread(side, shape).ravel() for side in pairs)
    size = batch_size * parallel.by_schedule(cpu=1, accelerator=64)
    results = parallel.serve(function, (model,), flat, size, host_rows=size, fallback=fallback)
    return jax.tree.map(lambda result: result.reshape(shape), results)


def newcomers_ratings(
    items: Any, values: Any, count: int, liked: Any, add: bool = False
) -> tuple[Seen, Array]:
    """What one new user has seen of `count` items, and their values, which by default are `liked`.

    With `add`, the values of a repeated item add up. Otherwise an eager call keeps the last.
    """
    items = checks.as_indices(items, "items", count)
    if values is None:
        values = np.ones(items.shape) * (liked if checks.is_traced(liked) else np.asarray(liked))
    values = checks.as_numbers(values, "values")
    if items.ndim != 1 or values.shape != items.shape:
        raise ValueError(
            f"items and values must be flat and of one length, not {items.shape} and {values.shape}"
        )
    checks.require_finite(values, "values")
    if add and checks.is_traced(items, values):  # A count of 0 stands for a pair that is dropped.
        same = jnp.equal(items[:, None], items)
        values = jnp.sum(same * values, 1) * ~jnp.triu(same, 1).any(1)
    elif isinstance(items, np.ndarray):
        user = np.zeros_like(items)
        values = total_of_each_pair(user, items, values) if add else values
        kept = last_of_each_pair(user, items, None)
        items, values = items[kept], values[kept]
    starts: Any = np.array([0, len(items)], np.int32)
    return Seen(starts, items), in_default_float(values)
