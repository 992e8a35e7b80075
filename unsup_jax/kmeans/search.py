"""Escaping Lloyd's local optima by moving centroids from where they help least to where most.

A breath (after Fritzke 2020) adds centroids where the error is high, lets them take their rows,
merges as many of the pairs that are cheapest to merge, and runs Lloyd. It is kept if it gains.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record
from unsup_jax.kmeans.lloyd import Clustering, Limits, choose, lloyd
from unsup_jax.kmeans.points import Points, squared_distances, squared_norm
from unsup_jax.kmeans.seeding import waits
from unsup_jax.kmeans.tiles import column_min

PATIENCE = 12  # breaths that may fail, for each unit of effort; down to half with few clusters
SHALLOWER = 0.85  # each failure shortens the next breath by this, until a new unit starts afresh
WORTHWHILE = 2e-4  # a breath that gains a smaller share of the inertia has failed
ROUGH_TOL = 3e-5  # enough to compare optima; the winner is then run to the caller's tol


def deepest_breath(k: Any, xp: Any = np) -> Any:
    """The most centroids that one breath adds, and so the spare slots that a search needs."""
    return xp.minimum(k, xp.maximum(12, k // 10))


class _Search(Record):
    best: Clustering
    start: Clustering  # where the next run of Lloyd begins
    size: Array  # and how many clusters it has
    runs: Array
    failures: Array
    last: Array  # whether the next run is the final one
    done: Array


def search(
    key: Array, points: Points, start: Clustering, k: Array, limits: Limits, effort: Array
) -> Clustering:
    """The best k clusters found from `start`.

    The first turn of the loop is the plain fit, each later one half a breath, and the last the
    final polish. That way Lloyd is compiled only once.
    """

    patience = effort * jnp.clip(k, PATIENCE // 2, PATIENCE)

    def turn(state: _Search) -> _Search:
        turn_key, inhaling = fork(key, state.runs), state.size > k
        rough = limits.replace(
            tol=jnp.where(state.last, limits.tol, jnp.maximum(limits.tol, ROUGH_TOL)),
            # Left to settle, the added centroids would mostly be merged straight back.
            max_steps=jnp.where(inhaling, state.runs // 2 % 3, limits.max_steps),
        )
        found = lloyd(fork(turn_key, 0), points, state.start, state.size, rough)

        gained = found.inertia < state.best.inertia
        best = choose(~inhaling & gained | state.last | (state.runs == 0), found, state.best)
        worthwhile = found.inertia < (1 - WORTHWHILE) * state.best.inertia
        failures = state.failures + (~inhaling & ~worthwhile)
        last = ~inhaling & ((failures >= patience) | ~(best.inertia > 0))

        depth = jnp.ceil(deepest_breath(k, jnp) * SHALLOWER ** (failures % PATIENCE))
        size = jnp.where(inhaling | last, k, k + depth.astype(k.dtype))
        # A long search that only ever makes the cheapest merges keeps finding the same optimum.
        daring = jnp.where((failures > PATIENCE) & (failures % 2 == 1), jnp.minimum(1, 6 / k), 0)
        handicaps = waits(fork(turn_key, 1), len(found.centroids)) ** daring
        start = _merge_down(choose(inhaling, found, best), k, handicaps)
        return _Search(best, start, size, state.runs + 1, failures, last, state.last)

    zero, no = jnp.int32(0), jnp.bool(False)
    first = _Search(start, start, k, zero, zero, no, no)
    return lax.while_loop(lambda state: ~state.done, turn, first).best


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
