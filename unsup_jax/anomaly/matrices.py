"""Linear algebra on stacks of covariances."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel

SMALL_MATRIX = 64

matmul = functools.partial(jnp.matmul, precision="highest")


def map_matrices(function: Callable[[Array], Any], matrices: Array) -> Any:
    """A LAPACK `function` of each matrix in a stack. A CPU takes one at a time, even under vmap.

    jaxlib hands a batch to XLA's thread pool and waits, so two batches at once can deadlock.
    """
    if parallel.on_cpu():
        of_one = function  # wrapped below, or sequential_vmap would trace its default arguments
        function = jax.custom_batching.sequential_vmap(lambda matrix: of_one(matrix))
    for _ in matrices.shape[:-2]:
        function = jax.vmap(function)
    return function(matrices)


def inverse_cholesky(matrices: Array) -> Array:
    """For each Σ in a stack, the lower triangular W with WΣWᵀ = I; NaN unless Σ is definite."""
    d = matrices.shape[-1]
    identity, (down, across) = jnp.eye(d, dtype=matrices.dtype), np.ogrid[:d, :d]

    def by_lapack(matrix: Array) -> Array:
        factor = jnp.linalg.cholesky(matrix)
        return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)

    if d > SMALL_MATRIX or not parallel.on_cpu():
        return map_matrices(by_lapack, matrices)

    # On small matrices LAPACK mostly waits for its threads. This is the elimination that turns
    # [Σ I] into [Lᵀ W], in place: column j of W takes over from column j of Σ.
    def eliminate(j: Array, work: Array) -> Array:
        scale = lax.rsqrt(work[:, j, j])[:, None, None]
        row = jnp.where(across == j, 1, work[:, j, None]) * scale
        below = work[:, :, j, None] * scale
        reduced = jnp.where(across == j, 0, work) - below * row
        return jnp.where(down > j, reduced, jnp.where(down == j, row, work))

    return jnp.tril(lax.fori_loop(0, d, eliminate, matrices))
