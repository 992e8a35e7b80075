"""A stack of Gaussians: their log-densities, and their estimation from additive statistics.

Here `z` is columns × rows, so that sums over columns or components run along whole vectors.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax.anomaly.matrices import inverse_cholesky, matmul
from unsup_jax.core import checks
from unsup_jax.core.record import Record
from unsup_jax.parallel.arrays import linalg

LOG_2PI = math.log(2 * math.pi)
POOLED_ROWS = 5  # each component also counts this many rows of the pooled covariance


class Gaussians(Record, saved_as="anomaly.Gaussians"):
    """k Gaussians over d columns. One that stands for no rows is unused."""

    counts: Array  # (k,): the rows that each stands for
    means: Array  # (k, d)
    whitening: Array  # (k, d, d): W with WᵀW = Σ⁻¹; for a diagonal Σ, its diagonal (k, d)
    log_dets: Array  # (k,): log det Σ

    @classmethod
    def from_covariances(cls, counts: Array, means: Array, covariances: Array) -> Self:
        """`covariances` is (k, d, d), or the variances (k, d)."""
        if covariances.ndim == means.ndim:
            return cls(counts, means, lax.rsqrt(covariances), jnp.log(covariances).sum(-1))
        whitening = inverse_cholesky(covariances)
        return cls(counts, means, whitening, -2 * jnp.log(diagonals(whitening)).sum(-1))

    @property
    def is_diagonal(self) -> bool:
        return self.whitening.ndim == self.means.ndim

    @property
    def weights(self) -> Array:
        return self.counts / self.counts.sum(-1, keepdims=True)


class Moments(Record):
    """Weighted sums of 1, e and eeᵀ, where e = z − centre. Those of two blocks of rows add up."""

    counts: Array  # (k,)
    sums: Array  # (k, d)
    squares: Array  # (k, d, d), or their diagonals (k, d)


def gaussian_log_density(x: Any, mean: Any, covariance: Any) -> Any:
    """log N(x; mean, covariance) of one row or of each of many.

    `covariance` is a positive definite matrix, or the vector of variances of a diagonal one.
    """
    x, mean = checks.as_numbers(x, "x"), checks.as_numbers(mean, "mean")
    covariance = checks.as_numbers(covariance, "covariance")
    d = mean.size
    if mean.ndim != 1 or x.shape[-1:] != (d,) or covariance.shape not in ((d,), (d, d)):
        raise ValueError(
            "x, mean and covariance must have shapes (rows, d), (d,) and (d, d) or (d,), "
            f"but have {x.shape}, {mean.shape} and {covariance.shape}"
        )
    checks.require_finite(mean, "mean")
    traced = checks.is_traced(x, mean, covariance)
    xp: Any = jnp if traced else np  # NumPy keeps float64, and compiles nothing for new shapes
    errors, covariance = xp.subtract(x, xp.asarray(mean, float)), xp.asarray(covariance, float)
    if not traced and not _is_definite(covariance):
        raise ValueError("covariance must be positive definite")
    if covariance.ndim == 1:
        pivots = xp.sqrt(covariance)
        whitened = errors / pivots
    else:
        factor = xp.linalg.cholesky(covariance)
        pivots, whitening = factor.diagonal(), xp.linalg.inv(factor).T
        whitened = matmul(errors, whitening) if traced else errors @ whitening
    return -0.5 * (xp.square(whitened).sum(-1) + d * LOG_2PI) - xp.log(pivots).sum()


def _is_definite(covariance: np.ndarray) -> bool:
    try:
        pivots = covariance if covariance.ndim == 1 else np.linalg.cholesky(covariance).diagonal()
    except np.linalg.LinAlgError:
        return False
    return bool(((pivots > 0) & (pivots < np.inf)).all())


def whiten(gaussians: Gaussians, z: Array) -> Array:
    """W (z − μ) for each Gaussian: (k, d, rows)."""
    errors = z - gaussians.means[:, :, None]
    if gaussians.is_diagonal:
        return gaussians.whitening[:, :, None] * errors
    return matmul(gaussians.whitening, errors)


def distances(gaussians: Gaussians, z: Array) -> Array:
    """The squared Mahalanobis distances (z − μ)ᵀ Σ⁻¹ (z − μ): (k, rows)."""
    if gaussians.is_diagonal:
        squares = jnp.square(z.T - gaussians.means[:, None])
        return jax.vmap(matmul)(squares, jnp.square(gaussians.whitening))
    return jnp.square(whiten(gaussians, z)).sum(1)


def log_densities(gaussians: Gaussians, z: Array) -> Array:
    """log N(z; μ, Σ) under each Gaussian: (k, rows)."""
    return -0.5 * (distances(gaussians, z) + gaussians.log_dets[:, None] + len(z) * LOG_2PI)


def mix(log_densities: Array, weights: Array) -> tuple[Array, Array]:
    """A mixture's log-density (rows,), and each component's responsibility for each row."""
    joint = log_densities + jnp.log(weights)
    if len(joint) == 1:
        return joint[0], jnp.ones_like(joint)
    peak = lax.stop_gradient(joint.max(0))
    odds = jnp.exp(joint - peak)
    return peak + jnp.log(odds.sum(0)), odds / odds.sum(0)


def moments(z: Array, shares: Array, centres: Array) -> Moments:
    """Sum over rows, each counting `shares` (k, rows). Centres near the means keep it accurate."""
    errors = z - centres[:, :, None]
    weighted = errors * shares[:, None]
    return Moments(shares.sum(1), weighted.sum(2), matmul(weighted, errors.mT))


def mean_and_covariance(moments: Moments, centres: Array) -> tuple[Array, Array]:
    """The maximum likelihood estimates for each component."""
    counts = jnp.maximum(moments.counts, 1e-6)[:, None]
    shift = moments.sums / counts
    if moments.squares.ndim == 2:
        return centres + shift, moments.squares / counts - shift**2
    return centres + shift, moments.squares / counts[:, None] - shift[:, None] * shift[:, :, None]


def estimate(moments: Moments, centres: Array, shrinkage: Any, floor: float = 1e-6) -> Gaussians:
    """Gaussians with shrunk covariances, which are sound even for a component of one row.

    Each is blended with the pooled one. Then its diagonal rises by the share `shrinkage`, and by
    `floor`.
    """
    means, covariances = mean_and_covariance(moments, centres)
    counts = moments.counts[:, None, None]
    pooled = (counts * covariances).sum(0) / counts.sum()
    covariances = (counts * covariances + POOLED_ROWS * pooled) / (counts + POOLED_ROWS)
    covariances = add_to_diagonal(covariances, shrinkage * diagonals(covariances) + floor)
    return Gaussians.from_covariances(moments.counts, means, covariances)


def covariances(gaussians: Gaussians) -> Array:
    """Σ of each Gaussian, as a matrix."""
    if gaussians.is_diagonal:
        return jax.vmap(jnp.diag)(gaussians.whitening**-2)
    factors = linalg("inv", gaussians.whitening)
    return matmul(factors, factors.mT)


def correlations(covariances: Array) -> Array:
    deviations = jnp.sqrt(diagonals(covariances))
    return covariances / deviations[..., :, None] / deviations[..., None, :]


def diagonals(matrices: Array) -> Array:
    return (matrices * jnp.eye(matrices.shape[-1], dtype=matrices.dtype)).sum(-1)


def add_to_diagonal(matrices: Array, values: Array) -> Array:
    return matrices + values[..., None] * jnp.eye(matrices.shape[-1], dtype=matrices.dtype)
