"""The reweighted minimum covariance determinant: the Gaussian of the most compact rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import chdtr, chdtri

from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.data import Data, Fit
from unsup_jax.anomaly.gaussians import Gaussians, Moments
from unsup_jax.anomaly.options import Options
from unsup_jax.core.keys import fork, random_bits
from unsup_jax.core.precision import in_float64
from unsup_jax.parallel import jit_for_threads

RESTARTS = 8
SEARCH_ROWS = 1024
SEARCH_STEPS = 6
KEPT = 0.95  # the share of Gaussian rows that reweighting keeps; more lets near anomalies back in
CUTOFF_STEPS = 4


def fit(key: Array, data: Data, options: Options) -> Fit:
    """Search on a few rows, polish the best start on the sample, and reweight on all rows."""
    n, d = data.source.shape
    trim, shrinkage = options.trim, options.shrinkage_for(n, d)
    few = data.sample[: max(SEARCH_ROWS, 10 * d)]
    start = data.best_run(_search, key, options.restarts or RESTARTS, few, trim, shrinkage)
    raw, cutoff, kept, converged = data.on_host(
        _polish(start, data.sample, trim, shrinkage, options.max_steps)
    )
    gaussian = _reweighted(data.total(_within, raw.means, raw, cutoff), raw.means, trim, shrinkage)
    return Fit.of_one(data, gaussian, kept, shrinkage=shrinkage, converged=converged)


def concentrate(gaussian: Gaussians, z: Array, trim: Any, shrinkage: Any) -> Gaussians:
    """Refit on all but the share `trim` of rows that lie farthest. The determinant cannot rise."""
    distances = gs.distances(gaussian, z)
    kept = distances <= _quantile(distances[0], 1 - trim)
    moments = gs.moments(z, kept.astype(z.dtype), gaussian.means)
    return gs.estimate(moments, gaussian.means, shrinkage)


@jit_for_threads
def _search(key: Array, run: Array, z: Array, trim: Any, shrinkage: Any) -> tuple[Array, Gaussians]:
    """Concentrate from a ball round the median, or in later runs round a random row."""
    row = random_bits(fork(key, run), ()) % len(z)
    centre = jnp.where(run == 0, 0, z[row])[None]
    ball = Gaussians(jnp.ones(1), centre, jnp.eye(z.shape[1])[None], jnp.zeros(1))
    gaussian = lax.fori_loop(
        0, SEARCH_STEPS, lambda _, gaussian: concentrate(gaussian, z.T, trim, shrinkage), ball
    )
    return gaussian.log_dets[0], gaussian


@jax.jit
def _polish(
    start: Gaussians, z: Array, trim: Any, shrinkage: Any, max_steps: int
) -> tuple[Gaussians, Array, Array, Array]:
    """Concentrate until the determinant settles, then find the distance that reweighting keeps."""

    def step(state: tuple[Gaussians, Array, Array]) -> tuple[Gaussians, Array, Array]:
        before, steps, _ = state
        after = concentrate(before, z.T, trim, shrinkage)
        return after, steps + 1, (steps > 0) & (before.log_dets[0] - after.log_dets[0] < 1e-3)

    gaussian, _, converged = lax.while_loop(
        lambda state: (state[1] < max_steps) & ~state[2],
        step,
        (start, jnp.array(0), jnp.array(False)),
    )
    distances = gs.distances(gaussian, z.T)[0]
    cutoff = jnp.maximum(_cutoff(distances, z.shape[1]), _quantile(distances, 1 - trim))
    return gaussian, cutoff, distances <= cutoff, converged


def _cutoff(distances: Array, d: int) -> Array:
    """The distance within which the share `KEPT` of the ordinary rows lie.

    Trimming shrinks a covariance, and the ordinary rows' median distance tells by how much.
    Each cutoff in turn tells how many rows are ordinary.
    """
    per_median = float(chdtri(d, 1 - KEPT) / chdtri(d, 0.5))

    def refine(_: Array, cutoff: Array) -> Array:
        ordinary = jnp.minimum((distances <= cutoff).mean() / KEPT, 1)
        return per_median * _quantile(distances, ordinary / 2)

    return lax.fori_loop(0, CUTOFF_STEPS, refine, distances.max())


def _within(z: Array, weights: Array, centres: Array, raw: Gaussians, cutoff: Array) -> Moments:
    return gs.moments(z, weights * (gs.distances(raw, z) <= cutoff), centres)


@in_float64
def _reweighted(moments: Moments, centres: Array, trim: Any, shrinkage: Any) -> Gaussians:
    """The estimate, widened by what cutting off the tail takes from a Gaussian's variance."""
    d, tails = centres.shape[1], np.linspace(0, 1 - KEPT, 101)
    widening = jnp.interp(trim, tails, (1 - tails) / chdtr(d + 2, chdtri(d, tails)))
    gaussian = gs.estimate(moments, centres, shrinkage)
    return gaussian.replace(
        whitening=gaussian.whitening / jnp.sqrt(widening),
        log_dets=gaussian.log_dets + d * jnp.log(widening),
    )


def _quantile(values: Array, share: Any) -> Array:
    """Of values that are not negative. Bisecting their bits is much faster than XLA's sort."""
    bits = lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)

    def try_bit(place: Array, low: Array) -> Array:
        higher = low | (jnp.int32(1 << 30) >> place).astype(jnp.int32)
        return jnp.where((bits < higher).sum() < share * len(values), higher, low)

    found = lax.fori_loop(0, 31, try_bit, jnp.int32(0))
    return jnp.where(bits <= found, values, 0).max()
