"""One Gaussian by maximum likelihood."""

import jax.numpy as jnp
from jax import Array

from unsup_jax.anomaly.gaussians import Clusters, Gaussians, Moments
from unsup_jax.anomaly.matrices import (
    Scalar,
    add_to_diagonal,
    by_lapack,
    correlations,
    diagonals,
    matmul,
)
from unsup_jax.parallel import linalg


def column_moments(z: Array, weights: Array, like: Gaussians, gaps: int) -> Moments:
    """Of each column's own values, about 0. As products, they never transpose a tile."""
    if not gaps:
        return Moments(
            weights.sum()[None], matmul(weights[None], z.T), matmul(weights[None], z.T**2)
        )
    counts = matmul(weights[None], ~jnp.isnan(z).T)
    return column_moments(jnp.nan_to_num(z), weights, like, 0).replace(counts=counts)


def full_moments(z: Array, weights: Array, like: Gaussians, gaps: int) -> Moments:
    """Of complete rows, about 0."""
    return column_moments(z, weights, like, 0).replace(squares=matmul(z * weights, z.T)[None])


def from_moments(moments: Moments, n: Scalar) -> Clusters:
    """The estimates from either kind of moments of `n` rows."""
    if moments.counts.ndim == 2:  # each column has its own count
        per_value = n / jnp.maximum(moments.counts, 1)
        moments = Moments(
            jnp.full(1, n, float), moments.sums * per_value, moments.squares * per_value
        )
    return Clusters.of(moments, jnp.zeros_like(moments.sums))


def estimate(clusters: Clusters, shrinkage: Scalar) -> tuple[Gaussians, Scalar]:
    """The Gaussian, and the shrinkage that it needed: none, unless the covariance is singular."""
    counts, means, covariances = clusters.counts, clusters.means, clusters.covariances
    # A constant column gets variance 1, which its tiny scale turns into a narrow peak.
    if covariances.ndim == 2:
        variances = jnp.where(covariances <= 0, 1, covariances)
        return Gaussians.from_covariances(counts, means, variances), jnp.zeros(())
    covariances = add_to_diagonal(covariances, diagonals(covariances) <= 0)
    eigenvalues = linalg(jnp.linalg.eigvalsh, correlations(covariances))
    shrinkage *= eigenvalues.min() < 100 * jnp.finfo(covariances.dtype).eps * eigenvalues.max()
    covariances = add_to_diagonal(covariances, shrinkage * diagonals(covariances))
    return Gaussians.from_factors(counts, means, by_lapack(covariances)), shrinkage
