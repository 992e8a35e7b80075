"""Small pieces of algebra that the solvers share."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from unsup_jax.core.keys import random_bits
from unsup_jax.parallel import linalg

einsum = partial(jnp.einsum, precision="highest")


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, none negative, and eigenvectors with the same signs on every backend."""
    vectors, values = linalg(partial(lax.linalg.eigh, symmetrize_input=False), matrix)
    leaning = jnp.sin(jnp.arange(1, len(matrix) + 1, dtype=matrix.dtype)) @ vectors
    return jnp.maximum(values, 0), vectors * jnp.where(leaning < 0, -1, 1)


def cholesky(matrix: Array) -> Array:
    return linalg(partial(lax.linalg.cholesky, symmetrize_input=False), matrix)


def solve_lower(triangle: Array, right: Array, transposed: bool = False) -> Array:
    options = {"left_side": True, "lower": True, "transpose_a": transposed}
    return linalg(partial(lax.linalg.triangular_solve, **options), triangle, right)


def solve(matrix: Array, right: Array) -> Array:
    """`matrix⁻¹ @ right` for a positive definite matrix, or a stack of them."""
    root = cholesky(matrix)
    return solve_lower(root, solve_lower(root, right), transposed=True)


def inverse(matrix: Array) -> Array:
    identity = jnp.eye(matrix.shape[-1], dtype=matrix.dtype)
    return solve(matrix, jnp.broadcast_to(identity, matrix.shape))


def orthonormal(vectors: Array) -> Array:
    """Orthonormal columns with the span of `vectors`, and zeros where their rank runs out."""
    gram = vectors.T @ vectors
    scale = jnp.maximum(gram.diagonal(), 1e-9 * gram.max() + 1e-30)[:, None] ** -0.5
    powers, rotation = eigh(scale * gram * scale.T)
    lengths = jnp.sqrt(jnp.where(powers > 1e-6 * powers[-1], powers, jnp.inf))
    return vectors @ (scale * rotation / lengths)


def beside(vectors: Array, *columns: ArrayLike) -> Array:
    """`vectors` with more columns, each given as one number for each vector or one for all."""
    added = [jnp.broadcast_to(column, vectors.shape[:-1])[..., None] for column in columns]
    return jnp.concat([vectors, *(column.astype(vectors.dtype) for column in added)], axis=-1)


def take(array: ArrayLike, indices: Array) -> Array:
    """`array[indices]`, without the checks that indices from `Ratings` do not need."""
    return jnp.asarray(array).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def look_up(table: Array, indices: Array, missing: ArrayLike = jnp.nan, axis: int = 0) -> Array:
    """The rows of `table` at `indices`, and `missing` where JAX would clamp or wrap an index."""
    known = (indices >= 0) & (indices < table.shape[axis])
    known = known.reshape(known.shape + (1,) * (table.ndim - axis - 1))
    return jnp.where(known, jnp.take(table, indices, axis, mode="clip"), missing)


def sum_by(indices: Array, values: Array, length: int) -> Array:
    """For each index below `length`, the sum of its values."""
    return jax.ops.segment_sum(values, indices, length, mode="promise_in_bounds")


def add_at(total: Array, indices: Array, values: Array) -> Array:
    """`total.at[indices].add(values)`, for indices that need no checks."""
    return total.at[indices].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Strictly between 0 and 1."""
    return ((random_bits(key, shape) >> 9).astype(float) + 0.5) / 2**23


def nearly_normal(key: Array, shape: tuple[int, ...]) -> Array:
    """The standardised sum of four random bytes, for noise of which a solution mixes many."""
    bits = random_bits(key, shape)
    pairs = (bits & 0xFF00FF) + (bits >> 8 & 0xFF00FF)
    return (((pairs & 0xFFFF) + (pairs >> 16)).astype(float) - 510) / (2**16 / 3) ** 0.5
