"""The data of a fit, as Lloyd's iteration sees it. large.py has the same for streamed rows."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.assignment import Assignment, Tally, visit
from unsup_jax.kmeans.points import Points
from unsup_jax.kmeans.sparse import SparsePoints
from unsup_jax.kmeans.tiles import stage
from unsup_jax.parallel import map_shards

FEW_EMPTY = 8

_visit = stage(visit)


class Table(Record):
    """Rows about an origin. Rows and columns past `shape` pad it."""

    points: Points | SparsePoints
    centre: Array  # (d,) distances are expanded about it
    weight: Array  # of all rows
    origin: Array | None = None  # (d,) what was subtracted from the user's rows
    parts: tuple[Points | SparsePoints, ...] = ()  # the same rows in shards, if they are shared out
    places: Array | None = None  # (n,) where each of the user's rows lies, if they are reordered
    starts: Callable[[Array], Array] | None = None  # the user's own starting centroids, for a key
    shape: tuple[int, int] = static(default=(0, 0))

    @classmethod
    def of(cls, points: Points | SparsePoints, centre: Array) -> Self:
        return cls(points, centre, points.weigh(jnp.ones_like(points.norms)).sum())

    @property
    def shards(self) -> tuple[Points | SparsePoints, ...]:
        return self.parts or (self.points,)

    def starting_on(self, centroids: Array) -> Self:
        return self.replace(starts=Partial(given, centroids))

    def take(self, rows: Array) -> tuple[Array, Array]:
        """Some rows, and their weights."""
        return self.points.rows(rows), self.points.weigh(jnp.ones_like(self.points.norms))[rows]

    def unassigned(self, centroids: Array) -> list[Assignment]:
        return [Assignment.unknown(points, centroids) for points in self.shards]

    def assign(
        self, last: list[Assignment], before: Array, centroids: Array, active: Array
    ) -> tuple[list[Assignment], list[Tally]]:
        shards = zip(self.shards, last, strict=True)
        found = map_shards(_visit, shards, self.centre, before, centroids, active)
        return [each for each, _ in found], [tally for _, tally in found]

    def inertias(self, assignments: list[Assignment], centroids: Array) -> list[Array]:
        """Each shard's exact inertia."""
        return map_shards(_inertia, zip(self.shards, assignments, strict=True), centroids)

    @stage
    def relocate(self, assignments: list[Assignment], centroids: Array, empty: Array) -> Array:
        """`centroids`, with the first empty one on the row that adds most to the inertia.

        Later steps move the next ones, which so keep apart. If there are many, each takes the worst
        row of a stripe of its own at once.
        """
        n, slots = len(self.points.norms), len(centroids)
        labels = jnp.concatenate([each.labels for each in assignments])[:n]
        stripes = jnp.pad(self.points.errors(centroids, labels), (0, -n % slots)).reshape(-1, slots)
        errors, rows = stripes.max(0), stripes.argmax(0) * slots + jnp.arange(slots)
        first = jnp.arange(slots) == empty.argmax()
        moving = empty & (first | (empty.sum() > FEW_EMPTY) & (errors > 0))
        targets = self.points.rows(jnp.where(first, rows[errors.argmax()], rows))
        return jnp.where(moving[:, None], targets, centroids)


def given(array: Array, key: Array | None = None) -> Array:
    """Bound by `Partial`, a function that gives `array` and can be an argument of a program."""
    return array


@stage
def _inertia(shard: tuple[Points | SparsePoints, Assignment], centroids: Array) -> Array:
    points, assignment = shard
    return points.errors(centroids, assignment.labels).sum()
