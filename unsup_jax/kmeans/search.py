"""Escaping Lloyd's local optima by moving centroids from where they help least to where most.

A cycle of breathing k-means (after Fritzke 2020) adds centroids where the error is high, lets them
take their rows, merges as many of the cheapest pairs, and runs Lloyd. It is kept if it gains.
"""

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import ENDLESS, Run, run
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record
from unsup_jax.kmeans.formulas import squared_norm, unit
from unsup_jax.kmeans.lloyd import Lloyd, State, done
from unsup_jax.kmeans.seeding import exponentials, top_up
from unsup_jax.kmeans.table import Table
from unsup_jax.kmeans.tiles import column_min, squared_distances

PATIENCE = 12  # cycles that may fail, for each unit of effort; down to half with few clusters
DEPTH = 12  # centroids that a cycle adds at first, or a tenth of k if that is more
SHALLOWER = 0.85  # each failure lessens the depth by this, until a new unit starts afresh
WORTHWHILE = 2e-4  # a cycle that gains a smaller share of the inertia has failed
ROUGH_TOL = 3e-5  # enough to compare optima; the winner is then run to the caller's tol


class Clustering(Record):
    centroids: Array  # (slots, d)
    masses: Array  # (slots,) each cluster's weight; 0 for a slot that is not in use
    labels: list[Array]  # of each shard
    distortion: Array
    steps: Array
    converged: Array

    @classmethod
    def of(cls, state: State, distortion: Array) -> "Clustering":
        labels = [each.labels for each in state.assignments]
        return cls(state.centroids, state.masses, labels, distortion, state.steps, state.converged)

    @property
    def active(self) -> Array:
        return self.masses > 0


class Progress(Record):
    best: Clustering
    start: Clustering  # where the next run of Lloyd begins
    size: Array  # and how many clusters it is brought up to
    turns: Array
    failures: Array
    last: Array  # whether the next run is the final one


class Search(Record):
    """The first step is the plain fit, each later one half a cycle, and the last the final polish.

    That way Lloyd is compiled only once.
    """

    lloyd: Lloyd
    k: Array
    effort: Array

    def begin(self, table: Table, centroids: Array, active: Array) -> Progress:
        """From the active centroids, if any, with spare slots for those that a cycle adds."""
        spare = min(len(active), max(DEPTH, len(active) // 10))
        centroids, active = jnp.pad(centroids, ((0, spare), (0, 0))), jnp.pad(active, (0, spare))
        unknown = jnp.array(jnp.inf, centroids.dtype)
        start = Clustering.of(State.unassigned(table, centroids, active), unknown)
        return Progress(start, start, self.k, jnp.int32(0), jnp.int32(0), jnp.bool(False))

    def step(self, key: Array, state: Progress, table: Table) -> tuple[Progress, Info]:
        k, start, grown = self.k, state.start, state.size > self.k
        seeds = top_up(
            fork(key, 0), table, start.centroids, start.active, start.labels[0], state.size
        )
        rough = self.lloyd.replace(
            tol=jnp.where(state.last, self.lloyd.tol, jnp.maximum(self.lloyd.tol, ROUGH_TOL)),
            # Left to settle, the added centroids would mostly be merged straight back.
            max_steps=jnp.where(grown, state.turns // 2 % 3, self.lloyd.max_steps),
        )
        found = converge(rough, State.unassigned(table, *seeds), table)

        gained = found.distortion < state.best.distortion
        best = _choose(~grown & gained | state.last | (state.turns == 0), found, state.best)
        worthwhile = found.distortion < (1 - WORTHWHILE) * state.best.distortion
        failures = state.failures + (~grown & ~worthwhile)
        patience = self.effort * jnp.clip(k, PATIENCE // 2, PATIENCE)
        last = ~grown & ((failures >= patience) | ~(best.distortion > 0))

        deepest = jnp.minimum(k, jnp.maximum(DEPTH, k // 10))
        depth = jnp.ceil(deepest * SHALLOWER ** (failures % PATIENCE))
        size = jnp.where(grown | last, k, k + depth.astype(k.dtype))
        # A long search that only ever makes the cheapest merges keeps finding the same optimum.
        daring = jnp.where((failures > PATIENCE) & (failures % 2 == 1), jnp.minimum(1, 6 / k), 0)
        handicaps = exponentials(fork(key, 1), len(found.centroids)) ** daring
        start = _merge_down(_choose(grown, found, best), k, handicaps)
        if self.lloyd.metric == "cosine":
            start = start.replace(centroids=jnp.nan_to_num(unit(start.centroids)))
        info = {"loss": best.distortion, "done": state.last}
        return Progress(best, start, size, state.turns + 1, failures, last), info

    def result(self, state: Progress, table: Table) -> Clustering:
        return state.best


def converge(lloyd: Lloyd, state: State, table: Table) -> Clustering:
    algorithm, start = Algorithm.of(lloyd), Run.at(None, state)
    found = run(algorithm, None, table, steps=ENDLESS, until=done, start=start, history=False)
    return Clustering.of(found.state, found.loss)


def _choose(condition: Array, yes: Clustering, no: Clustering) -> Clustering:
    return lax.cond(condition, lambda: yes, lambda: no)


def _merge_down(clustering: Clustering, k: Array, handicaps: Array) -> Clustering:
    """Merge pairs until k clusters remain, by Ward's rule with each cost times two handicaps."""
    slots = jnp.arange(len(clustering.centroids))

    def merge(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centroids, masses, squared = carry
        costs = squared / (1 / masses[:, None] + 1 / masses) * handicaps[:, None] * handicaps
        allowed = (slots[:, None] < slots) & (masses[:, None] > 0) & (masses > 0)
        costs = jnp.where(allowed, costs, jnp.inf)
        second = column_min(costs).argmin()
        kept, gone = slots == costs[:, second].argmin(), slots == second

        merging = jnp.where(kept | gone, masses, 0)
        mean = (merging[:, None] * centroids).sum(0) / merging.sum()
        to_mean = squared_norm(centroids - mean)
        return (
            jnp.where(kept[:, None], mean, centroids),
            jnp.where(kept, merging.sum(), masses - merging),
            jnp.where(kept[:, None], to_mean, jnp.where(kept, to_mean[:, None], squared)),
        )

    centroids = clustering.centroids
    start = centroids, clustering.masses, squared_distances(centroids, centroids)
    excess = clustering.active.sum() - k
    centroids, masses, _ = lax.fori_loop(0, excess, lambda _, carry: merge(carry), start)
    return clustering.replace(centroids=centroids, masses=masses)
