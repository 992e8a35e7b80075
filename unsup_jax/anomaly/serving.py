"""Entry: applying a density to any number of rows, in tiles of very few shapes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.anomaly import data, schedule
from unsup_jax.anomaly.density import Density
from unsup_jax.core import checks
from unsup_jax.core.precision import unshared

Kernel = Callable[..., Array]
"""`kernel(density, *tiles, gaps)` gives a vector for each row; NaN if a row has too many gaps."""


def map_rows(kernel: Kernel, density: Density, x: data.Values) -> Any:
    """`kernel` for rows in the user's units."""
    d = density.transform.origin.shape[-1]
    if isinstance(x, parallel.Rows):
        checks.as_matrix(np.empty((1, x.shape[1])), columns=d)
    elif not (data.is_on_accelerator(x) and x.ndim == 2 and x.shape[1] == d and len(x)):
        x = checks.as_matrix(x, columns=d)

    if isinstance(x, jax.Array) or parallel.is_traced(density):
        complete = isinstance(x, np.ndarray) and not np.isnan(x).any()
        transform, x = data.centred(density.transform, x)
        return _map_on_device(kernel, density.replace(transform=transform), x, complete)
    x, transform = data.centred_if_narrow(x, data.widened(density.transform))
    density = density.replace(transform=transform)
    if not isinstance(x, parallel.Rows):
        return map_tiles(kernel, density, x)
    with jax.enable_x64(parallel.has_float64()):
        x = x.replace(gaps=True)
        results = x.map(_of_block, unshared(density), kernel=kernel, gaps=0)
        if np.isnan(results[:, 0]).any():
            results = x.map(_of_block, unshared(density), kernel=kernel, gaps=d)
    return results


def map_tiles(kernel: Kernel, density: Density, x: Any, *more: Any, gaps: int = 0) -> Any:
    """`kernel` for rows that come with `more` about them. Only incomplete ones pay for their gaps.

    An eager call has one program for any number of rows, so that a row's result does not depend on
    the others. A traced one must be given `gaps`.
    """
    if parallel.is_traced(density, x):
        return _of_tiles(density, None, x, *more, kernel=kernel, gaps=gaps)

    def serve(rows: Any, gaps: int) -> data.Values:
        arrays = [
            a[rows] if a.dtype == np.float32 else a[rows].astype(float, copy=False)
            for a in (x, *more)
        ]
        size = schedule.block_rows(_tile_rows(density, gaps), density.gaussians.means.size)
        used = np.ones(len(arrays[0]), bool)
        settings: dict[str, Any] = {"kernel": kernel, "gaps": gaps}
        with jax.enable_x64(parallel.has_float64()):
            shared = (unshared(density),)
            return parallel.serve(_of_tiles, shared, (used, *arrays), size, host_rows=0, **settings)

    results = serve(slice(None), 0)
    incomplete = np.flatnonzero(np.isnan(results[:, 0]))
    lacking, gaps = np.isnan(x[incomplete]).sum(1), 1
    while len(incomplete):
        if len(rows := incomplete[lacking <= gaps]):
            results[rows] = serve(rows, min(gaps, x.shape[1]))
        incomplete, lacking, gaps = incomplete[lacking > gaps], lacking[lacking > gaps], 4 * gaps
    return results


def _tile_rows(density: Density, gaps: int) -> int:
    means = density.gaussians.means
    if density.polynomials is not None and not gaps:
        return schedule.polynomial_rows(means.size)
    return schedule.tile_rows(means[0].size, 0 if density.gaussians.is_diagonal else gaps)


def _of_tiles(
    density: Density, used: Array | None, *rows: Array, kernel: Kernel, gaps: int
) -> Array:
    """Tiles past the `used` rows are skipped."""
    density, rows = jax.tree.map(jnp.asarray, (density, rows))
    of_tile = functools.partial(kernel, density, gaps=gaps)
    count = None if used is None else used.sum()
    return parallel.map_chunks(of_tile, _tile_rows(density, gaps), *rows, count=count)


def _of_block(x: Array, weights: Array, density: Density, *, kernel: Kernel, gaps: int) -> Array:
    return _of_tiles(density, None, x, kernel=kernel, gaps=gaps)


@jax.jit(static_argnums=(0, 3))
def _map_on_device(kernel: Kernel, density: Density, x: Array, complete: bool) -> Array:
    def with_gaps(gaps: int) -> Callable[[], Array]:
        return lambda: _of_tiles(density, None, x, kernel=kernel, gaps=gaps)

    if complete:
        return with_gaps(0)()
    any_missing = _any(lax.stop_gradient(jnp.isnan(x)))
    return lax.cond(any_missing, with_gaps(x.shape[1]), with_gaps(0))


@jax.custom_batching.custom_vmap
def _any(flags: Array) -> Array:
    """`any` that also spans vmapped axes, so that `cond` stays a branch and does not run both."""
    return flags.any()


@_any.def_vmap
def _any_of_batch(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _any(flags), False
