"""Lloyd's iteration: assign, update, repeat."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record
from unsup_jax.kmeans.points import Points, squared_norm
from unsup_jax.kmeans.pruning import reassign
from unsup_jax.kmeans.screen import Bounds, Screen
from unsup_jax.kmeans.seeding import top_up
from unsup_jax.kmeans.totals import Totals, retotal

MOST_REPAIRS = 16  # ends the loop on data with too few distinct rows to keep every cluster in use


class Clustering(Record):
    centroids: Array  # (slots, d)
    masses: Array  # (slots,) each cluster's weight; 0 for a slot that is not in use
    labels: Array  # (n,)
    inertia: Array
    steps: Array
    converged: Array

    @classmethod
    def start(cls, points: Points, centroids: Array, active: Array) -> "Clustering":
        labels, dtype = jnp.zeros(len(points.x), jnp.int32), centroids.dtype
        inertia = jnp.array(jnp.inf, dtype)
        return cls(centroids, active.astype(dtype), labels, inertia, jnp.int32(0), jnp.bool(False))

    @property
    def active(self) -> Array:
        return self.masses > 0


def choose(condition: Array, yes: Clustering, no: Clustering) -> Clustering:
    return lax.cond(condition, lambda: yes, lambda: no)


class Limits(Record):
    """When a run stops. Every field may be traced."""

    max_steps: Array
    tol: Array  # stop when a step would gain no more than this share of the inertia
    relocate: Array | np.bool  # whether an empty cluster moves to a badly served row, or is dropped


class _State(Record):
    centroids: Array  # what the rows were last assigned to
    means: Array  # and the means of those clusters
    totals: Totals
    bounds: Bounds
    steps: Array
    repairs: Array
    converged: Array


def lloyd(key: Array, points: Points, start: Clustering, size: Array, limits: Limits) -> Clustering:
    """Bring `start` up to `size` clusters by k-means++, and iterate until they settle."""
    n = len(points.x)

    def lacking(state: _State) -> Array:
        allowed = (state.steps < 0) | limits.relocate & (state.repairs < MOST_REPAIRS)
        return allowed & ((state.totals.masses > 0).sum() < size)

    def unfinished(state: _State) -> Array:
        return lacking(state) | ~state.converged & (state.steps < limits.max_steps)

    def step(state: _State) -> _State:
        kept, labels = state.totals.masses > 0, state.bounds.labels
        centroids, active = lax.cond(
            lacking(state),
            lambda: top_up(fork(key, state.repairs), points, state.means, kept, labels, size),
            lambda: (state.means, kept),
        )
        drifts = jnp.where(
            kept == active, jnp.sqrt(squared_norm(centroids - state.centroids)), jnp.inf
        )
        bounds = reassign(points, Screen.of(centroids, points.centre, active), state.bounds, drifts)

        totals = retotal(points, state.totals, labels, bounds.labels)
        sums, masses = totals.sums, totals.masses
        means = jnp.where(masses[:, None] > 0, sums / masses[:, None], centroids)
        gain = (masses * squared_norm(means - centroids)).sum()
        converged = ~(gain > limits.tol * points.weigh(bounds.upper**2).sum())
        repairs = state.repairs + lacking(state)
        return _State(centroids, means, totals, bounds, state.steps + 1, repairs, converged)

    unknown = Bounds(start.labels, jnp.ones(n, points.x.dtype), jnp.zeros(n, points.x.dtype))
    first = _State(
        start.centroids,
        start.centroids,
        Totals.unknown(start.centroids, start.masses),
        unknown,
        jnp.int32(-1),
        jnp.int32(0),
        jnp.bool(False),
    )
    end = lax.while_loop(unfinished, step, first)
    inertia = points.errors(end.centroids, end.bounds.labels).sum()
    return Clustering(
        end.centroids, end.totals.masses, end.bounds.labels, inertia, end.steps, end.converged
    )
