"""Sparse rows, with the passes of points.py. They lie in the tiles that ratings use."""

import operator
from functools import reduce
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.formulas import squared_norm
from unsup_jax.kmeans.screen import Screen
from unsup_jax.kmeans.tiles import rows_at_once, take
from unsup_jax.parallel import fold_chunks, map_chunks

UNROLL = 16


class Segments(Record):
    """Every field has an entry for each tile. A row is one or more segments of one tile."""

    columns: Array  # (tiles, segments, width)
    values: Array  # (tiles, segments, width); 0 pads
    owners: Array  # (tiles, segments): which of its tile's rows a segment belongs to

    def by_row(self, each: Array, height: int) -> Array:
        """(tiles, height, ...) the sums of what is given for each segment."""
        return jax.vmap(lambda a, owners: jax.ops.segment_sum(a, owners, height))(each, self.owners)

    def by_segment(self, each: Array) -> Array:
        """(tiles, segments) what is given for each row, (tiles, height)."""
        return jax.vmap(take)(each, self.owners)

    def times(self, table: Array, height: int) -> Array:
        """(tiles, height, k) the product with a (d, k) matrix."""
        tiles, _, width = self.values.shape
        run = min(width, UNROLL)  # these many gathers fuse into one vector loop
        columns, values = self.columns.reshape(-1, run), self.values.reshape(-1, run)
        terms = (values[:, j, None] * take(table, columns[:, j]) for j in range(run))
        products = reduce(operator.add, terms).reshape(tiles, -1, table.shape[1])
        return self.replace(owners=self.owners.repeat(width // run, 1)).by_row(products, height)


class SparsePoints(Record):
    """Rows are numbered tile by tile. Those that pad a tile are empty and weigh nothing."""

    segments: Segments
    weights: Array  # (tiles × height,)
    norms: Array  # |row|²: the centre is 0
    columns: int = static()

    @property
    def height(self) -> int:
        return len(self.norms) // len(self.segments.owners)

    def thinned(self, stride: int, offset: Array) -> Self:
        """One tile in every `stride`, weighted to stand for all."""
        tiles = offset + stride * jnp.arange(len(self.segments.owners) // stride)
        weights, norms = (self._tiled(each)[tiles].ravel() for each in (self.weights, self.norms))
        segments = jax.tree.map(lambda leaf: leaf[tiles], self.segments)
        return self.replace(segments=segments, weights=stride * weights, norms=norms)

    def rows(self, rows: Array) -> Array:
        """(rows, d) a few rows, made dense."""

        def dense(row: Array) -> Array:
            tile = jax.tree.map(lambda leaf: take(leaf, row // self.height), self.segments)
            values = jnp.where(tile.owners[:, None] == row % self.height, tile.values, 0)
            return jnp.zeros(self.columns, values.dtype).at[tile.columns].add(values)

        return map_chunks(jax.vmap(dense), self._tiles_at_once(1), rows)

    def weigh(self, values: Array) -> Array:
        return self.weights * values

    def nearest(self, screen: Screen) -> Array:
        table = screen.slopes.T

        def in_tiles(segments: Segments) -> Array:
            return lax.argmin(segments.times(table, self.height) + screen.intercepts, 2, jnp.int32)

        return map_chunks(in_tiles, self._tiles_at_once(table.shape[1]), self.segments).ravel()

    def screened(self, screen: Screen) -> Array:
        table, k = screen.slopes.T, len(screen.slopes)
        products = map_chunks(
            lambda segments: segments.times(table, self.height),
            self._tiles_at_once(k),
            self.segments,
        )
        return (products.reshape(-1, k) + screen.intercepts).T + self.norms

    def squared_from(self, point: Array) -> Array:
        return self._squared(point[None], jnp.zeros(len(self.norms), jnp.int32))

    def errors(self, centroids: Array, labels: Array) -> Array:
        return self.weigh(self._squared(centroids, labels))

    def sums(self, labels: Array, k: int) -> Array:
        def add(sums: Array, _: Array, fresh: Array, part: Segments, *by_row: Array) -> Array:
            labels, weights = (part.by_segment(each)[..., None] for each in by_row)
            values = jnp.where(fresh[:, None, None], weights * part.values, 0)
            places = labels * self.columns + part.columns
            return sums.at[places].add(values, mode="drop", wrap_negative_indices=False)

        zeros, by_row = jnp.zeros(k * self.columns, self.norms.dtype), (labels, self.weights)
        size = self._tiles_at_once(1)
        return fold_chunks(add, zeros, size, self.segments, *map(self._tiled, by_row)).reshape(
            k, -1
        )

    def _squared(self, centroids: Array, labels: Array) -> Array:
        def in_tiles(part: Segments, labels: Array) -> Array:
            places = part.by_segment(labels)[..., None] * self.columns + part.columns
            return part.by_row((part.values * take(centroids.ravel(), places)).sum(2), self.height)

        products = map_chunks(in_tiles, self._tiles_at_once(1), self.segments, self._tiled(labels))
        sizes = self.norms + take(squared_norm(centroids), labels)
        squared = sizes - 2 * products.ravel()
        return jnp.where(squared <= 8 * jnp.finfo(sizes.dtype).eps * sizes, 0, squared)

    def _tiled(self, by_row: Array) -> Array:
        return by_row.reshape(-1, self.height)

    def _tiles_at_once(self, k: int) -> int:
        entries = self.segments.values[0].size
        return max(rows_at_once(max(k, UNROLL)) * UNROLL // entries, 1)
