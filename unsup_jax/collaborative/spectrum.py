"""A truncated SVD of who picked what, by subspace iteration.

The matrix has a 1 for each observed pair, times a scale for its user and one for its item.
"""

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from unsup_jax.collaborative.algebra import eigh, orthonormal, take
from unsup_jax.collaborative.rows import Tile
from unsup_jax.collaborative.sides import Side
from unsup_jax.collaborative.stages import normal, stage
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import run
from unsup_jax.core.record import Record, static


class Pattern(Record):
    by_user: Side
    by_item: Side
    user_scale: Array  # (users, 1)
    item_scale: Array  # (items, 1)
    rank: int = static()


class Spectrum(Record):
    """The matrix is about `users @ items.T`. The strongest component comes last."""

    users: Array  # (users, rank)
    items: Array  # (items, rank), with orthonormal columns
    powers: Array  # (rank,): the squared singular values


def decompose(key: Array, pattern: Pattern, steps: int = 3, users: Array | None = None) -> Spectrum:
    """From the `users` of a similar matrix's decomposition, or else from random ones."""
    algorithm = Algorithm(Partial(_init, users), _step, _result, stepping="staged")
    return run(algorithm, key, pattern, steps=steps).model


def _init(users: Array | None, key: Array, pattern: Pattern) -> tuple[Array, Array]:
    if users is None:
        users = normal(key, len(pattern.user_scale), pattern.rank)
    return users, _zeros(pattern.item_scale, rank=pattern.rank)


def _step(key: Array, state: tuple[Array, Array], pattern: Pattern) -> tuple[tuple, Info]:
    sums = pattern.by_item.map(_sum_columns, _scaled(state[0], pattern.user_scale)[0])
    items, scaled = _orthonormal(sums, pattern.item_scale)
    users, loss = _scaled(pattern.by_user.map(_sum_columns, scaled), pattern.user_scale)
    return (users, items), {"loss": loss}


def _result(state: tuple[Array, Array], pattern: Pattern) -> Spectrum:
    return _rotated(*state)


def _sum_columns(tile: Tile, vectors: Array) -> Array:
    is_observed = (tile.observed.weights > 0) | (tile.observed.targets > 0)
    return tile.combine(take(vectors, tile.columns), is_observed.astype(vectors.dtype))


@stage
def _zeros(scale: Array, *, rank: int) -> Array:
    return jnp.zeros((len(scale), rank), scale.dtype)


@stage
def _scaled(vectors: Array, scale: Array) -> tuple[Array, Array]:
    """The scaled vectors, and minus the share of the matrix's squares that they hold."""
    scaled = vectors * scale
    return scaled, -jnp.vdot(scaled, scaled)


@stage
def _orthonormal(sums: Array, scale: Array) -> tuple[Array, Array]:
    items = orthonormal(sums * scale)
    return items, items * scale


@stage
def _rotated(users: Array, items: Array) -> Spectrum:
    powers, rotation = eigh(users.T @ users)
    return Spectrum(users @ rotation, items @ rotation, powers)
