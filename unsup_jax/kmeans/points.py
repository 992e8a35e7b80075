"""Dense rows, and the passes over them that k-means needs."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.formulas import Metric, add_by_cluster, squared_norm
from unsup_jax.kmeans.screen import Screen
from unsup_jax.kmeans.tiles import copies_rows, rows_at_once, squared_lengths, take, tile_size
from unsup_jax.parallel import map_chunks, sum_chunks

CENTRE_ROWS = 33
SMALL_TABLE = 2**19  # numbers


def centre_of(few: Array, sort: Callable[..., Any] = jnp.sort) -> Array:
    """The rows' median, which outliers cannot drag away, or 0 where that is about as central."""
    middle = len(few) // 2
    median = sort(few, 0)[middle]
    return median * (squared_norm(median) > sort(squared_norm(few - median))[middle])


class Points(Record):
    """Rows as they are stored. `values` widens, shifts and scales them, so no copy need be kept."""

    x: Array  # (n, d); of 16-bit floats their bits, or XLA would widen them all at once
    weights: Array | None  # (n,)
    norms: Array  # (n,) |row − centre|²
    scales: Array | None = None  # (n,) what brings a row to length 1
    origin: Array | None = None  # (d,) what is still to be subtracted
    half: DTypeLike | None = static(default=None)
    padded: bool = static(default=False)  # whether the weights only mark rows of zeros at the end
    unsplit: bool = static(default=False)  # see `tile_size`

    @classmethod
    def of(
        cls, x: Array, weights: Array | None, metric: Metric, origin: Array | None = None
    ) -> tuple[Self, Array]:
        """The points, and their centre: distances are expanded about it, where they round least."""
        if x.dtype.itemsize > 2:
            points = cls(x, weights, jnp.zeros(len(x), x.dtype), None, origin)
        else:
            points = cls(x.view(jnp.uint16), weights, jnp.zeros(len(x), float), half=x.dtype)
        if metric == "cosine":
            points = points.replace(scales=points.squared_from(0.0) ** -0.5)
        if points.half is None and copies_rows():
            points = cls(points.values, weights, points.norms)
        centre = centre_of(points.rows(jnp.arange(0, len(x), len(x) // CENTRE_ROWS + 1)))
        return points.replace(norms=points.squared_from(centre)), centre

    @property
    def values(self) -> Array:
        """(n, d) as floats. Ask a tile, not a whole table."""
        x = self.x if self.half is None else self.x.view(self.half).astype(self.norms.dtype)
        x = x if self.origin is None else x - self.origin
        return x if self.scales is None else x * self.scales[:, None]

    @property
    def is_unweighted(self) -> bool:
        """Whether the weights make no difference to a sum of rows."""
        return self.weights is None or self.padded

    def take(self, rows: Array) -> Self:
        taken = jax.tree.map(lambda leaf: take(leaf, rows), self.replace(origin=None))
        return taken.replace(origin=self.origin)

    def rows(self, rows: Array) -> Array:
        return self.take(rows).values

    def tile_size(self, k: int) -> int:
        return tile_size(len(self.x), self.x.shape[1], k, self.unsplit)

    def weigh(self, values: Array) -> Array:
        return values if self.weights is None else self.weights * values

    def nearest(self, screen: Screen) -> Array:
        """(n,) each row's nearest active centroid."""

        def in_tile(tile: Points) -> Array:
            return screen.bounds(tile.values, tile.norms).sure_labels

        return screen.settle(self._map(in_tile, self.tile_size(len(screen.centroids))), self.rows)

    def screened(self, screen: Screen) -> Array:
        """(k, n) squared distances, to within the screen's rounding."""
        if self._is_plain:
            return screen.squared(self.x, self.norms)
        return self._map(lambda tile: screen.squared(tile.values, tile.norms).T, self._at_once).T

    def squared_from(self, point: Array | float) -> Array:
        """(n,) each row's squared distance from one point."""
        return self._map(lambda tile: squared_lengths(tile.values - point), self._at_once)

    def errors(self, centroids: Array, labels: Array) -> Array:
        """(n,) each row's weighted squared distance from its own centroid."""

        def in_tile(tile: Points, labels: Array) -> Array:
            return squared_lengths(tile.values - take(centroids, labels))

        return self.weigh(self._map(in_tile, self._at_once, labels))

    def sums(self, labels: Array, k: int) -> Array:
        """(k, d) each cluster's weighted rows, added up."""
        if self._is_plain and self.is_unweighted:
            return add_by_cluster(self.x, labels, k)

        def in_tile(weights: Array, tile: Points, labels: Array) -> Array:
            values = tile.replace(origin=self.origin).values
            return add_by_cluster(weights[:, None] * values, labels, k)

        weights, size = self.weigh(jnp.ones_like(self.norms)), max(self._at_once, 8 * k)
        return sum_chunks(in_tile, size, weights, self.replace(origin=None), labels)

    @property
    def _is_plain(self) -> bool:
        return self.half is None and self.origin is None and self.scales is None

    @property
    def _at_once(self) -> int:
        """Rows for a simple pass. A small table goes whole, which saves compiling a loop."""
        return len(self.x) if self.x.size <= SMALL_TABLE else rows_at_once(self.x.shape[1])

    def _map(self, function: Callable[..., Array], size: int, *by_row: Array) -> Array:
        def in_tile(tile: Points, *by_row: Array) -> Array:
            return function(tile.replace(origin=self.origin), *by_row)

        return map_chunks(in_tile, size, self.replace(origin=None), *by_row)
