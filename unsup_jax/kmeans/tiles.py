"""Visiting rows a tile at a time, so that memory never grows as rows × k."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax.parallel import on_cpu

Carry = TypeVar("Carry")
Result = TypeVar("Result")
WORD = 32
UNROLL = 8


def tile_size(n: int, k: int, unsplit: bool = False) -> int:
    """Rows in a tile: their k distances stay in a CPU's cache, or fill an accelerator.

    XLA splits the work on more than about 400 rows over threads, at a loss unless k is large.
    `unsplit` says that the program is compiled with that turned off.
    """
    if not on_cpu():
        return min(n, max(1024, 2**24 // k))
    # Odd multiples of 64: at a power of two, the k rows of distances would share cache lines.
    if n < 4096:
        return min(n, 192)
    if not unsplit and k <= 256:
        return 320
    return 576 if n < 16384 or k > 32 else 1088


def entry(array: Array, index: Array) -> Array:
    """`array[index]` for one index, which past the end repeats the last."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def take(array: Array, rows: Array) -> Array:
    """`array[rows]`, where rows past the end repeat the last."""
    return array.at[rows].get(mode="clip", wrap_negative_indices=False)


def put(array: Array, rows: Array, values: Array) -> Array:
    """`array` with `values` at `rows`, where rows past the end are skipped."""
    return array.at[rows].set(values, mode="drop", wrap_negative_indices=False)


def two_least(values: Callable[[Array], Array], count: int, top: Array) -> tuple[Array, Array]:
    """In each lane, the least and the next least of `top` and the distinct `values(0..count)`."""
    if not on_cpu():
        matrix = jax.vmap(values)(jnp.arange(count))
        least = jnp.minimum(matrix.min(0), top)
        return least, jnp.where(matrix > least, matrix, top).min(0)

    def meet(j: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        new = jnp.where(j < count, values(j), top)
        return lax.min(found[0], new), lax.min(found[1], lax.max(found[0], new))

    # The rows of one turn fuse into a vector loop, and the values are never stored.
    turns = -(-count // UNROLL)
    unroll = -(-count // turns)
    return lax.fori_loop(0, turns * unroll, meet, (top, top), unroll=unroll)


def column_min(matrix: Array) -> Array:
    """`matrix.min(0)` by windows. A plain reduction is fused into a loop that runs scalar."""
    floating = jnp.issubdtype(matrix.dtype, jnp.floating)
    top = np.array(np.inf if floating else np.iinfo(matrix.dtype).max, matrix.dtype)
    windows = max(2, len(matrix) // 16)  # a taller window would leave the cache
    stride = max(1, len(matrix) // windows)
    height = max(1, len(matrix) - stride * (windows - 1))
    return lax.reduce_window(matrix, top, lax.min, (height, 1), (stride, 1), "VALID").min(0)


def map_tiles(function: Callable[..., Result], tile: int, *arrays: Array) -> Result:
    """`function(*arrays)`, whose results have an entry for each row, `tile` rows at a time."""
    if len(arrays[0]) <= tile:
        return function(*arrays)

    def fill(i: Array, results: Result) -> Result:  # the last tile slides back to fit
        def store(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(whole, part, i * tile, 0)

        tiles = (lax.dynamic_slice_in_dim(array, i * tile, tile) for array in arrays)
        return jax.tree.map(store, results, function(*tiles))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))
    return lax.fori_loop(0, -(-len(arrays[0]) // tile), fill, blank)


def fold_selected(
    visit: Callable[[Array, Carry], Carry], carry: Carry, selected: Array, tile: int
) -> Carry:
    """Fold `visit(rows, carry)` over the selected rows. Rows past the end pad the last tile."""
    listed, count = list_selected(selected, spare=tile)

    def visit_tile(i: Array, carry: Carry) -> Carry:
        return visit(lax.dynamic_slice_in_dim(listed, i * tile, tile), carry)

    return lax.fori_loop(0, (count + tile - 1) // tile, visit_tile, carry)


def list_selected(selected: Array, spare: int = 0) -> tuple[Array, Array]:
    """The indices of the true entries, then at least `spare` times n, and their count.

    `nonzero` takes ten times as long on a CPU, about as long as the distances it would save.
    There the mask is packed into words, and each word writes its indices in one vector store.
    """
    n = len(selected)
    if not on_cpu():
        return jnp.flatnonzero(selected, size=n + spare, fill_value=n), selected.sum()
    mask = jnp.pad(selected, (0, -n % WORD)).reshape(-1, WORD)
    lanes = jnp.arange(WORD, dtype=jnp.uint32)
    words = (mask.astype(jnp.uint32) << lanes).sum(1, dtype=jnp.uint32)

    def append(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        listed, count = carry
        word = entry(words, i)
        found = lax.population_count(word)
        indices = jnp.where(lanes < found, WORD * i + _nth_set_bit(word, lanes).view(jnp.int32), n)
        listed = lax.dynamic_update_slice(
            listed, indices.astype(jnp.int32), [count], allow_negative_indices=False
        )
        return listed, count + found.view(jnp.int32)

    empty = jnp.full(mask.size + spare, n, jnp.int32), jnp.int32(0)
    return lax.fori_loop(0, len(words), append, empty)


def _nth_set_bit(word: Array, n: Array) -> Array:
    position = jnp.uint32(0)
    for stride in (16, 8, 4, 2, 1):
        set_below = lax.population_count(word & ((1 << (position + stride)) - 1))
        position = jnp.where(set_below <= n, position + stride, position)
    return position
