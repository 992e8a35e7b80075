"""The textbook's three steps. Each works called plainly and under jit and vmap."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.kmeans.origin import narrowed, origin_of, precision_of, shifted
from unsup_jax.kmeans.points import Points, cluster_sums, squared_errors
from unsup_jax.kmeans.screen import Bounds, Screen
from unsup_jax.kmeans.tiles import map_tiles, tile_size

FEW_DIFFERENCES = 2**16  # NumPy has taken this many before a compiled call is under way


def assign(x: Any, centroids: Any) -> Any:
    """(n,) the number of each row's nearest centroid; the lowest, in a tie."""
    centroids = checks.as_matrix(centroids, "centroids")
    if checks.is_traced(x, centroids):
        return nearest(*_as_floats(x, centroids))[0]

    rows, origin = rows_for(x, centroids), origin_of(centroids)
    spread = np.abs(centroids - origin).max()
    scale = spread if spread and not 1e-9 < spread < 1e9 else 1.0
    if rows.counts or rows.shape[0] * centroids.size > FEW_DIFFERENCES:
        labels = rows.shifted(origin, scale).map(_screen_block, (centroids - origin) / scale)
    else:
        labels = np.full(rows.shape[0], -1, np.int32)
    # Narrowing to float32 can tip a near tie, so those few rows are decided on the host.
    doubtful, count = np.flatnonzero(labels < 0), 2**22 // centroids.size + 1
    own_rows = rows.replace(counts=())  # other processes have other doubts, and take no part
    for start in range(0, len(doubtful), count):
        part = doubtful[start : start + count]
        offsets = (own_rows.take(part)[0][:, None].astype(np.float64) - centroids) / scale
        labels[part] = np.einsum("nkd,nkd->nk", offsets, offsets).argmin(1)
    return labels


def update(x: Any, labels: Any, k: int, weights: Any = None) -> Any:
    """(k, d) the mean of each cluster's rows. An empty one moves to the worst-served row."""
    x, labels = checks.as_matrix(x), checks.as_numbers(labels, "labels")
    k = checks.require_count(k, "k")
    weights = None if weights is None else checks.as_numbers(weights, "weights")
    for name, values in {"labels": labels, "weights": weights}.items():
        if values is not None and values.shape != x.shape[:1]:
            raise ValueError(f"{name} must have shape {x.shape[:1]}, but has {values.shape}")
    origin = origin_of(x)
    if checks.is_traced(x, labels, weights):
        return _means(shifted(x, origin), labels, weights, k) + origin
    checks.require_finite(x)
    for label in (labels.min(), labels.max()):
        checks.require_between(label, "every label", 0, k - 1)
    with precision_of(x):
        means = np.asarray(_means(shifted(x, origin), labels, weights, k))
    return narrowed(means + origin)


def distortion(x: Any, centroids: Any, weights: Any = None) -> Any:
    """The mean squared distance from a row to its nearest centroid. It can be differentiated."""
    inertia, total_weight = inertia_and_weight(x, centroids, weights)
    return inertia / total_weight


def inertia_and_weight(x: Any, centroids: Any, weights: Any) -> tuple[Any, Any]:
    centroids = checks.as_matrix(centroids, "centroids")
    weights = None if weights is None else checks.as_numbers(weights, "weights")
    if checks.is_traced(x, centroids, weights):
        x, centroids = _as_floats(x, centroids)
        return _sum_block(x, jnp.ones(len(x)) if weights is None else weights, centroids)
    rows = rows_for(x, centroids, weights)
    with precision_of(centroids, rows.take([0])[0]):
        return rows.sum(_sum_block, centroids.astype(float))


def nearest(x: Array, centroids: Array) -> tuple[Array, Array]:
    """Each row's nearest centroid and its squared distance, for float arrays under a trace."""
    labels = _map_screen(Screen.nearest, *lax.stop_gradient((x, centroids))).labels
    return labels, squared_errors(x, centroids, labels)


def rows_for(x: Any, centroids: np.ndarray, weights: Any = None) -> parallel.Rows:
    checks.require_finite(centroids, "centroids")
    rows = parallel.as_rows(x, weights)
    if rows.shape[1] != centroids.shape[1]:
        raise ValueError(f"x has {rows.shape[1]} columns, but the centroids {centroids.shape[1]}")
    return rows


def _as_floats(x: Any, centroids: Any) -> tuple[Array, Array]:
    x = checks.as_matrix(x, columns=centroids.shape[1])
    return jnp.asarray(x, float), jnp.asarray(centroids, float)


def _map_screen(method: Any, x: Array, centroids: Array, unsplit: bool = False) -> Bounds:
    screen = Screen.of(centroids, centroids.mean(0))

    def in_tile(x: Array) -> Bounds:
        return method(screen, x, Points.of(x, centre=screen.centre).norms)

    return map_tiles(in_tile, tile_size(len(x), len(centroids), unsplit), x)


def _screen_block(block: Array, weights: Array, centroids: Array) -> Array:
    bounds = _map_screen(Screen.bounds, block, centroids, unsplit=True)
    return jnp.where(bounds.doubtful, -1, bounds.labels)


def _sum_block(block: Array, weights: Array, centroids: Array) -> tuple[Array, Array]:
    return (weights * nearest(block, centroids)[1]).sum(), weights.sum()


@partial(jax.jit, static_argnames="k")
def _means(x: Array, labels: Array, weights: Array | None, k: int) -> Array:
    labels = labels.astype(jnp.int32)
    sums, masses = cluster_sums(x, labels, k, None if weights is None else weights.astype(x.dtype))
    empty = masses[:, None] == 0
    means = sums / jnp.where(empty, 1, masses[:, None])

    def relocated() -> Array:
        errors = Points.of(x, weights).errors(means, labels)
        worst = lax.top_k(errors, min(k, len(x)))[1]
        return jnp.where(empty, x[worst.take(empty.cumsum() - 1, mode="clip")], means)

    means = lax.cond(empty.any(), relocated, lambda: means)
    return jnp.where(((labels < 0) | (labels >= k)).any(), jnp.nan, means)
