"""Distances and moments of many Gaussians, multiplied out into one matrix product.

It takes half the arithmetic. In float32 it suits Gaussians whose means are within some hundred of
their own standard deviations of the origin, as those of the ensemble are.
"""

import jax.numpy as jnp
from jax import Array

from unsup_jax import parallel
from unsup_jax.anomaly.gaussians import Gaussians, Moments
from unsup_jax.anomaly.matrices import matmul
from unsup_jax.anomaly.schedule import polynomial_rows


def of(gaussians: Gaussians) -> Array:
    """The coefficients (k, terms) of |W (z − μ)|², in the products of two entries of (z, 1)."""
    shift = -matmul(gaussians.whitening, gaussians.means[:, :, None])
    affine = jnp.concatenate([gaussians.whitening, shift], axis=2)
    first, second = _pairs(affine.shape[2])
    return matmul(affine.mT, affine)[:, first, second] * jnp.where(first == second, 1, 2)


def distances(coefficients: Array, z: Array) -> Array:
    """(..., k, rows) for columns × rows `z`."""
    z = jnp.concatenate([z, jnp.ones_like(z[:1])])
    first, second = _pairs(len(z))
    flat = matmul(coefficients.reshape(-1, len(first)), z[first] * z[second])
    return flat.reshape(*coefficients.shape[:-1], -1)


def moments(z: Array, labels: Array, weights: Array, centres: Array) -> Moments:
    """`gaussians.moments` where each row belongs to one cluster."""
    (k, d), (first, second) = centres.shape, _pairs(len(z) + 1)

    def of_chunk(weights: Array, rows: Array, labels: Array) -> Array:
        errors = jnp.concatenate([(rows - centres[labels]).T, jnp.ones_like(weights)[None]])
        shares = (labels[:, None] == jnp.arange(k)) * weights[:, None]
        return matmul(errors[first] * errors[second], shares)

    sums = parallel.sum_chunks(of_chunk, polynomial_rows(k * d), weights, z.T, labels).T
    low, high = jnp.minimum(*jnp.indices((d + 1, d + 1))), jnp.maximum(*jnp.indices((d + 1, d + 1)))
    table = sums[:, low * (2 * d + 1 - low) // 2 + high]
    return Moments(table[:, d, d], table[:, d, :d], table[:, :d, :d])


def _pairs(size: int) -> tuple[Array, Array]:
    first, second = zip(*((a, b) for a in range(size) for b in range(a, size)), strict=True)
    return jnp.array(first), jnp.array(second)
