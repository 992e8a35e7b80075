"""Linear algebra on stacks of covariances."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.parallel import linalg

Scalar = float | Array
"""A number that may be traced."""

matmul = functools.partial(jnp.matmul, precision="highest")
einsum = functools.partial(jnp.einsum, precision="highest")


def diagonals(matrices: Array) -> Array:
    return (matrices * jnp.eye(matrices.shape[-1], dtype=matrices.dtype)).sum(-1)


def add_to_diagonal(matrices: Array, values: Array) -> Array:
    return matrices + values[..., None] * jnp.eye(matrices.shape[-1], dtype=matrices.dtype)


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def correlations(covariances: Array) -> Array:
    return covariances * outer(lax.rsqrt(diagonals(covariances)))


def by_lapack(matrices: Array) -> Array:
    """The inverses of the Cholesky factors."""

    def inverse_factor(matrix: Array) -> Array:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)

    return linalg(inverse_factor, matrices)


def by_elimination(matrices: Array) -> Array:
    """`by_lapack` by turning [Σ I] into [Lᵀ W] in place: column j of W replaces that of Σ."""
    across = jnp.arange(matrices.shape[-1])
    down = across[:, None]

    def eliminate(j: Array, work: Array) -> Array:
        scale = lax.rsqrt(work[:, j, j])[:, None, None]
        row = jnp.where(across == j, 1, work[:, j, None]) * scale
        below = work[:, :, j, None] * scale
        reduced = jnp.where(across == j, 0, work) - below * row
        return jnp.where(down > j, reduced, jnp.where(down == j, row, work))

    return jnp.tril(lax.fori_loop(0, len(across), eliminate, matrices))
