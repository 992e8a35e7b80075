"""The update step's sums, without a pass over the rows that stayed in their cluster."""

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record
from unsup_jax.kmeans.formulas import add_by_cluster
from unsup_jax.kmeans.points import Points
from unsup_jax.kmeans.tiles import fold_selected, take


class Totals(Record):
    columns: Array  # (slots, d + 2) each cluster's weighted rows, its weight, and its rows' lengths
    peaks: Array  # (slots, 2) the most that the last two have been since they were taken afresh

    @classmethod
    def unknown(cls, centroids: Array) -> "Totals":
        columns = jnp.pad(jnp.zeros_like(centroids), ((0, 0), (0, 2)))
        return cls(columns, jnp.full_like(columns[:, -2:], jnp.inf))

    @property
    def sums(self) -> Array:
        return self.columns[:, :-2]

    @property
    def masses(self) -> Array:
        return self.columns[:, -2]


def retotal(points: Points, totals: Totals, before: Array, after: Array, moves: Array) -> Totals:
    """The totals for the labels `after`, given those for `before`. They differ in `moves` rows."""
    n, slots = len(after), len(totals.peaks)

    def sizes(points: Points) -> Array:
        weights = points.weigh(jnp.ones_like(points.norms))
        return jnp.stack([weights, weights * jnp.sqrt(points.norms)], 1)

    def afresh() -> Totals:
        peaks = add_by_cluster(sizes(points), after, slots)
        return Totals(jnp.hstack([points.sums(after, slots), peaks]), peaks)

    def transfer(rows: Array, columns: Array) -> Array:
        tile = points.take(rows)
        size = jnp.where(rows[:, None] < n, sizes(tile), 0)
        moving = jnp.hstack([size[:, :1] * tile.values, size])
        joined, left = (add_by_cluster(moving, take(each, rows), slots) for each in (after, before))
        return columns + (joined - left)

    few = (moves <= n // 8) & jnp.isfinite(totals.peaks[0, 0])
    columns = fold_selected(
        transfer, totals.columns, few & (before != after), points.tile_size(slots)
    )
    peaks = jnp.maximum(totals.peaks, columns[:, -2:])
    # A sum keeps the rounding error of the largest that it has been, which would swamp a remnant.
    sound = few & (columns[:, -2:] >= peaks / 8).all()
    return lax.cond(sound, lambda: Totals(columns, peaks), afresh)
