"""A mixture of Gaussians by expectation-maximisation, started by k-means."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.data import Data, Fit, total
from unsup_jax.anomaly.gaussians import Gaussians, Moments
from unsup_jax.anomaly.matrices import matmul
from unsup_jax.anomaly.options import Options
from unsup_jax.core.keys import fork
from unsup_jax.core.precision import in_default_float, in_float64
from unsup_jax.core.record import Record
from unsup_jax.kmeans.formulas import squared_norm
from unsup_jax.kmeans.screen import Screen
from unsup_jax.kmeans.seeding import plus_plus
from unsup_jax.parallel import Progress, jit_for_threads

SIZES = tuple(range(1, 11))
RESTARTS = 4
SEARCH_ROWS = 4096
SEARCH_STEPS = 50
LLOYD_STEPS = 4
PATIENCE = 3  # sizes in a row that may fail to improve BIC


class Run(Record):
    """EM under way."""

    gaussians: Gaussians
    history: Any  # the mean log-likelihood before each step, then NaN
    steps: Any
    converged: Any


def fit(key: Array, data: Data, options: Options) -> Fit:
    """Runs on a few rows choose the size and the start; the winner runs on all rows."""
    n, d = data.source.shape
    few, sizes = data.sample[:SEARCH_ROWS], options.components or SIZES[:n]
    if sizes[-1] > len(few):
        raise ValueError(f"components is {sizes[-1]}, but the start has only {len(few)} rows")
    restarts, shrinkage = options.restarts or RESTARTS, options.shrinkage_for(n, d)
    steps = SEARCH_STEPS if restarts * len(sizes) > 1 else 0
    search = functools.partial(_search, sizes=sizes, steps=steps)
    start = data.best_run(search, key, restarts, few, shrinkage)

    settings = shrinkage, options.tol, options.max_steps
    if len(data.sample) == n:
        run = data.on_host(_converge(start, data.sample, None, *settings))
    elif data.is_plain:
        run = _converge_on_host(start, data, *settings, data.progress)
    else:
        run = _converge(start, data.source, data.transform, *settings)
    return Fit.of_one(
        data, run.gaussians, shrinkage=shrinkage, history=run.history, converged=run.converged
    )


def expect(z: Array, weights: Array, means: Array, gaussians: Gaussians) -> tuple[Moments, Array]:
    """The E step: each component's share of the moments, and the log-likelihood."""
    log_densities, shares = gs.mix(gs.log_densities(gaussians, z), gaussians.weights[:, None])
    return gs.moments(z, shares * weights, means), (log_densities * weights).sum()


def cluster(z: Array, centroids: Array, k: Any) -> tuple[Moments, Array]:
    """Moments and centroids of rows × columns `z`, after Lloyd steps from the first k centroids."""
    numbers, origin, norms = jnp.arange(len(centroids)), jnp.zeros_like(z[0]), squared_norm(z)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        labels = Screen.of(state[0], origin, numbers < k).bounds(z, norms).labels
        shares = (labels == numbers[:, None]).astype(z.dtype)
        return matmul(shares, z) / jnp.maximum(shares.sum(1, keepdims=True), 1), shares

    start = centroids, jnp.zeros((len(centroids), len(z)))
    centroids, shares = lax.fori_loop(0, LLOYD_STEPS, step, start)
    return gs.moments(z.T, shares, centroids), centroids


def bic(log_likelihood: Array, k: Array, n: int, d: int) -> Array:
    """The Bayesian information criterion of k components on n × d values. Lower is better."""
    return -2 * log_likelihood + (k * (1 + d + d * (d + 1) / 2) - 1) * np.log(n).item()


@functools.partial(jit_for_threads, static_argnames=("sizes", "steps"))
def _search(
    key: Array, run: Array, z: Array, shrinkage: Any, *, sizes: tuple[int, ...], steps: int
) -> tuple[Array, Gaussians]:
    """Try the sizes in turn until BIC stops falling. All share the largest size's shapes."""
    seeds = plus_plus(fork(key, run), z, max(sizes))

    @jax.jit
    def fit_size(k: Array) -> tuple[Array, Gaussians]:
        gaussians = gs.estimate(*cluster(z, seeds, k), shrinkage)
        if not steps:
            return jnp.zeros(()), gaussians
        done = _converge(gaussians, z, None, shrinkage, 1e-3, steps)
        return bic(len(z) * done.history[done.steps - 1], k, *z.shape), done.gaussians

    def try_size(state: tuple) -> tuple:
        index, best_index, best = state
        found = fit_size(jnp.array(sizes)[index])
        better = (index == 0) | (found[0] < best[0])
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)
        return index + 1, jnp.where(better, index, best_index), best

    nothing = jax.tree.map(jnp.zeros_like, fit_size.eval_shape(jnp.array(sizes)[0]))
    return lax.while_loop(
        lambda state: (state[0] < len(sizes)) & (state[0] - state[1] <= PATIENCE),
        try_size,
        (0, 0, nothing),
    )[2]


@functools.partial(jax.jit, static_argnames="max_steps")
def _converge(
    start: Gaussians, x: Array, transform: Any, shrinkage: Any, tol: Any, max_steps: int
) -> Run:
    def step(run: Run) -> Run:
        expected = total(x, transform, expect, run.gaussians.means, run.gaussians)
        return _advance(run, expected, shrinkage, tol)

    return lax.while_loop(
        lambda run: (run.steps < max_steps) & ~run.converged, step, _begin(start, max_steps)
    )


def _converge_on_host(
    start: Gaussians,
    data: Data,
    shrinkage: float,
    tol: float,
    max_steps: int,
    progress: Progress | None,
) -> Run:
    """`_converge` with each E step spread over threads, devices and processes."""
    run = _begin(jax.tree.map(lambda leaf: leaf.astype(np.float64), start), max_steps)
    while run.steps < max_steps and not run.converged:
        gaussians = in_default_float(run.gaussians)
        run = _advance(run, data.total(expect, gaussians.means, gaussians), shrinkage, tol)
        if progress:
            progress(max_steps if run.converged else int(run.steps), max_steps)
    return run


def _begin(gaussians: Gaussians, max_steps: int) -> Run:
    return Run(gaussians, np.full(max_steps, np.nan), np.int32(0), np.False_)


@in_float64
def _advance(run: Run, expected: tuple[Moments, Array], shrinkage: Any, tol: Any) -> Run:
    """The M step."""
    moments, log_likelihood = expected
    mean = log_likelihood / moments.counts.sum()
    return Run(
        gs.estimate(moments, run.gaussians.means, shrinkage),
        run.history.at[run.steps].set(mean),
        run.steps + 1,
        jnp.abs(mean - run.history[run.steps - 1]) < tol,
    )
