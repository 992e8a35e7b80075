"""Applying a density to any number of rows, in tiles of very few shapes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.anomaly.data import as_tiles, tile_rows
from unsup_jax.anomaly.density import Density
from unsup_jax.core import checks
from unsup_jax.core.precision import unshared

Kernel = Callable[..., Array]
"""A method of `Density` that gives one result for each row of a tile."""

BLOCK_NUMBERS = 2**19
MOST_TILE_ROWS = 2**14  # on an accelerator, a single row is padded to this


def map_rows(kernel: Kernel, density: Density, x: Any) -> Any:
    """`kernel(density, tile, gaps)` for all rows. Only incomplete ones pay for their gaps."""
    d = len(density.transform.origin)
    if isinstance(x, parallel.Rows):
        checks.as_matrix(np.empty((1, x.shape[1])), columns=d)
        with jax.enable_x64(True):
            return x.map(_of_block, unshared(density), kernel=kernel)
    x = checks.as_matrix(x, columns=d)
    if checks.is_traced(density, x):
        complete = isinstance(x, np.ndarray) and not np.isnan(x).any()
        return _map_traced(kernel, density, x, complete)

    results = map_tiles(kernel, density, x, gaps=0)
    incomplete = np.flatnonzero(np.isnan(results[:, 0]))
    lacking, gaps = np.isnan(x[incomplete]).sum(1), 1
    while len(incomplete):
        if len(rows := incomplete[lacking <= gaps]):
            results[rows] = map_tiles(kernel, density, x[rows], gaps=min(gaps, d))
        incomplete, lacking, gaps = incomplete[lacking > gaps], lacking[lacking > gaps], 4 * gaps
    return results


def map_tiles(kernel: Kernel, density: Density, *arrays: Any, **static: Any) -> Any:
    """`kernel(density, *tiles, **static)` over arrays with a row axis.

    A plain call passes blocks of one shape and how many of their tiles are in use, so one program
    serves any number of rows, and a row's result does not depend on the others.
    """
    if checks.is_traced(density, arrays):
        return _map_all_tiles(kernel, density, *arrays, **static)
    size, compiled = _tile_rows(density, **static), _compile(kernel, **static)
    tile_count = min(max(BLOCK_NUMBERS // (size * density.gaussians.means.size), 8), 64)
    block_rows = size * (tile_count if parallel.on_cpu() else 1)

    def of_blocks(used: int, *blocks: np.ndarray) -> Array:
        tiles = [block.reshape(-1, size, block.shape[1]) for block in blocks]
        return compiled(density, -(-used // size), tiles)

    floats = [a if a.dtype == np.float32 else a.astype(np.float64, copy=False) for a in arrays]
    with jax.enable_x64(True):
        density = unshared(density)
        if len(arrays[0]) > block_rows:  # for one block, a transfer of its own costs more
            density = jax.device_put(density)
        return parallel.map_padded(of_blocks, floats, block_rows)


def _tile_rows(density: Density, gaps: int = 0) -> int:
    rows = min(tile_rows(density.gaussians.means[0].size), MOST_TILE_ROWS)
    return rows if density.gaussians.is_diagonal else max(rows >> gaps.bit_length(), 16)


@functools.cache
def _compile(kernel: Kernel, **static: Any) -> Any:
    return parallel.jit_for_threads(functools.partial(_map_first_tiles, kernel, **static))


def _map_first_tiles(
    kernel: Kernel, density: Density, count: Any, tiles: list[Array], **static: Any
) -> Array:
    of_tile = jax.jit(lambda i: kernel(density, *(array[i] for array in tiles), **static))
    one = of_tile.eval_shape(0)
    blank = jnp.zeros((len(tiles[0]), *one.shape), one.dtype)
    results = lax.fori_loop(0, count, lambda i, results: results.at[i].set(of_tile(i)), blank)
    return results.reshape(-1, *one.shape[1:])


def _map_all_tiles(kernel: Kernel, density: Density, *arrays: Any, **static: Any) -> Array:
    density = jax.tree.map(jnp.asarray, density)
    tiles = [as_tiles(jnp.asarray(a, float), _tile_rows(density, **static)) for a in arrays]
    return _map_first_tiles(kernel, density, len(tiles[0]), tiles, **static)[: len(arrays[0])]


@functools.partial(jax.jit, static_argnums=(0, 3))
def _map_traced(kernel: Kernel, density: Density, x: Array, complete: bool) -> Array:
    def with_gaps(gaps: int) -> Callable[[], Array]:
        return lambda: _map_all_tiles(kernel, density, x, gaps=gaps)

    if complete:
        return with_gaps(0)()
    any_missing = _any(lax.stop_gradient(jnp.isnan(x)))
    return lax.cond(any_missing, with_gaps(x.shape[1]), with_gaps(0))


def _of_block(x: Array, weights: Array, density: Density, *, kernel: Kernel) -> Array:
    return _map_all_tiles(kernel, density, x, gaps=0)


@jax.custom_batching.custom_vmap
def _any(flags: Array) -> Array:
    """`any` that also spans vmapped axes, so that `cond` stays a branch and does not run both."""
    return flags.any()


@_any.def_vmap
def _any_of_batch(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _any(flags), False
