"""Choosing rows to start centroids on."""

import math

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.keys import fork, random_bits
from unsup_jax.kmeans.points import Points
from unsup_jax.kmeans.screen import Screen
from unsup_jax.kmeans.table import Table


def random_rows(key: Array, table: Table, k: int) -> Array:
    """k different rows, drawn in proportion to their weights."""
    points = table.points
    return points.rows(lax.top_k(points.weigh(1 / exponentials(key, len(points.norms))), k)[1])


def plus_plus(key: Array, x: Array, k: int, weights: Array | None = None) -> Array:
    """k rows by greedy k-means++."""
    table = Table.of(*Points.of(x, weights, "euclidean"))
    return top_up(key, table, jnp.zeros((k, x.shape[1]), x.dtype), jnp.zeros(k, bool), None, k)[0]


def top_up(
    key: Array,
    table: Table,
    centroids: Array,
    active: Array,
    labels: Array | None,
    size: Array | int,
) -> tuple[Array, Array]:
    """Fill unused slots until `size` are active, or until every row has a centroid on it.

    Each time, a few rows are drawn in proportion to their error and the one that lowers the total
    most is kept. That seeds a fit, and grows one during the search.
    """
    points, trials = table.points, 2 + int(math.log(len(centroids)))

    def lacking(carry: tuple[Array, Array, Array, Array]) -> Array:
        _, _, count, errors = carry
        return (count < size) & (errors.max() > 0)

    def add_one(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        centroids, active, count, errors = carry
        candidates = points.rows(_draw(fork(key, count), errors, trials))
        squared = points.screened(Screen.of(candidates, table.centre))
        totals = jnp.minimum(errors, points.weigh(squared)).sum(1)
        chosen = candidates[jnp.where(count > 0, totals.argmin(), 0)]
        to_chosen = points.weigh(points.squared_from(chosen))
        errors = jnp.where(count > 0, jnp.minimum(errors, to_chosen), to_chosen)
        slot = active.argmin()
        return centroids.at[slot].set(chosen), active.at[slot].set(True), count + 1, errors

    count, errors = active.sum(), points.weigh(jnp.ones_like(points.norms))
    if labels is not None:
        needed = (count > 0) & (count < size)
        errors = lax.cond(needed, lambda: points.errors(centroids, labels), lambda: errors)
    return lax.while_loop(lacking, add_one, (centroids, active, count, errors))[:2]


def _draw(key: Array, chances: Array, count: int) -> Array:
    """`count` indices in proportion to `chances`: a block, then a place in it, with no cumsum."""
    side = math.isqrt(len(chances) - 1) + 1
    blocks = jnp.pad(chances, (0, side * side - len(chances))).reshape(side, side)
    races = exponentials(key, 2, count, side)
    block = (blocks.sum(1) / races[0]).argmax(1)
    return block * side + (blocks[block] / races[1]).argmax(1)


def coreset(key: Array, table: Table, stride: int) -> Table:
    """A weighted row for each run of `stride`, whose inertia estimates the whole's.

    Rows far from the centre are likelier to be picked, so that small distant clusters survive
    (Bachem et al. 2018). Sparse rows are picked by the tile.
    """
    points = table.points
    if stride < 2:
        return table.replace(parts=())
    if not isinstance(points, Points):
        stride = min(stride, len(points.segments.owners))
        offset = (random_bits(key, ()) % stride).astype(jnp.int32)
        return table.replace(points=points.thinned(stride, offset), parts=())
    leverage = 1 + points.norms / jnp.maximum(points.norms.mean(), 1e-30)
    chances = jnp.pad(points.weigh(leverage), (0, -len(leverage) % stride)).reshape(-1, stride)
    picks = (chances / exponentials(key, *chances.shape)).argmax(1)
    rows = stride * jnp.arange(len(chances)) + picks
    sample = points.take(rows).replace(weights=chances.sum(1) / leverage[rows])
    return table.replace(points=sample, parts=())


def exponentials(key: Array, *shape: int) -> Array:
    """The largest of chance / exponential is a draw in proportion to the chances."""
    return -jnp.log(((random_bits(key, shape) >> 9).astype(jnp.float32) + 0.5) / 2**23)
