"""Dense rows, and the passes over them that k-means needs."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.formulas import Metric, add_by_cluster, unit
from unsup_jax.kmeans.screen import Screen
from unsup_jax.kmeans.tiles import rows_at_once, squared_lengths, take, tile_size
from unsup_jax.parallel import map_chunks, sum_chunks

CENTRE_ROWS = 33


class Points(Record):
    """Every field has an entry for each row."""

    x: Array  # (n, d); of 16-bit floats their bits, or XLA would widen them all at once
    weights: Array | None
    norms: Array  # |row − centre|²
    scales: Array | None = None  # what brings 16-bit rows to length 1
    half: DTypeLike | None = static(default=None)
    padded: bool = static(default=False)  # whether the weights only mark rows of zeros at the end
    unsplit: bool = static(default=False)  # see `tile_size`

    @classmethod
    def of(
        cls, x: Array, weights: Array | None, metric: Metric, centre: Array | None = None
    ) -> tuple[Self, Array]:
        """The points, and their centre: distances are expanded about it, where they round least."""
        blank = jnp.zeros(len(x), float)
        if x.dtype.itemsize > 2:
            points = cls(unit(x) if metric == "cosine" else x, weights, blank.astype(x.dtype))
        else:
            points = cls(x.view(jnp.uint16), weights, blank, half=x.dtype)
            if metric == "cosine":
                points = points.replace(scales=points.squared_from(0.0) ** -0.5)
        if centre is None:  # a median, which outliers cannot drag away
            few = points.rows(jnp.arange(0, len(x), len(x) // CENTRE_ROWS + 1))
            centre = jnp.sort(few, 0)[len(few) // 2]
        return points.replace(norms=points.squared_from(centre)), centre

    @property
    def values(self) -> Array:
        """(n, d) as floats. Ask a tile, not a whole table."""
        x = self.x if self.half is None else self.x.view(self.half).astype(self.norms.dtype)
        return x if self.scales is None else x * self.scales[:, None]

    @property
    def is_unweighted(self) -> bool:
        """Whether the weights make no difference to a sum of rows."""
        return self.weights is None or self.padded

    def take(self, rows: Array) -> Self:
        return jax.tree.map(lambda leaf: take(leaf, rows), self)

    def rows(self, rows: Array) -> Array:
        return self.take(rows).values

    def tile_size(self, k: int) -> int:
        return tile_size(*self.x.shape, k, self.unsplit)

    def weigh(self, values: Array) -> Array:
        return values if self.weights is None else self.weights * values

    def nearest(self, screen: Screen) -> Array:
        """(n,) each row's nearest active centroid."""

        def in_tile(tile: Points) -> Array:
            return screen.bounds(tile.values, tile.norms).sure_labels

        labels = map_chunks(in_tile, self.tile_size(len(screen.centroids)), self)
        return screen.settle(labels, self.rows)

    def screened(self, screen: Screen) -> Array:
        """(k, n) squared distances, to within the screen's rounding."""
        if self.half is None:
            return screen.squared(self.x, self.norms)
        size = rows_at_once(self.x.shape[1])
        return map_chunks(lambda tile: screen.squared(tile.values, tile.norms).T, size, self).T

    def squared_from(self, point: Array | float) -> Array:
        """(n,) each row's squared distance from one point."""
        size = rows_at_once(self.x.shape[1])
        return map_chunks(lambda tile: squared_lengths(tile.values - point), size, self)

    def errors(self, centroids: Array, labels: Array) -> Array:
        """(n,) each row's weighted squared distance from its own centroid."""

        def in_tile(tile: Points, labels: Array) -> Array:
            return squared_lengths(tile.values - take(centroids, labels))

        return self.weigh(map_chunks(in_tile, rows_at_once(self.x.shape[1]), self, labels))

    def sums(self, labels: Array, k: int) -> Array:
        """(k, d) each cluster's weighted rows, added up."""
        if self.half is None and self.is_unweighted:
            return add_by_cluster(self.x, labels, k)

        def in_tile(weights: Array, tile: Points, labels: Array) -> Array:
            return add_by_cluster(weights[:, None] * tile.values, labels, k)

        size = max(4 * rows_at_once(self.x.shape[1]), 4 * k)
        return sum_chunks(in_tile, size, self.weigh(jnp.ones_like(self.norms)), self, labels)
