"""Schedule: how many rows to take at once, which factorisation, and where members run."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.anomaly import matrices

Result = TypeVar("Result")

SMALL_MATRIX = 64  # up to here, LAPACK mostly waits for its threads
BLOCK_NUMBERS = 2**19


def tile_rows(numbers_per_row: int, gaps: int = 0) -> int:
    """Rows to take at once: a power of two that stays in cache, or fills an accelerator."""
    rows = parallel.by_schedule(
        cpu=min(max(2**13 // numbers_per_row, 128), 1024),
        accelerator=min(max(2**24 // numbers_per_row, 128), 2**14),
    )
    return max((1 << rows.bit_length() - 1) >> gaps.bit_length(), 16)


def polynomial_rows(numbers_per_row: int) -> int:
    """The same for polynomials.py, whose one product is worth a larger tile."""
    return max(tile_rows(numbers_per_row), 256)


def block_rows(tile: int, numbers_per_row: int) -> int:
    """The rows of one compiled call, which on a CPU holds several tiles."""
    tiles = min(max(BLOCK_NUMBERS // (tile * numbers_per_row), 16), 64)
    return tile * parallel.by_schedule(cpu=tiles, accelerator=1)


def inverse_cholesky(covariances: Array) -> Array:
    """For each Σ in a stack, the lower triangular W with WΣWᵀ = I; NaN unless Σ is definite."""
    small = parallel.by_schedule(cpu=covariances.shape[-1] <= SMALL_MATRIX, accelerator=False)
    return (matrices.by_elimination if small else matrices.by_lapack)(covariances)


def map_members(
    function: Callable[..., Result],
    count: int,
    settings: Any,
    *shared: Any,
    progress: parallel.Progress | None = None,
) -> Result:
    """`function(settings, number, *shared)` for each member: on threads, or side by side."""
    if parallel.is_traced() or not parallel.on_cpu():
        stack = _all_members(function, count, settings, shared)
        if progress:
            progress(count, count)
        return stack
    member = functools.partial(_one_member, function, *jax.device_put((settings, shared)))
    found = parallel.map_threads(member, np.arange(count, dtype=np.int32), progress)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *found)


@functools.partial(parallel.jit_for_threads, static_argnums=0)
def _one_member(
    function: Callable[..., Result], settings: Any, shared: Any, number: Array
) -> Result:
    return function(settings, number, *shared)


@jax.jit(static_argnums=(0, 1))
def _all_members(function: Callable[..., Result], count: int, settings: Any, shared: Any) -> Result:
    member = functools.partial(_one_member, function, settings, shared)
    return parallel.map_runs(member, jnp.arange(count, dtype=jnp.int32))
