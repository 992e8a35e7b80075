"""The update step's sums, without a pass over the rows that stayed in their cluster."""

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record
from unsup_jax.kmeans.formulas import add_by_cluster
from unsup_jax.kmeans.points import Points


class Totals(Record):
    sums: Array  # (slots, d) each cluster's weighted rows
    sizes: Array  # (slots, 2) its weight, and its rows' weighted distances from the centre
    peaks: Array  # (slots, 2) the most that those have been since the sums were taken afresh

    @classmethod
    def of_nothing(cls, centroids: Array) -> "Totals":
        sizes = jnp.zeros((len(centroids), 2), centroids.dtype)
        return cls(jnp.zeros_like(centroids), sizes, sizes)

    @property
    def masses(self) -> Array:
        return self.sizes[:, 0]

    def transfer(self, tile: Points, before: Array, after: Array) -> "Totals":
        """With the rows of `tile` moved between clusters. A label of −1 is no cluster."""
        slots, x = len(self.sums), tile.values
        stays, x = before == after, x if tile.is_unweighted else tile.weigh(x.T).T
        # A tile's changes are added up apart, since a long float32 sum loses digits.
        joins = jnp.where(stays, -1, after)
        leaves = jnp.where(stays | (before < 0), -1, before + slots)

        def change(values: Array) -> Array:
            both = jnp.zeros((2 * slots, values.shape[1]), values.dtype)
            for labels in (joins, leaves):
                both = both.at[labels].add(values, mode="drop", wrap_negative_indices=False)
            return both[:slots] - both[slots:]

        return self.replace(sums=self.sums + change(x), sizes=self.sizes + change(_sizes(tile)))

    def checked(self, points: Points, labels: Array) -> "Totals":
        """Taken afresh if need be: a sum keeps the rounding error of the largest that it has been,
        which would swamp a remnant."""
        slots, peaks = len(self.sums), jnp.maximum(self.peaks, self.sizes)

        def afresh() -> Totals:
            sizes = add_by_cluster(_sizes(points), labels, slots)
            return Totals(points.sums(labels, slots), sizes, sizes)

        return lax.cond((self.sizes >= peaks / 16).all(), lambda: self.replace(peaks=peaks), afresh)


def _sizes(points: Points) -> Array:
    weights = points.weigh(jnp.ones_like(points.norms))
    return jnp.stack([weights, weights * jnp.sqrt(points.norms)], 1)
