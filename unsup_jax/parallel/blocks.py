"""Handing host arrays to compiled code in blocks of one shape, so that no new length compiles."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from unsup_jax.parallel.cores import map_threads

ALIGNMENT = 64  # bytes; a CPU device uses an array that starts on such a boundary without a copy


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, in memory that a CPU device can use with no copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


class Scratch(threading.local):
    """Aligned arrays that each thread fills again and again. Fresh pages cost more than a copy."""

    def __init__(self) -> None:
        self._arrays: dict[Hashable, np.ndarray] = {}

    def empty(self, name: Hashable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if (name, shape, dtype) not in self._arrays:
            self._arrays[name, shape, dtype] = aligned_empty(shape, dtype)
        return self._arrays[name, shape, dtype]


def map_padded(function: Callable[..., Any], arrays: Sequence[np.ndarray], size: int) -> Any:
    """`function(used, *blocks)` over `size` rows of each array at a time, on all cores, joined.

    A block's first `used` rows are real and the others zero. The results have a row for each.
    """
    scratch, count = Scratch(), len(arrays[0])

    def run(start: int) -> Any:
        used = min(size, count - start)
        blocks = [scratch.empty(i, (size, *a.shape[1:]), a.dtype) for i, a in enumerate(arrays)]
        for block, array in zip(blocks, arrays, strict=True):
            block[:used], block[used:] = array[start : start + used], 0
        return jax.tree.map(lambda result: np.array(result)[:used], function(used, *blocks))

    parts = map_threads(run, range(0, max(count, 1), size))
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *parts)
