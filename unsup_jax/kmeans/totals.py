"""The update step without a pass over the rows that stayed in their cluster."""

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record
from unsup_jax.kmeans.points import Points, add_by_cluster, cluster_sums
from unsup_jax.kmeans.tiles import fold_selected, take

LARGE_TABLE = 2**20  # numbers; a smaller one is in cache, and is quicker to add up afresh


class Totals(Record):
    sums: Array  # (slots, d) each cluster's weighted rows
    masses: Array  # (slots,) and its weight
    peaks: Array  # (slots,) the most that it has weighed since its sum was taken afresh

    @classmethod
    def unknown(cls, sums_like: Array, masses: Array) -> "Totals":
        return cls(jnp.zeros_like(sums_like), masses, jnp.full_like(masses, jnp.inf))


def retotal(points: Points, totals: Totals, before: Array, after: Array) -> Totals:
    """The totals for the labels `after`, given those for the labels `before`."""
    n, slots = len(after), len(totals.masses)

    def afresh() -> Totals:
        sums, masses = cluster_sums(points.x, after, slots, points.weights)
        return Totals(sums, masses, masses)

    if points.x.size < LARGE_TABLE:
        return afresh()

    weights = points.weigh(jnp.ones_like(points.norms))
    masses, moved = add_by_cluster(weights, after, slots), before != after

    def transfer(rows: Array, sums: Array) -> Array:
        x = jnp.where(rows < n, take(weights, rows), 0)[:, None] * take(points.x, rows)
        joined, left = (add_by_cluster(x, take(labels, rows), slots) for labels in (after, before))
        return sums + (joined - left)

    def adjusted() -> Totals:
        sums = fold_selected(transfer, totals.sums, moved, points.tile_size(slots))
        return Totals(sums, masses, jnp.maximum(totals.peaks, masses))

    # A sum keeps the rounding error of the largest that it has been, which would swamp a remnant.
    shrunk = (masses < totals.peaks / 8).any()
    return lax.cond(shrunk | (moved.sum() > n // 8), afresh, adjusted)
