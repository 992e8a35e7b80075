"""What a model answers for a block of dense rows, or for a table of sparse ones."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.kmeans.formulas import Metric, lengths
from unsup_jax.kmeans.screen import Screen
from unsup_jax.kmeans.table import Table
from unsup_jax.kmeans.tiles import rows_at_once, squared_distances, squared_lengths, take, tile_size


@partial(jax.jit, static_argnames="metric")
def labels(x: Array, centroids: Array, metric: Metric) -> Array:
    """(n,) each row's nearest centroid."""
    x, centroids = lax.stop_gradient((x, centroids.astype(float)))
    screen = Screen.of(centroids, centroids.mean(0))

    def in_tile(x: Array) -> Array:
        x = as_metric(x, metric)
        return screen.settle(_sure_labels(screen, x), partial(take, x))

    return parallel.map_chunks(in_tile, tile_size(len(x), x.shape[1], len(centroids)), x)


@partial(jax.jit, static_argnames="metric")
def inertia(x: Array, weights: Array, centroids: Array, metric: Metric) -> tuple[Array, Array]:
    """The inertia, and the total weight."""

    def in_tile(x: Array, labels: Array) -> Array:
        return squared_lengths(as_metric(x, metric) - take(centroids, labels))

    errors = parallel.map_chunks(in_tile, rows_at_once(x.shape[1]), x, labels(x, centroids, metric))
    return (weights * errors).sum() / (1 + (metric == "cosine")), weights.sum()


def screened(
    x: Array, screen: Screen, origin: Array | None, centroids: Array | None, metric: Metric
) -> Array:
    """(n,) the labels, or with `centroids` the squared distances to them; −1 where in doubt.

    The screen may have fewer digits than the rows and the centroids.
    """
    x = as_metric(x, metric) if origin is None else x - origin
    found = _sure_labels(screen, x.astype(screen.centre.dtype))
    if centroids is None:
        return found
    return jnp.where(found < 0, -1, squared_lengths(x - take(centroids, found)))


def block_screened(
    x: Array, weights: Array, screen: Screen, centroids: Array | None, tile: int, metric: Metric
) -> Array:
    return parallel.map_chunks(lambda x: screened(x, screen, None, centroids, metric), tile, x)


def _sure_labels(screen: Screen, x: Array) -> Array:
    return screen.bounds(x, squared_lengths(x - screen.centre)).sure_labels


@partial(jax.jit, static_argnames="metric")
def block_distances(x: Array, weights: Any, centroids: Array, metric: Metric) -> Array:
    squared = squared_distances(as_metric(x, metric), centroids)
    return squared / 2 if metric == "cosine" else lengths(squared)


def as_metric(x: Array, metric: Metric) -> Array:
    x = x.astype(float)
    return x * squared_lengths(x)[:, None] ** -0.5 if metric == "cosine" else x


def _in_order(table: Table, by_row: Array) -> Array:
    return by_row if table.places is None else by_row[table.places]


@partial(jax.jit, static_argnums=2)
def sparse_labels(table: Table, centroids: Array, metric: Metric) -> Array:
    return _in_order(table, table.points.nearest(Screen.of(centroids, table.centre)))


@partial(jax.jit, static_argnums=2)
def sparse_inertia(table: Table, centroids: Array, metric: Metric) -> tuple[Array, Array]:
    labels = table.points.nearest(Screen.of(lax.stop_gradient(centroids), table.centre))
    return table.points.errors(centroids, labels).sum() / (1 + (metric == "cosine")), table.weight


@partial(jax.jit, static_argnums=2)
def sparse_distances(table: Table, centroids: Array, metric: Metric) -> Array:
    squared = jnp.maximum(table.points.screened(Screen.of(centroids, table.centre)).T, 0)
    return _in_order(table, squared / 2 if metric == "cosine" else lengths(squared))
