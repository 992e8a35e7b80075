"""Linear algebra on stacks of covariances."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.parallel.arrays import linalg

SMALL_MATRIX = 64

matmul = functools.partial(jnp.matmul, precision="highest")


def inverse_cholesky(matrices: Array) -> Array:
    """For each Σ in a stack, the lower triangular W with WΣWᵀ = I; NaN unless Σ is definite."""
    d = matrices.shape[-1]
    if d > SMALL_MATRIX or not parallel.on_cpu():
        return jnp.tril(linalg("inv", linalg("cholesky", matrices)))

    down, across = np.ogrid[:d, :d]

    # On small matrices LAPACK mostly waits for its threads. This is the elimination that turns
    # [Σ I] into [Lᵀ W], in place: column j of W takes over from column j of Σ.
    def eliminate(j: Array, work: Array) -> Array:
        scale = lax.rsqrt(work[:, j, j])[:, None, None]
        row = jnp.where(across == j, 1, work[:, j, None]) * scale
        below = work[:, :, j, None] * scale
        reduced = jnp.where(across == j, 0, work) - below * row
        return jnp.where(down > j, reduced, jnp.where(down == j, row, work))

    return jnp.tril(lax.fori_loop(0, d, eliminate, matrices))
