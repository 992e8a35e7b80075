"""The row solver that ALS and Gibbs sampling share.

With the items' vectors x fixed, each user's vector w solves a small ridge regression:

    minimise  Σ (½ a s² − b s) + ½ (w − centre)ᵀ precision (w − centre),  where s = w · x + offset

and the sum runs over that user's ratings. Items are solved likewise, with the sides swapped. Noise
added to the centre and to each b turns the minimiser into a draw from the posterior.

A Cholesky factorisation for each row is slow on a CPU. Conjugate gradients need only products with
a tile of gathered vectors that stays in cache, and only a few: they start from the last solution,
in a basis where the prior and an average row's system are both diagonal.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp

from unsup_jax.collaborative.algebra import eigh
from unsup_jax.collaborative.factors import einsum
from unsup_jax.collaborative.feedback import Feedback, Observations, loss, parabola
from unsup_jax.collaborative.noise import Noise
from unsup_jax.core.record import Record, static
from unsup_jax.parallel.arrays import namespace


class Tile(Record):
    """The ratings of some rows, as `tiling` lays them out."""

    number: Any  # picks the tile's random numbers, wherever it runs
    rows: Any  # (rows,)
    owners: Any  # (segments,)
    columns: Any  # (segments, width)
    observed: Observations  # (segments, width)

    def sum_rows(self, segments: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(segments, self.owners, len(self.rows), mode="promise_in_bounds")

    def combine(self, vectors: jax.Array, weights: jax.Array) -> jax.Array:
        """For each row, the weighted sum of its ratings' vectors."""
        return self.sum_rows(einsum("sw,swk->sk", weights, vectors))


class Basis(Record):
    """Coordinates in which the prior's precision is the identity and the mean x xᵀ is diagonal."""

    table: Any  # (columns, size): the x of each column
    spectrum: Any  # (size,): that diagonal
    into: Any  # (size, size): applied to a row's vector
    out_of: Any  # (size, size)
    rotation: Any  # (size, size): the part of `into` that follows whitening


class Regressions(Record):
    """One regression for each row. Fields left at None drop out of the compiled program."""

    basis: Basis
    starts: Any  # (rows, size)
    iterations: Any
    feedback: Feedback = static()
    offsets: Any = None  # (columns,)
    centres: Any = None  # (rows, size)
    row_trust: Any = None  # (rows,): multiplies the weights
    column_trust: Any = None  # (columns,): likewise
    noise: Noise | None = None  # with it, the solutions are draws


def diagonalise(table: Any, popularity: Any, precision: Any) -> Basis:
    """The basis for a prior `precision` and vectors `table` that occur as often as `popularity`."""
    xp = namespace(table)
    weighted = table * xp.sqrt(popularity / popularity.sum())[:, None]
    gram = weighted.T @ weighted  # BLAS halves the work when both sides are one array
    root = xp.linalg.cholesky(precision)
    whiten = xp.linalg.inv(root)
    spectrum, rotation = eigh(whiten @ gram @ whiten.T)
    out_of = rotation.T @ whiten
    return Basis(table @ out_of.T, spectrum, root @ rotation, out_of, rotation)


def solve_tile(tile: Tile, problem: Regressions) -> tuple[jax.Array, jax.Array]:
    """The vectors of a tile's rows, and for each row its loss without trust, Σ (b − a s), Σ a."""
    basis = problem.basis
    x = _gather(basis.table, tile.columns)

    # Vectors are held as (size, rows), so that arithmetic on them vectorises across rows.
    def score(vectors: jax.Array) -> jax.Array:
        return einsum("swk,sk->sw", x, take(vectors.T, tile.owners))

    w = _times(take(problem.starts, tile.rows), basis.into).T
    scores = score(w) + (0 if problem.offsets is None else take(problem.offsets, tile.columns))
    a, exact, b, centres = _terms(tile, problem, scores)
    preconditioner = 1 / (1 + basis.spectrum[:, None] * tile.sum_rows(a).sum(1))

    def descend(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        w, scores, direction, last_slope = state
        downhill = tile.combine(x, b - a * scores).T + centres - w
        slope = jnp.sum(preconditioner * downhill**2, 0)
        direction = preconditioner * downhill + _ratio(slope, last_slope) * direction
        change = score(direction)
        curvature = tile.sum_rows(a * change**2).sum(1) + jnp.sum(direction**2, 0)
        length = _ratio(jnp.sum(downhill * direction, 0), curvature)
        scores += take(length, tile.owners)[:, None] * change
        return w + length * direction, scores, direction, slope

    start = (w, scores, jnp.zeros_like(w), jnp.zeros_like(w[0]))
    w, scores, _, _ = jax.lax.fori_loop(0, problem.iterations, descend, start)
    terms = [loss(problem.feedback, tile.observed, scores), exact - a * scores, a]
    return _times(w.T, basis.out_of), tile.sum_rows(jnp.stack(terms, 1).sum(2))


def take(array: Any, indices: Any) -> jax.Array:
    """`array[indices]`, without the checks that indices from `tiling` do not need."""
    return jnp.asarray(array).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _terms(tile: Tile, problem: Regressions, scores: jax.Array) -> tuple[Any, ...]:
    """The a and b of each rating, then its b and the centre of each row, with noise if this is a draw."""
    weights = tile.observed.weights
    if problem.row_trust is not None:
        weights *= take(problem.row_trust, take(tile.rows, tile.owners))[:, None]
    if problem.column_trust is not None:
        weights *= take(problem.column_trust, tile.columns)
    observed = tile.observed.replace(weights=weights)
    centres: Any = 0
    if problem.centres is not None:
        centres = _times(take(problem.centres, tile.rows), problem.basis.into).T
    if problem.noise is None:
        a, b = parabola(problem.feedback, observed, scores)
        return a, b, b, centres
    a, b = parabola(problem.feedback, observed, scores, problem.noise.key(2 * tile.number))
    normal = jax.random.normal(problem.noise.key(2 * tile.number + 1), (b.size + centres.size,))
    normal = jax.lax.optimization_barrier(normal)  # or XLA computes it again for each use
    # Rotated, so that the draw does not depend on which eigenvectors the basis happens to have.
    return (
        a,
        b,
        b + jnp.sqrt(a) * normal[: b.size].reshape(b.shape),
        centres + _times(normal[b.size :].reshape(centres.shape[::-1]), problem.basis.rotation).T,
    )


def _gather(table: jax.Array, columns: jax.Array) -> jax.Array:
    """`table[columns]`. XLA's CPU backend copies rows of middling length faster in blocks of 16."""
    size = table.shape[1]
    edges = [*range(0, size - 4, 16), size] if 20 < size < 100 else [0, size]
    return jnp.concat([take(table[:, low:high], columns) for low, high in pairwise(edges)], axis=2)


def _times(vectors: jax.Array, matrix: jax.Array) -> jax.Array:
    # The barriers keep transposes out of the product, which is three times slower with them.
    product = einsum("rk,kj->rj", jax.lax.optimization_barrier(vectors), matrix)
    return jax.lax.optimization_barrier(product)


def _ratio(above: jax.Array, below: jax.Array) -> jax.Array:
    """above / below, and 0 for a row that has nothing left to solve."""
    return jnp.where(below > 0, above / below, 0)
