"""One Gaussian by maximum likelihood, in one pass over the rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.data import Data, Fit
from unsup_jax.anomaly.gaussians import Gaussians, Moments
from unsup_jax.anomaly.matrices import matmul
from unsup_jax.anomaly.options import Options
from unsup_jax.core.precision import in_float64
from unsup_jax.parallel.arrays import linalg


def fit(key: Array, data: Data, options: Options) -> Fit:
    """Shrinkage is used only where the covariance is singular, so that no density exists."""
    n, d = data.source.shape
    statistic = _variances if options.method == "diagonal" else _covariances
    moments = data.total(statistic, np.zeros((1, d)) if data.is_plain else jnp.zeros((1, d)))
    gaussian, shrinkage = _estimate(moments, options.shrinkage_for(n, d))
    return Fit.of_one(data, gaussian, shrinkage=shrinkage)


def _variances(z: Array, weights: Array, centres: Array) -> Moments:
    """Moments about 0, the median. As products with the weights, they never transpose a tile."""
    return Moments(weights.sum()[None], matmul(weights[None], z.T), matmul(weights[None], z.T**2))


def _covariances(z: Array, weights: Array, centres: Array) -> Moments:
    return _variances(z, weights, centres).replace(squares=matmul(z * weights, z.T)[None])


@in_float64
def _estimate(moments: Moments, shrinkage: Array) -> tuple[Gaussians, Array | float]:
    means, covariances = gs.mean_and_covariance(moments, jnp.zeros_like(moments.sums))
    # A constant column gets variance 1, which its tiny scale turns into a narrow peak.
    if covariances.ndim == 2:
        variances = jnp.where(covariances <= 0, 1, covariances)
        return Gaussians.from_covariances(moments.counts, means, variances), 0.0
    covariances = gs.add_to_diagonal(covariances, gs.diagonals(covariances) <= 0)
    eigenvalues = linalg("eigvalsh", gs.correlations(covariances))
    singular = eigenvalues.min() < 100 * jnp.finfo(means.dtype).eps * eigenvalues.max()
    shrinkage *= singular
    covariances = gs.add_to_diagonal(covariances, shrinkage * gs.diagonals(covariances))
    return Gaussians.from_covariances(moments.counts, means, covariances), shrinkage
