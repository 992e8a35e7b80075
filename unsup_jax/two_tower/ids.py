"""Id vectors, which learn what the towers leave unexplained.

A score is then u · v + p · q, for the towers' u and v and the ids' p and q. The towers train as if
there were no ids. Otherwise they would lean on them and serve newcomers worse, and they would learn
to read the left-out rating off the difference between an id vector and a history.
"""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record
from unsup_jax.two_tower.batches import Batch, Pair
from unsup_jax.two_tower.config import Config
from unsup_jax.two_tower.networks import uniform

WEIGHTS = (1.0, 0.0, 0.25, 0.5, 1.5)  # of p · q, among which validation chooses
_LEARNING_RATE, _FIRST_SIZE = 0.05, 0.05

Loss = Callable[[Pair], Array]
"""Of a batch's user and item vectors."""


class Ids(Record):
    """Both sides' id vectors, with row-wise AdaGrad's state.

    An optax optimiser would visit every row in every step. This visits those of the batch.
    """

    vectors: Pair  # (rows, id_rank); zero for a row without ratings
    squares: Pair  # (rows,): the sum of squared gradients

    @classmethod
    def initial(cls, key: Array, counts: Pair, rank: int, earlier: Pair | None) -> Self:
        def draw(side: int) -> Array:
            rows = len(counts[side])
            noise = (
                _FIRST_SIZE * uniform(fork(key, side), (rows, rank)) * (counts[side] > 0)[:, None]
            )
            if earlier is None:
                return noise
            known = jnp.zeros_like(noise).at[: len(earlier[side])].set(earlier[side][:rows])
            return jnp.where(known.any(1, keepdims=True), known, noise)

        return cls((draw(0), draw(1)), (jnp.zeros(len(counts[0])), jnp.zeros(len(counts[1]))))

    def step(self, loss: Loss, towers: Pair, batch: Batch, counts: Pair, config: Config) -> Self:
        """One step down `loss` for the batch's ids, beside the towers' fixed vectors."""

        def penalised(rows: Pair) -> Array:
            value = loss(beside(towers, rows, batch, 1.0))
            # A loss that is no log-likelihood is taken for the noise, as a squared error is.
            noise = 1.0 if config.is_contrastive else jax.lax.stop_gradient(abs(value))
            shares = jax.tree.map(_share_of_prior, rows, counts, batch.indices, batch.is_known)
            return value + config.id_penalty * noise * sum(shares)

        def add_squares(squares: Array, index: Array, gradient: Array) -> Array:
            return squares.at[index].add(jnp.mean(gradient**2, axis=1))

        def descend(vectors: Array, squares: Array, index: Array, gradient: Array) -> Array:
            rates = _LEARNING_RATE * jax.lax.rsqrt(squares[index] + 1e-30)
            return vectors.at[index].add(-rates[:, None] * gradient)

        gradients = jax.grad(penalised)(rows_of(self.vectors, batch))
        squares = jax.tree.map(add_squares, self.squares, batch.indices, gradients)
        vectors = jax.tree.map(descend, self.vectors, squares, batch.indices, gradients)
        return self.replace(vectors=vectors, squares=squares)


def rows_of(vectors: Pair, batch: Batch) -> Pair:
    return jax.tree.map(lambda table, index: table[index], vectors, batch.indices)


def beside(towers: Pair, rows: Pair, batch: Batch, weight: Array | float) -> Pair:
    """Vectors whose dot product is u · v + `weight` p · q. A newcomer has no id."""

    def joined(tower: Array, ids: Array, is_known: Array) -> Array:
        return jnp.hstack([tower, jnp.sqrt(weight) * ids * is_known[:, None]])

    return jax.tree.map(joined, towers, rows, batch.is_known)


def _share_of_prior(rows: Array, counts: Array, index: Array, is_known: Array) -> Array:
    """An id's |p|² is spread over its ratings."""
    return jnp.mean(is_known * jnp.sum(rows**2, axis=1) / counts[index])
