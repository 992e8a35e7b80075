"""The pass over one shard of rows that a Lloyd step makes: assign them, and add up the clusters."""

import jax.numpy as jnp
from jax import Array

from unsup_jax.core.record import Record
from unsup_jax.kmeans.formulas import add_by_cluster, squared_norm
from unsup_jax.kmeans.points import Points
from unsup_jax.kmeans.pruning import reassign
from unsup_jax.kmeans.screen import Bounds, Screen
from unsup_jax.kmeans.sparse import SparsePoints
from unsup_jax.kmeans.tiles import skips_rows
from unsup_jax.kmeans.totals import Totals

LARGE_TABLE = 2**20  # numbers; a smaller one is in cache, and is quicker to add up afresh


class Tally(Record):
    """What a pass finds. The shards' tallies add up."""

    sums: Array  # (slots, d) each cluster's weighted rows
    masses: Array  # (slots,) and its weight
    moves: Array  # rows whose label changed
    inertia: Array  # a lower bound, close unless the clusters are very tight


class Assignment(Record):
    """What a shard keeps from one step to the next. The last three let a step skip rows."""

    labels: Array
    spread: Array  # the inertia about the centre
    upper: Array | None
    lower: Array | None
    totals: Totals | None

    @classmethod
    def unknown(cls, points: Points | SparsePoints, centroids: Array) -> "Assignment":
        labels = jnp.full(len(points.norms), -1, jnp.int32)
        spread = points.weigh(points.norms).sum()
        if not (isinstance(points, Points) and skips_rows()):
            return cls(labels, spread, None, None, None)
        totals = Totals.of_nothing(centroids) if points.x.size >= LARGE_TABLE else None
        return cls(
            labels, spread, jnp.ones_like(points.norms), jnp.zeros_like(points.norms), totals
        )


def visit(
    shard: tuple[Points | SparsePoints, Assignment],
    centre: Array,
    before: Array,
    centroids: Array,
    active: Array,
) -> tuple[Assignment, Tally]:
    """Assign the rows to the active `centroids`, which have moved there from `before`."""
    (points, last), screen, slots = shard, Screen.of(centroids, centre, active), len(centroids)
    if last.upper is None or last.lower is None or not isinstance(points, Points):
        found = last.replace(labels=points.nearest(screen))
    else:
        drifts = jnp.sqrt(squared_norm(centroids - before))
        bounds = Bounds(last.labels, last.upper, last.lower)
        bounds, totals = reassign(points, screen, bounds, last.totals, drifts)
        totals = totals and totals.checked(points, bounds.labels)
        found = Assignment(bounds.labels, last.spread, bounds.upper, bounds.lower, totals)

    moves = (found.labels != last.labels).sum(dtype=jnp.int32)
    if found.totals is None:
        sums = points.sums(found.labels, slots)
        masses = add_by_cluster(points.weigh(jnp.ones_like(points.norms)), found.labels, slots)
    else:
        sums, masses = found.totals.sums, found.totals.masses

    # Σ |x − c|² from the sums, less what that may have lost in cancelling.
    explained = ((centroids - centre) * (2 * sums - masses[:, None] * (centroids + centre))).sum()
    inertia = jnp.maximum(last.spread * (1 - 100 * jnp.finfo(sums.dtype).eps) - explained, 0)
    return found, Tally(sums, masses, moves, inertia)
