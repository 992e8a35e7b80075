"""Mini-batch k-means (Sculley 2010): a centroid is the running mean of the rows it has drawn."""

from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.algorithm import Info
from unsup_jax.core.keys import random_bits
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans import formulas, requests
from unsup_jax.kmeans.formulas import Metric, add_by_cluster, squared_norm


@partial(jax.jit, static_argnames="metric")
def minibatch_update(
    centroids: Array,
    masses: Array,
    batch: Array,
    weights: Array | None = None,
    metric: Metric = "euclidean",
) -> tuple[Array, Array]:
    """One step of mini-batch k-means.

    Args:
        centroids: (k, d).
        masses: (k,) the weight that each centroid has drawn so far.
        batch: (n, d) new rows.
        weights: (n,) how many times each counts.
        metric: "euclidean" or "cosine".

    Returns:
        The new centroids and masses.
    """
    labels = requests.labels(batch, centroids, metric)
    weights = jnp.ones(len(batch), float) if weights is None else weights.astype(float)
    offsets = weights[:, None] * (requests.as_metric(batch, metric) - centroids[labels])
    pull, gained = (add_by_cluster(each, labels, len(centroids)) for each in (offsets, weights))
    moved = centroids + formulas.means(pull, masses + gained, jnp.zeros_like(pull))
    return formulas.unit(moved) if metric == "cosine" else moved, masses + gained


class Source(Protocol):
    @property
    def origin(self) -> Array | None: ...

    def take(self, rows: Array) -> tuple[Array, Array]: ...


class Means(Record):
    centroids: Array
    masses: Array
    batches: Array  # drawn so far

    @staticmethod
    @jax.jit
    def of(centroids: Array, labels: Array, weights: Array) -> "Means":
        return Means(centroids, add_by_cluster(weights, labels, len(centroids)), jnp.int32(0))


class Minibatches(Record):
    """A step is a round of batches, which are fetched together."""

    batches: int  # in all
    batch_size: int = static()
    in_round: int = static()
    rows: int = static()
    metric: Metric = static()

    def step(self, key: Array, state: Means, source: Source) -> tuple[Means, Info]:
        return self._descend(state, *source.take(self._draw(key)))

    def result(self, state: Means, source: Source) -> Array:
        return state.centroids

    @jax.jit
    def _draw(self, key: Array) -> Array:
        return jax.random.randint(key, (self.in_round * self.batch_size,), 0, self.rows)

    @jax.jit
    def _descend(self, start: Means, rows: Array, weights: Array) -> tuple[Means, Info]:
        def take(state: Means, batch: tuple[Array, Array]) -> tuple[Means, None]:
            rows, weights = batch[0], batch[1] * (state.batches < self.batches)
            centroids, masses = minibatch_update(
                state.centroids, state.masses, rows, weights, self.metric
            )
            return Means(centroids, masses, state.batches + 1), None

        shape = self.in_round, self.batch_size
        state, _ = lax.scan(take, start, (rows.reshape(*shape, -1), weights.reshape(shape)))
        return state, {"loss": squared_norm(state.centroids - start.centroids).sum()}


@partial(jax.jit, static_argnums=(1, 2))
def one_of_each_run(key: Array, n: int, count: int) -> Array:
    """`count` of n rows, evenly spread."""
    size, longer = divmod(n, count)
    runs = jnp.arange(count)
    offsets = (random_bits(key, (count,)) >> 1).astype(runs.dtype) % (size + (runs < longer))
    return runs * size + jnp.minimum(runs, longer) + offsets
