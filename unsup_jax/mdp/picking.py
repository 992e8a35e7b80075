"""Schedule: inverting a list of chances at a uniform level, once or for a whole path."""

import math
from collections.abc import Callable

import chex
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.parallel import map_chunks, on_cpu

BLOCK = 32  # a longer list is searched by its blocks' sums, since a running sum is slow
CACHED = 2**15  # numbers

Walk = tuple[Array, Array, Array, Array]


def pick(chances: Array, level: Array) -> Array:
    """An index with the given `chances`, for a uniform `level`; out of range if they are NaN.

    An index whose chance is 0 is never the answer, however the sums round.
    """
    chex.assert_rank([chances, level], [1, 0])
    if len(chances) <= 2 * BLOCK:
        index, _ = _locate(chances, level)
    else:
        blocks = jnp.pad(chances, (0, -len(chances) % BLOCK)).reshape(-1, BLOCK)
        block, level = _locate(blocks.sum(axis=1), level)
        index = BLOCK * block + _locate(blocks[block], level)[0]
    return jnp.where(jnp.isnan(chances[0]), len(chances), index).astype(jnp.int32)


def picker(table: Array, rows: Array, draws: int) -> Callable[[Array, Array], Array]:
    """`(i, level) -> pick(table[rows[i]], level)`, for a loop of so many draws.

    Many repay summing each row's blocks beforehand. A draw then reads a few numbers one at a time,
    and a CPU compiles a loop that does so little into one kernel.
    """
    if 4 * draws < len(rows) or not on_cpu():
        return lambda i, level: pick(table[rows[i]], level)
    length = table.shape[1]
    width = math.isqrt(length - 1) + 1

    def block_sums(rows: Array) -> Array:
        window, padding = (1, width), [(0, 0), (0, -length % width)]
        return lax.reduce_window(table[rows], 0.0, lax.add, window, window, padding)

    sums = map_chunks(block_sums, CACHED // length + 1, rows)
    totals = sums.sum(axis=1)

    def by_blocks(i: Array, level: Array) -> Array:
        block, within = _walk(sums, i, jnp.int32(0), sums.shape[1], level * totals[i])
        index, within = _walk(table, rows[i], width * block, width, within)
        return jnp.where(jnp.isnan(within), length, index)

    return by_blocks


def _locate(chances: Array, level: Array) -> tuple[Array, Array]:
    """The entry in which the share `level` of the total is reached, and how far into it."""
    sums = jnp.where(chances > 0, jnp.cumsum(chances), -1)
    target = level.clip(0, 1) * sums.max()
    index = jnp.argmax((sums >= target) & (chances > 0))
    return index, 1 - (sums[index] - target) / chances[index]


def _walk(table: Array, row: Array, first: Array, count: int, amount: Array) -> tuple[Array, Array]:
    """Of `count` entries of a row, the one in which `amount` is used up, and how much it gets."""

    def visit(_: Array, walk: Walk) -> Walk:
        place, left, index, within = walk
        corner = row.astype(jnp.int32), place
        chance = lax.dynamic_slice(table, corner, (1, 1), allow_negative_indices=False)[0, 0]
        reached = (chance > 0) & (left >= 0) & (place < table.shape[1])
        index, within = jnp.where(reached, place, index), jnp.where(reached, left, within)
        return place + 1, left - chance, index, within

    return lax.fori_loop(0, count, visit, (first, amount, first, amount))[2:]
