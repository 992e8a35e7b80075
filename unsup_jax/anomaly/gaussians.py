"""A stack of Gaussians: their log-densities, and their estimation from additive statistics.

Here `z` is columns × rows, so that sums over columns or components run along whole vectors.
"""

import math
from typing import Self

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.anomaly.matrices import Scalar, add_to_diagonal, diagonals, matmul, outer
from unsup_jax.anomaly.schedule import inverse_cholesky
from unsup_jax.core.record import Record
from unsup_jax.parallel import linalg

LOG_2PI = math.log(2 * math.pi)
POOLED_ROWS = 5  # each component also counts this many rows of the pooled covariance
STEP_DEVIATIONS = 5  # the most that one step of a discrete column can be worth


class Gaussians(Record, saved_as="anomaly.Gaussians"):
    """k Gaussians over d columns. One that stands for no rows is unused."""

    counts: Array  # (k,): the rows that each stands for
    means: Array  # (k, d)
    whitening: Array  # (k, d, d): W with WᵀW = Σ⁻¹; for a diagonal Σ, its diagonal (k, d)
    log_dets: Array  # (k,): log det Σ

    @classmethod
    def from_covariances(cls, counts: Array, means: Array, covariances: Array) -> Self:
        """A mixture from its parameters.

        Args:
            counts: (k,), the weights, on any scale.
            means: (k, d).
            covariances: (k, d, d), or the variances (k, d).

        Returns:
            The Gaussians. One whose covariance is not positive definite holds NaN.
        """
        chex.assert_equal_shape_prefix([counts, means, covariances], 1)
        if covariances.ndim == means.ndim:
            return cls(counts, means, lax.rsqrt(covariances), jnp.log(covariances).sum(-1))
        return cls.from_factors(counts, means, inverse_cholesky(jnp.asarray(covariances)))

    @classmethod
    def from_factors(cls, counts: Array, means: Array, whitening: Array) -> Self:
        """From the inverses (k, d, d) of the covariances' Cholesky factors."""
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


class Clusters(Record, saved_as="anomaly.gaussians.Clusters"):
    """Maximum likelihood estimates, before any shrinkage."""

    counts: Array  # (k,)
    means: Array  # (k, d)
    covariances: Array  # (k, d, d), or the variances (k, d)

    @classmethod
    def of(cls, moments: Moments, centres: Array) -> Self:
        counts = jnp.maximum(moments.counts, 1e-6)[:, None]
        shift = moments.sums / counts
        if moments.squares.ndim == 2:
            return cls(moments.counts, centres + shift, moments.squares / counts - shift**2)
        return cls(
            moments.counts, centres + shift, moments.squares / counts[:, None] - outer(shift)
        )

    def plus(self, moments: Moments) -> Self:
        """These clusters with more rows, whose `moments` are about `self.means`."""
        squares = moments.squares + (self.counts * self.covariances.T).T
        return self.of(Moments(self.counts + moments.counts, moments.sums, squares), self.means)

    def mapped(self, scale: Array, shift: Array) -> "Clusters":
        """The clusters of `scale * z + shift`."""
        return Clusters(self.counts, self.means * scale + shift, self.covariances * outer(scale))

    def merged(self, groups: Array) -> "Clusters":
        """A cluster for each row of `groups` (m, k), which marks those that it is made of."""
        counts = groups * self.counts
        shares = counts / jnp.maximum(counts.sum(1, keepdims=True), 1e-30)
        means = matmul(shares, self.means)
        apart = self.means - means[:, None]
        between = matmul(apart.mT * shares[:, None], apart)
        within = matmul(shares, lax.collapse(self.covariances, 1)).reshape(between.shape)
        return Clusters(counts.sum(1), means, within + between)


def whiten(gaussians: Gaussians, errors: Array) -> Array:
    """W e for each Gaussian's own errors: (k, d, rows)."""
    if gaussians.is_diagonal:
        return gaussians.whitening[:, :, None] * errors
    return matmul(gaussians.whitening, errors)


def distances(gaussians: Gaussians, z: Array) -> Array:
    """The squared Mahalanobis distances (z − μ)ᵀ Σ⁻¹ (z − μ): (k, rows)."""
    chex.assert_shape(z, (gaussians.means.shape[1], None))
    if gaussians.is_diagonal:
        squares = jnp.square(z.T - gaussians.means[:, None])
        return jax.vmap(matmul)(squares, jnp.square(gaussians.whitening))
    return jnp.square(whiten(gaussians, z - gaussians.means[:, :, None])).sum(1)


