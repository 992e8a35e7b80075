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

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import (
    beside,
    cholesky,
    eigh,
    einsum,
    nearly_normal,
    solve_lower,
    sum_by,
    take,
)
from unsup_jax.collaborative.feedback import Feedback, Observations, losses, quadratic_bound
from unsup_jax.collaborative.stages import loop_length
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record, static


class Tile(Record):
    """The ratings of some rows, as `tiling` lays them out."""

    number: Array  # picks the tile's random numbers, wherever it runs
    rows: Array  # (rows,)
    owners: Array  # (segments,)
    columns: Array  # (segments, width)
    observed: Observations  # (segments, width)

    def total(self, terms: Array) -> Array:
        """For each row, the sum of its ratings' terms."""
        return sum_by(self.owners, _sum(terms), len(self.rows))

    def combine(self, vectors: Array, weights: Array) -> Array:
        """For each row, the weighted sum of its ratings' vectors."""
        return sum_by(self.owners, einsum("sw,swk->sk", weights, vectors), len(self.rows))


class Basis(Record):
    """Coordinates in which the prior's precision is the identity and the mean x xᵀ is diagonal."""

    table: Array  # (columns, size): the x of each column
    spectrum: Array  # (size,): that diagonal
    into: Array  # (size, size): applied to a row's vector
    out_of: Array  # (size, size)
    rotation: Array  # (size, size): the part of `into` that follows whitening

    def stiffness(self, weight: Array) -> Array:
        """About the number of directions in which one rating of this weight outweighs the prior."""
        strength = self.spectrum * weight
        return jnp.sum((strength / (1 + strength)) ** 2)


class Regressions(Record):
    """One regression for each row. Fields left at None drop out of the compiled program."""

    basis: Basis
    starts: Array  # (rows, size)
    iterations: Array | int
    most_iterations: int | None = static()  # a bound on them, if one is known
    feedback: Feedback = static()
    offsets: Array | None = None  # (columns,)
    centres: Array | None = None  # (rows, size)
    row_weights: Array | None = None  # (rows,): multiplies the weights
    column_weights: Array | None = None  # (columns,): likewise
    key: Array | None = None  # with it, the solutions are draws
    stream: Array | int = 0  # 0 or 1, so that both sides can use one key


class Solutions(Record):
    """For each row. The last three fields are None where the solver has no use for them."""

    vectors: Array  # (rows, size)
    losses: Array  # of its ratings, without the row's and the columns' weights
    penalties: Array | None = None  # ½ wᵀ precision w
    residuals: Array | None = None  # Σ (b − a s)
    weights: Array | None = None  # Σ a


def as_regressors(vectors: Array) -> tuple[Array, Array]:
    """What the other side regresses on: a 1 for its own bias, and this side's as an offset."""
    return beside(vectors[..., :-1], 1), vectors[..., -1]


def diagonalise(table: Array, typical: Array, precision: Array) -> Basis:
    """The basis for a prior `precision` and vectors `table`, of which `typical` are a sample."""
    chex.assert_shape(table, (None, len(precision)))
    sample, root = take(table, typical), cholesky(precision)
    whiten = solve_lower(root, jnp.eye(len(root), dtype=root.dtype))
    spectrum, rotation = eigh(whiten @ (sample.T @ sample / len(sample)) @ whiten.T)
    out_of = rotation.T @ whiten
    return Basis(table @ out_of.T, spectrum, root @ rotation, out_of, rotation)


