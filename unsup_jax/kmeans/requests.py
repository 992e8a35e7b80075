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
from unsup_jax.kmeans.tiles import squared_distances, squared_lengths, take, tile_size


@partial(jax.jit, static_argnames=("metric", "eager"))
def block_labels(x: Array, weights: None, centroids: Array, metric: Metric, eager: bool) -> Array:
    """An `eager` call runs on each core, and gives −1 for the rows that the host must decide."""
    x, centroids = lax.stop_gradient((x, centroids.astype(float)))
    screen = Screen.of(centroids, centroids.mean(0))

    def in_tile(x: Array) -> Array:
        labels = _screened(screen, x := as_metric(x, metric))
        return labels if eager else screen.settle(labels, partial(take, x))

    return parallel.map_chunks(in_tile, tile_size(len(x), x.shape[1], len(centroids), eager), x)


@partial(jax.jit, static_argnames=("metric", "eager"))
def block_inertia(
    x: Array, weights: Array, centroids: Array, metric: Metric, eager: bool
) -> tuple[Array, Array]:
    fixed = lax.stop_gradient(centroids.astype(float))
    screen = Screen.of(fixed, fixed.mean(0))

    def in_tile(x: Array) -> Array:
        rows = lax.stop_gradient(x := as_metric(x, metric))
        labels = screen.settle(_screened(screen, rows), partial(take, rows))
        return squared_lengths(x - take(centroids, labels))

    errors = parallel.map_chunks(in_tile, tile_size(len(x), x.shape[1], len(centroids), eager), x)
    return (weights * errors).sum() / (1 + (metric == "cosine")), weights.sum()


def _screened(screen: Screen, x: Array) -> Array:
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
