"""Distances from many Gaussians, multiplied out into one matrix product.

It takes half the arithmetic. In float32 it suits Gaussians whose means are within some hundred of
their own standard deviations of the origin, as those of the ensemble are.
"""

import jax.numpy as jnp
from jax import Array

from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.matrices import matmul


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


def mix(coefficients: Array, log_peaks: Array, z: Array) -> Array:
    """log Σ peak × exp(−distance / 2) over the k Gaussians: (..., rows)."""
    joint = log_peaks[..., None] - distances(coefficients, z) / 2
    highest = joint.max(-2)
    return highest + jnp.log(jnp.exp(joint - highest[..., None, :]).sum(-2))


def _pairs(size: int) -> tuple[Array, Array]:
    first, second = zip(*((a, b) for a in range(size) for b in range(a, size)), strict=True)
    return jnp.array(first), jnp.array(second)
