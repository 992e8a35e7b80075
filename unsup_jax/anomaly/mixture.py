"""A mixture of Gaussians by expectation-maximisation, started by k-means."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from unsup_jax.anomaly import clustering, missing
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.data import Data
from unsup_jax.anomaly.gaussians import Clusters, Gaussians, Moments
from unsup_jax.anomaly.matrices import Scalar
from unsup_jax.anomaly.transforms import Transform
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import run
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.seeding import plus_plus

SEARCH_STEPS = 50
PATIENCE = 3  # sizes in a row that may fail to improve BIC


class State(Record, saved_as="anomaly.mixture.State"):
    """EM under way."""

    transform: Transform  # from the user's units to those of the clusters
    clusters: Clusters
    loss: Scalar  # before the last step

    @jax.jit
    def clusters_for(self, transform: Transform) -> Clusters:
        """The clusters in the units of other rows, with which a run may go on."""
        return self.clusters.mapped(*self.transform.line_to(transform))


class EM(Record):
    """From `start`, for as many steps as the driver takes. The loss is −log p of the mean row."""

    start: Clusters | None
    shrinkage: Scalar

    def init(self, key: Array | None, data: Data) -> State:
        assert self.start is not None
        return State(data.transform, self.start, jnp.inf)

    def step(self, key: Array | None, state: State, data: Data) -> tuple[State, Info]:
        gaussians = estimate(state.clusters_for(data.transform), self.shrinkage, data.spreads.steps)
        clusters, info = _maximise(*data.total(expect, gaussians), gaussians.means, state.loss)
        return State(data.transform, clusters, info["loss"]), info

    def result(self, state: State, data: Data) -> Clusters:
        return state.clusters


class Sizes(Record):
    seeds: Array
    tried: Array
    best: Clusters
    loss: Scalar  # of `best`
    misses: Array  # since `best`


class SizeSearch(Record):
    """Each step runs EM with the next number of components. All share the largest one's shapes."""

    sizes: tuple[int, ...] = static()
    shrinkage: Scalar

    def init(self, key: Array, data: Data) -> Sizes:
        seeds = plus_plus(key, jnp.nan_to_num(data.source), max(self.sizes))
        blank = jax.tree.map(jnp.zeros_like, first_clusters.eval_shape(data, seeds, 1))
        return Sizes(seeds, jnp.int32(0), blank, jnp.inf, jnp.int32(0))

    def step(self, key: Array, state: Sizes, data: Data) -> tuple[Sizes, Info]:
        k = jnp.array(self.sizes)[state.tried]
        em = Algorithm.of(EM(first_clusters(data, state.seeds, k), self.shrinkage))
        done = run(
            em, None, data, steps=SEARCH_STEPS, until=settled(1e-3), history=False, keep_all=False
        )
        loss = bic(done.loss, k, *data.source.shape)
        better = (state.tried == 0) | (loss < state.loss)
        best = jax.tree.map(lambda *both: jnp.where(better, *both), done.model, state.best)
        loss, misses = jnp.minimum(loss, state.loss), jnp.where(better, 0, state.misses + 1)
        return Sizes(state.seeds, state.tried + 1, best, loss, misses), {
            "loss": loss,
            "misses": misses,
        }

    def result(self, state: Sizes, data: Data) -> Clusters:
        return state.best


def search(
    key: Array, data: Data, sizes: tuple[int, ...], restarts: int, shrinkage: Scalar
) -> Clusters:
    """Where EM starts: at k-means++ or, given a choice, at the run with the lowest BIC."""
    if restarts * len(sizes) == 1:
        return _from_seeds(key, data, sizes[0])
    algorithm = Algorithm.of(SizeSearch(sizes, shrinkage))
    limits: dict[str, Any] = {"steps": len(sizes), "restarts": restarts, "until": _out_of_patience}
    return run(algorithm, key, data, **limits, history=False, keep_all=False).model


def expect(z: Array, weights: Array, gaussians: Gaussians, gaps: int) -> tuple[Moments, Array]:
    """The E step: each component's share of the moments, and the log-likelihood."""
    each = missing.marginalise(gaussians, z, gaps).log_densities
    log_densities, responsibilities = gs.mix(each, jnp.log(gaussians.weights)[:, None])
    moments = missing.moments(gaussians, z, responsibilities * weights, gaps)
    return moments, (log_densities * weights).sum()


@jax.jit
def first_clusters(data: Data, seeds: Array, k: Scalar) -> Clusters:
    """k-means from the first k seeds."""
    z, weights = data.source, jnp.ones_like(data.source[:, 0])
    labels, centres = clustering.lloyd(z, weights, seeds, k, data.gaps)
    shares = clustering.shares_of(labels, weights, len(seeds))
    return Clusters.of(missing.first_moments(z.T, shares, centres, data.gaps), centres)


def bic(mean_loss: Array, k: Array, n: int, d: int) -> Array:
    """The Bayesian information criterion of k components on n × d values. Lower is better."""
    return 2 * n * mean_loss + (k * (1 + d + d * (d + 1) / 2) - 1) * math.log(n)


def settled(tol: Scalar) -> Partial:
    """An `until` for `run`: the loss has moved by less than `tol`."""
    return Partial(_has_settled, tol)


estimate = jax.jit(gs.estimate)


@jax.jit
def _maximise(
    moments: Moments, log_likelihood: Array, centres: Array, last_loss: Array
) -> tuple[Clusters, Info]:
    loss = -log_likelihood / moments.counts.sum()
    return Clusters.of(moments, centres), {"loss": loss, "change": abs(loss - last_loss)}


@jax.jit(static_argnums=2)
def _from_seeds(key: Array, data: Data, k: int) -> Clusters:
    return first_clusters(data, plus_plus(key, jnp.nan_to_num(data.source), k), k)


def _has_settled(tol: Scalar, info: Info) -> Array:
    return info["change"] < tol


def _out_of_patience(info: Info) -> Array:
    return info["misses"] >= PATIENCE