def log_densities(gaussians: Gaussians, z: Array) -> Array:
    """log N(z; μ, Σ) under each Gaussian: (k, rows)."""
    return -0.5 * (distances(gaussians, z) + gaussians.log_dets[:, None] + len(z) * LOG_2PI)


def mix(log_densities: Array, log_weights: Array) -> tuple[Array, Array]:
    """A mixture's log-density (rows,), and each component's responsibility for each row."""
    chex.assert_rank([log_densities, log_weights], 2)
    joint = log_densities + log_weights
    if len(joint) == 1:
        return joint[0], jnp.ones_like(joint)
    peak = lax.stop_gradient(joint.max(0))
    odds = jnp.exp(joint - peak)
    return peak + jnp.log(odds.sum(0)), odds / odds.sum(0)


def supported_log_density(
    log_densities: Array, weights: Array, support: Scalar
) -> tuple[Array, Array]:
    """The mean log-density of a row under its likeliest components, and each one's share in it.

    Components count by weight until `support` is used up, so a lighter cluster, such as a clump of
    anomalies in the training rows, cannot make its members likely alone.
    """
    ahead = jnp.where(log_densities[:, None] > log_densities, weights[:, None], 0).sum(0)
    shares = jnp.clip(support - ahead, 0, weights)
    return (shares * log_densities).sum(0) / shares.sum(0), shares / shares.sum(0)


def moments(z: Array, shares: Array, centres: Array, diagonal: bool = False) -> Moments:
    """Sum over rows, each counting `shares` (k, rows). Centres near the means keep it accurate."""
    chex.assert_shape(shares, (len(centres), z.shape[-1]))
    errors = z - centres[:, :, None]
    weighted = errors * shares[:, None]
    squares = (weighted * errors).sum(2) if diagonal else matmul(weighted, errors.mT)
    return Moments(shares.sum(1), weighted.sum(2), squares)


def shrunk(clusters: Clusters, shrinkage: Scalar, steps: Array, floor: Scalar = 1e-6) -> Array:
    """Covariances that are sound even for a component of one row.

    Each is blended with the pooled one, to which a wildly wide cluster adds little. Then its
    diagonal rises by the share `shrinkage` and by `floor`, and to a width that suits the `steps`
    between a discrete column's values.
    """
    counts, covariances = clusters.counts, clusters.covariances
    sizes = diagonals(covariances).sum(1)
    usual = 100 * weighted_median(sizes, counts) + 1
    shares = counts / counts.sum() * usual / jnp.maximum(sizes, usual)
    pooled, counts = (shares[:, None, None] * covariances).sum(0), counts[:, None, None]
    covariances = (counts * covariances + POOLED_ROWS * pooled) / (counts + POOLED_ROWS)
    variances = diagonals(covariances)
    rise = jnp.maximum(shrinkage * variances + floor, (steps / STEP_DEVIATIONS) ** 2 - variances)
    return add_to_diagonal(covariances, rise)


def estimate(clusters: Clusters, shrinkage: Scalar, steps: Array) -> Gaussians:
    """The M step: Gaussians with `shrunk` covariances."""
    covariances = shrunk(clusters, shrinkage, steps)
    return Gaussians.from_covariances(clusters.counts, clusters.means, covariances)


def weighted_median(values: Array, weights: Array) -> Array:
    """Of a few values."""
    below = jnp.where(values[:, None] <= values, weights[:, None], 0).sum(0)
    return jnp.where(2 * below >= weights.sum(), values, jnp.inf).min()


def covariances(gaussians: Gaussians) -> Array:
    """Σ of each Gaussian, as a matrix."""
    if gaussians.is_diagonal:
        return jax.vmap(jnp.diag)(gaussians.whitening**-2)
    factors = linalg(jnp.linalg.inv, gaussians.whitening)
    return matmul(factors, factors.mT)


def draw(key: Array, gaussians: Gaussians, count: int) -> Array:
    """Rows from the mixture: (count, d)."""
    choice, noise = jax.random.split(key)
    labels = jax.random.categorical(choice, jnp.log(gaussians.weights), shape=(count,))
    whitened = jax.random.normal(noise, (count, gaussians.means.shape[1]), gaussians.means.dtype)
    if gaussians.is_diagonal:
        return gaussians.means[labels] + whitened / gaussians.whitening[labels]
    factors = linalg(jnp.linalg.inv, gaussians.whitening)

    def fill(j: Array, rows: Array) -> Array:
        own = gaussians.means[j] + matmul(whitened, factors[j].T)
        return jnp.where((labels == j)[:, None], own, rows)

    return lax.fori_loop(0, len(factors), fill, whitened)
