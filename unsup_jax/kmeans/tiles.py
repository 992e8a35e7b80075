"""Schedule: the size of a tile of rows, and the loops that vectorise on a CPU."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.kmeans.formulas import squared_norm
from unsup_jax.parallel import on_cpu

Carry = TypeVar("Carry")
WORD = 32
UNROLL = 8

stage = parallel.jit_for_threads


def skips_rows() -> bool:
    """Whether to list and gather the rows that need work. An accelerator is faster doing all."""
    return on_cpu()


def copies_rows() -> bool:
    """Whether to shift or scale the rows once. An accelerator would rather save the memory."""
    return on_cpu()


def rows_at_once(numbers_each: int) -> int:
    """Rows whose numbers stay in a CPU's cache, or fill an accelerator."""
    return max((2**15 if on_cpu() else 2**29) // numbers_each, 64)


def doubts_at_once(n: int, numbers_each: int) -> int:
    """How many of n rows to settle from plain differences in one turn."""
    return min(n, 2**11 // numbers_each + 1 if on_cpu() else n // 128 + 1)


def squared_lengths(rows: Array) -> Array:
    """`squared_norm`. A CPU's sum along rows runs scalar, and a product with ones does not."""
    if not on_cpu() or rows.shape[1] <= 4:
        return squared_norm(rows)
    return jnp.dot(rows * rows, jnp.ones_like(rows[0]), precision=lax.Precision.HIGHEST)


def squared_distances(x: Array, centroids: Array) -> Array:
    """(rows, k) squared distances, from plain differences."""
    if not on_cpu():
        return squared_norm(x[:, None] - centroids)

    def in_tile(x: Array) -> Array:  # a column at a time, since a sum along rows runs scalar
        columns, targets = x.T, centroids.T

        def add(j: Array, total: Array) -> Array:
            return total + (entry(columns, j)[:, None] - entry(targets, j)) ** 2

        zeros = jnp.zeros((len(x), len(centroids)), jnp.result_type(x, centroids, 0.0))
        return lax.fori_loop(0, len(columns), add, zeros, unroll=4)

    return parallel.map_chunks(in_tile, rows_at_once(len(centroids)), x)


def tile_size(n: int, d: int, k: int, unsplit: bool = False) -> int:
    """Rows in a tile: their k distances stay in a CPU's cache, or fill an accelerator.

    XLA splits the work on more than about 400 rows over threads, at a loss unless k is large.
    `unsplit` says that the program is compiled with that turned off.
    """
    if not on_cpu():
        return min(n, rows_at_once(max(k, d)))
    # Odd multiples of 64: at a power of two, the k rows of distances would share cache lines.
    if n < 2048:
        return min(n, 192)
    most = 320 if not unsplit and k <= 256 else 576 if n < 16384 or k > 32 else 1088
    # With few centroids, reading wide rows is most of the work, so they must stay in cache too.
    return min(most, 64 * (512 // d | 1)) if k < 24 else most


def entry(array: Array, index: Array) -> Array:
    """`array[index]` for one index, which past the end repeats the last."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def take(array: Array, rows: Array) -> Array:
    """`array[rows]`, where rows past the end repeat the last."""
    return jnp.asarray(array).at[rows].get(mode="clip", wrap_negative_indices=False)


def put(array: Array, rows: Array, values: Array) -> Array:
    """`array` with `values` at `rows`, where rows past the end are skipped."""
    return array.at[rows].set(values, mode="drop", wrap_negative_indices=False)


def two_least(values: Callable[[Array], Array], count: int, top: Array) -> tuple[Array, Array]:
    """In each lane, the least and the next least of `top` and the distinct `values(0..count)`."""
    if not on_cpu():
        matrix, most = jax.vmap(values)(jnp.arange(count)), np.iinfo(top.dtype).max
        pairs = jnp.minimum(matrix, top), jnp.broadcast_to(top, matrix.shape)
        return lax.reduce(pairs, (top.dtype.type(most),) * 2, _merge_least, [0])

    def meet(j: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        new = jnp.where(j < count, values(j), top)
        return lax.min(found[0], new), lax.min(found[1], lax.max(found[0], new))

    # The rows of one turn fuse into a vector loop, and the values are never stored.
    turns = -(-count // UNROLL)
    unroll = -(-count // turns)
    return lax.fori_loop(0, turns * unroll, meet, (top, top), unroll=unroll)


def _merge_least(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return lax.min(a[0], b[0]), lax.min(lax.max(a[0], b[0]), lax.min(a[1], b[1]))


def column_min(matrix: Array) -> Array:
    """`matrix.min(0)` by windows. A plain reduction is fused into a loop that runs scalar."""
    floating = jnp.issubdtype(matrix.dtype, jnp.floating)
    top = np.array(np.inf if floating else np.iinfo(matrix.dtype).max, matrix.dtype)
    windows = max(2, len(matrix) // 16)  # a taller window would leave the cache
    stride = max(1, len(matrix) // windows)
    height = max(1, len(matrix) - stride * (windows - 1))
    return lax.reduce_window(matrix, top, lax.min, (height, 1), (stride, 1), "VALID").min(0)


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
    So the mask is packed into words, and each word writes its indices in one vector store.
    """
    n = len(selected)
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
