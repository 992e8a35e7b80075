"""One restart of k-means: where it starts, and which algorithm takes it on from there."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from unsup_jax.core.algorithm import Algorithm, Stepping
from unsup_jax.core.driver import ENDLESS, run
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.lloyd import Lloyd, State, done
from unsup_jax.kmeans.search import Progress, Search
from unsup_jax.kmeans.seeding import coreset, random_rows, top_up
from unsup_jax.kmeans.table import Table
from unsup_jax.kmeans.tiles import stage


class Method(Record):
    lloyd: Lloyd
    k: Any  # an array, so that one program serves every k up to the capacity
    effort: Array
    capacity: int = static()
    random: bool = static()  # whether to start on random rows, and not by k-means++
    refine: bool = static()
    sample_rows: int = static()  # for seeding and search, if there are twice as many

    def stride(self, table: Table) -> int:
        return len(table.points.norms) // self.sample_rows

    def iterating(self, stepping: Stepping) -> Algorithm:
        """Lloyd on all rows, from the seeds."""
        return Algorithm.of(self.lloyd, stepping).replace(init=Partial(Method.seed, self))

    def searching(self, stepping: Stepping) -> Algorithm:
        """The search, which ends with Lloyd on the rows that it is given."""
        return Algorithm.of(self._search, stepping).replace(init=Partial(Method._begin, self))

    def seed(self, key: Array, table: Table) -> State:
        """The starting centroids, with no row assigned yet."""
        given = table.starts and table.starts(key)
        return self._seed(key, table.replace(starts=None), given)

    @stage
    def _seed(self, key: Array, table: Table, given: Array | None) -> State:
        if given is not None:
            table = table.starting_on(given)
        if self.refine:
            sample = coreset(fork(key, 0), table, self.stride(table))
            search = self.searching("compiled")
            best = run(search, key, sample, steps=ENDLESS, until=done, history=False).model
            order = jnp.argsort(~best.active, stable=True)[: self.capacity]  # without spare slots
            centroids = best.centroids[order]
        else:
            centroids, active = self._first(key, table)
            if given is None and not self.random:
                sample = coreset(fork(key, 0), table, self.stride(table))
                centroids, _ = top_up(fork(key, 2), sample, centroids, active, None, self.k)
        return State.unassigned(table, centroids, jnp.arange(self.capacity) < self.k)

    @property
    def _search(self) -> Search:
        return Search(self.lloyd, self.k, self.effort)

    def _begin(self, key: Array, table: Table) -> Progress:
        return self._search.begin(table, *self._first(key, table))

    def _first(self, key: Array, table: Table) -> tuple[Array, Array]:
        """The given or random centroids and which are in use. k-means++ begins with none."""
        active = jnp.arange(self.capacity) < self.k
        if table.starts is not None:
            return table.starts(key), active
        if self.random:
            return random_rows(fork(key, 1), table, self.capacity), active
        return jnp.zeros((self.capacity, len(table.centre)), table.centre.dtype), active & False
