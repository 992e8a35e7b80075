"""Choosing rows to start centroids on."""

import math

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.keys import fork, random_bits
from unsup_jax.kmeans.points import Points, squared_errors, squared_norm
from unsup_jax.kmeans.screen import Screen


def random_rows(key: Array, x: Array, k: int, weights: Array | None = None) -> Array:
    """k different rows, drawn in proportion to their weights."""
    times = waits(key, len(x))
    return x[lax.top_k(-times if weights is None else -times / weights, k)[1]]


def plus_plus(key: Array, x: Array, k: int, weights: Array | None = None) -> Array:
    """k rows by greedy k-means++."""
    unused = jnp.zeros((k, x.shape[1]), x.dtype), jnp.zeros(k, bool), jnp.zeros(len(x), jnp.int32)
    return top_up(key, Points.of(x, weights), *unused, k)[0]


def top_up(
    key: Array, points: Points, centroids: Array, active: Array, labels: Array, size: Array | int
) -> tuple[Array, Array]:
    """Fill unused slots until `size` are active, or until every row has a centroid on it.

    Each time, a few rows are drawn in proportion to their error and the one that lowers the total
    most is kept. That seeds a fit, relocates an empty cluster, and grows a fit during the search.
    """
    trials = 2 + int(math.log(len(centroids)))

    def lacking(carry: tuple[Array, Array, Array, Array]) -> Array:
        _, _, count, errors = carry
        return (count < size) & (errors.max() > 0)

    def add_one(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        centroids, active, count, errors = carry
        candidates = points.x[_draw(fork(key, count), errors, trials)]
        squared = Screen.of(candidates, points.centre).squared(points.x, points.norms)
        totals = jnp.minimum(errors, points.weigh(squared)).sum(1)
        chosen = candidates[jnp.where(count > 0, totals.argmin(), 0)]
        to_chosen = points.weigh(squared_norm(points.x - chosen))
        errors = jnp.where(count > 0, jnp.minimum(errors, to_chosen), to_chosen)
        slot = active.argmin()
        return centroids.at[slot].set(chosen), active.at[slot].set(True), count + 1, errors

    count = active.sum()
    errors = points.weigh(jnp.where(count > 0, squared_errors(points.x, centroids, labels), 1))
    return lax.while_loop(lacking, add_one, (centroids, active, count, errors))[:2]


def _draw(key: Array, chances: Array, count: int) -> Array:
    """`count` indices in proportion to `chances`: a block, then a place in it, with no cumsum."""
    side = math.isqrt(len(chances) - 1) + 1
    blocks = jnp.pad(chances, (0, side * side - len(chances))).reshape(side, side)
    races = waits(key, 2, count, side)
    block = (blocks.sum(1) / races[0]).argmax(1)
    return block * side + (blocks[block] / races[1]).argmax(1)


def representatives(key: Array, points: Points, size: int) -> Points:
    """About `size` weighted rows whose inertia estimates the whole's, for any centroids.

    One row stands for each run of neighbours. Rows far from the centre are likelier to be picked,
    so that small distant clusters survive (Bachem et al. 2018).
    """
    run = len(points.x) // size
    if run < 2:
        return points
    leverage = 1 + points.norms / jnp.maximum(points.norms.mean(), 1e-30)
    chances = jnp.pad(points.weigh(leverage), (0, -len(leverage) % run)).reshape(-1, run)
    rows = run * jnp.arange(len(chances)) + (chances / waits(key, *chances.shape)).argmax(1)
    weights = chances.sum(1) / leverage[rows]
    return points.replace(x=points.x[rows], weights=weights, norms=points.norms[rows])


def waits(key: Array, *shape: int) -> Array:
    """Exponential draws. The largest of chance / wait is a draw in proportion to the chances."""
    return -jnp.log(((random_bits(key, shape) >> 9).astype(jnp.float32) + 0.5) / 2**23)
