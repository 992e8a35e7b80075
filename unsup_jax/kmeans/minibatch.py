"""Mini-batch k-means (Sculley 2010): a centroid is the running mean of the rows it has drawn."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.kmeans.fitting import fit
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.origin import origin_of, shifted
from unsup_jax.kmeans.points import cluster_sums
from unsup_jax.kmeans.steps import nearest

ROUND_NUMBERS = 2**23  # batches are fetched this much at a time, since a fetch may read a file


def fit_minibatch(
    key: Array,
    x: Any,
    k: int,
    *,
    batch_size: int = 1024,
    steps: int = 256,
    weights: Any = None,
    progress: parallel.Progress | None = None,
) -> Model:
    """Cluster from `steps` random batches, at a cost that but for the labels ignores x's size.

    It starts from a `fit` of a sample. `x` and `weights` are as for `fit`. It takes all its steps,
    so `converged` is always False.
    """
    k, steps = checks.require_count(k, "k"), checks.require_count(steps, "steps")
    batch_size = checks.require_count(batch_size, "batch_size")
    if traced := checks.is_traced(key, x, weights):
        x = checks.as_matrix(x)
        origin = origin_of(x)
        x = shifted(x, origin)
        weights = jnp.ones_like(x[:, 0]) if weights is None else jnp.asarray(weights, x.dtype)
    else:
        x = parallel.as_rows(x, weights)
    (n, d), (sample_key, start_key, batch_key) = x.shape, jax.random.split(key, 3)

    def take(indices: Array) -> tuple[Any, Any]:
        return (x[indices], weights[indices]) if traced else x.take(indices)

    sample, sample_weights = take(_one_of_each_run(sample_key, n, min(n, max(8192, 32 * k))))
    start = fit(start_key, sample, k, weights=sample_weights, restarts=1)
    offset = np.zeros(d) if traced else origin_of(sample)
    state = (
        shifted(start.centroids if traced else np.asarray(start.centroids), offset),
        _masses(start.labels, sample_weights, k),
    )

    rounds = min(steps, -(-steps * batch_size * d // ROUND_NUMBERS))
    for done, part in enumerate(np.array_split(np.arange(steps), rounds), start=1):
        rows, row_weights = take(_draw(batch_key, part, n, batch_size))
        state = _descend(state, shifted(rows, offset), row_weights, batch_size)
        if progress and not traced:
            progress(done, rounds)

    if traced:
        model = _labelled(start, x, weights, state[0]).replace(centroids=state[0] + origin)
    else:
        model = fit(key, x, k, init=np.asarray(state[0]) + offset, refine=False, max_steps=0)
    return model.replace(steps=jax.device_put(np.int32(steps)), converged=jax.device_put(np.False_))


@jax.jit
def minibatch_update(
    centroids: Array, masses: Array, batch: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """One step. `masses` is the weight that each centroid has drawn so far."""
    sums, gained = cluster_sums(batch, nearest(batch, centroids)[0], len(centroids), weights)
    masses = masses + gained
    pull = sums - gained[:, None] * centroids
    return centroids + pull / jnp.where(masses > 0, masses, 1)[:, None], masses


@partial(jax.jit, static_argnames="batch_size")
def _descend(state: tuple[Array, Array], rows: Array, weights: Array, batch_size: int) -> Any:
    batches = rows.reshape(-1, batch_size, rows.shape[1]), weights.reshape(-1, batch_size)
    return lax.scan(lambda state, batch: (minibatch_update(*state, *batch), None), state, batches)[
        0
    ]


@partial(jax.jit, static_argnames=("n", "batch_size"))
def _draw(key: Array, steps: Array, n: int, batch_size: int) -> Array:
    def batch(step: Array) -> Array:
        return jax.random.randint(jax.random.fold_in(key, step), (batch_size,), 0, n)

    return jax.vmap(batch)(steps).ravel()


@partial(jax.jit, static_argnames=("n", "count"))
def _one_of_each_run(key: Array, n: int, count: int) -> Array:
    edges = np.arange(count + 1) * n // count
    return jax.random.randint(key, (count,), edges[:-1], edges[1:])


@partial(jax.jit, static_argnames="k")
def _masses(labels: Array, weights: Array, k: int) -> Array:
    return jnp.bincount(labels, weights, length=k)


@jax.jit
def _labelled(start: Model, x: Array, weights: Array, centroids: Array) -> Model:
    labels, errors = nearest(x, centroids)
    inertia = (weights * errors).sum()
    distortion = inertia / weights.sum()
    return start.replace(
        labels=labels,
        inertia=inertia,
        distortion=distortion,
        restart_distortions=distortion[None],
        failed=start.failed | ~jnp.isfinite(inertia),
    )
