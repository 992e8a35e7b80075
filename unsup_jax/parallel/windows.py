"""Handing a host matrix to compiled code with no copy, where a copy would cost as much as the work.

A CPU device uses only memory that starts on a boundary, which a row seldom does. So a call gets an
aligned window on the numbers, and is told where in it its rows begin.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax.parallel.blocks import ALIGNMENT
from unsup_jax.parallel.cores import core_count, jit_for_threads, map_threads
from unsup_jax.parallel.schedules import device, on_cpu

FEWEST_NUMBERS, MOST_NUMBERS = 2**17, 2**21  # in a window


def fits_in_place(x: Any, tile: int) -> bool:
    """Whether `x` is a matrix of floats that `map_in_place` takes, and large enough to gain."""
    if not (type(x) is np.ndarray and on_cpu() and device().platform == "cpu"):
        return False
    is_plain = x.dtype in (np.float32, np.float64) and x.flags.c_contiguous and x.flags.aligned
    return is_plain and _window_size(x) >= max(FEWEST_NUMBERS, 3 * tile * x.shape[1])


def map_in_place(
    function: Callable[..., Array], x: np.ndarray, tile: int, *args: Any, **static: Any
) -> np.ndarray:
    """`function(rows, *args, **static)`, a number a row, for `tile` rows at a time on all cores.

    The few first and last rows, which no window holds, get −1. Float64 needs x64 to be on.
    """
    numbers, d, step, size = x.ravel(), x.shape[1], ALIGNMENT // x.itemsize, _window_size(x)
    lowest = -x.ctypes.data % ALIGNMENT // x.itemsize
    highest = lowest + (x.size - size - lowest) // step * step
    first, stop = -(-lowest // d), (highest + size) // d
    rounds = -(-(stop - first) // ((size - step) // d * core_count()))
    pieces = min(rounds * core_count(), (stop - first) // tile)
    program = partial(_over_window, function, tuple(static.items()), tile, d)

    def of_piece(edges: tuple[int, int]) -> np.ndarray:
        start, count = edges[0] * d, edges[1] - edges[0]
        at = min(start - (start - lowest) % step, highest)
        found = program(numbers[at : at + size], np.int32(start - at), np.int32(count), args)
        return np.asarray(found)[:count]

    edges = [first + (stop - first) * piece // pieces for piece in range(pieces + 1)]
    parts = map_threads(of_piece, pairwise(edges))
    before, after = (np.full(count, -1, parts[0].dtype) for count in (first, len(x) - stop))
    return np.concatenate([before, *parts, after])


def _window_size(x: np.ndarray) -> int:
    """A power of two, so that few shapes ever compile."""
    return min(1 << max(x.size - ALIGNMENT, 1).bit_length() - 1, MOST_NUMBERS)


@partial(jit_for_threads, static_argnums=(0, 1, 2, 3))
def _over_window(
    function: Callable[..., Array],
    static: Any,
    tile: int,
    d: int,
    window: Array,
    skip: Array,
    count: Array,
    args: tuple[Any, ...],
) -> Array:
    @jax.jit  # traced once, for its type and for the loop
    def of_tile(row: Array) -> Array:
        rows = lax.dynamic_slice(window, [skip + row * d], [tile * d], allow_negative_indices=False)
        return function(rows.reshape(tile, d), *args, **dict(static))

    def store(number: Array, results: Array) -> Array:
        row = jnp.minimum(number * tile, count - tile)  # the last tile slides back to fit
        return lax.dynamic_update_slice(results, of_tile(row), [row], allow_negative_indices=False)

    blank = jnp.zeros(len(window) // d, of_tile.eval_shape(count).dtype)
    return lax.fori_loop(jnp.int32(0), -(-count // tile), store, blank)