def solve_tile(tile: Tile, problem: Regressions) -> Solutions:
    basis, x = problem.basis, _gather(problem.basis.table, tile.columns)

    def score(vectors: Array) -> Array:
        return einsum("swk,sk->sw", x, take(vectors, tile.owners))

    w = einsum("rk,kj->rj", take(problem.starts, tile.rows), basis.into)
    scores = score(w) + (0 if problem.offsets is None else take(problem.offsets, tile.columns))
    a, b = _terms(tile, problem, scores)
    perturbed, centres = _perturbed(tile, problem, a, b)
    weights = tile.total(a)
    preconditioner = 1 / (1 + basis.spectrum * weights[:, None])

    def descend(number: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        w, scores, direction, last_slope = state
        downhill = tile.combine(x, perturbed - a * scores) + centres - w
        slope = _sum(preconditioner * downhill**2)
        direction = preconditioner * downhill + _ratio(slope, last_slope)[:, None] * direction
        change = score(direction)
        curvature = tile.total(a * change**2) + _sum(direction**2)
        length = _ratio(_sum(downhill * direction), curvature) * (number < problem.iterations)
        scores += take(length, tile.owners)[:, None] * change
        return w + length[:, None] * direction, scores, direction, slope

    start = (w, scores, jnp.zeros_like(w), jnp.zeros_like(weights))
    length = loop_length(problem.iterations, problem.most_iterations)
    w, scores, _, _ = jax.lax.fori_loop(0, length, descend, start)
    vectors = einsum("rk,kj->rj", w, basis.out_of)
    found = Solutions(vectors, tile.total(losses(problem.feedback, tile.observed, scores)))
    if problem.key is None:
        return found.replace(penalties=_sum(w**2) / 2)
    return found.replace(residuals=tile.total(b - a * scores), weights=weights)


def _terms(tile: Tile, problem: Regressions, scores: Array) -> tuple[Array, Array]:
    """The a and b of each rating."""
    weights = tile.observed.weights
    if problem.row_weights is not None:
        weights *= take(problem.row_weights, take(tile.rows, tile.owners))[:, None]
    if problem.column_weights is not None:
        weights *= take(problem.column_weights, tile.columns)
    key = None if problem.key is None else fork(problem.key, problem.stream + 4 * tile.number + 2)
    return quadratic_bound(problem.feedback, tile.observed.replace(weights=weights), scores, key)


def _perturbed(tile: Tile, problem: Regressions, a: Array, b: Array) -> tuple[Array, Array | int]:
    """The b of each rating and the centre of each row, with noise if this is a draw."""
    if problem.centres is None or problem.key is None:
        return b, 0
    centres = einsum("rk,kj->rj", take(problem.centres, tile.rows), problem.basis.into)
    key = fork(problem.key, problem.stream + 4 * tile.number)
    noise = jax.lax.optimization_barrier(nearly_normal(key, (b.size + centres.size,)))
    # Rotated, so that the draw does not depend on which eigenvectors the basis happens to have.
    centres += einsum("rk,kj->rj", noise[b.size :].reshape(centres.shape), problem.basis.rotation)
    return b + jnp.sqrt(a) * noise[: b.size].reshape(b.shape), centres


def _gather(table: Array, columns: Array) -> Array:
    """`table[columns]`. XLA's CPU backend copies rows of middling length faster in blocks of 16."""
    size = table.shape[1]
    if not 20 < size < 100:
        return take(table, columns)
    if size % 16 == 0:
        blocks = columns.reshape(-1, 1) * (size // 16) + jnp.arange(size // 16)
        found = take(table.reshape(-1, 16), jax.lax.optimization_barrier(blocks.ravel()))
        return jax.lax.optimization_barrier(found).reshape(*columns.shape, size)
    edges = [*range(0, size - 4, 16), size]
    return jnp.concat([take(table[:, low:high], columns) for low, high in pairwise(edges)], axis=2)


def _sum(terms: Array) -> Array:
    """Along the last axis. XLA's CPU backend compiles and runs this product faster than a sum."""
    return einsum("rk,k->r", terms, jnp.ones(terms.shape[1], terms.dtype))


def _ratio(above: Array, below: Array) -> Array:
    """above / below, and 0 for a row that has nothing left to solve."""
    return jnp.where(below > 0, above / below, 0)
