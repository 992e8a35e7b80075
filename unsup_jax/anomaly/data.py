"""The training rows as a fit sees them: a sample to search on, and sums over all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.transforms import Transform
from unsup_jax.core import checks

SAMPLE_ROWS = 10_000
Statistic = Callable[..., Any]
"""`statistic(z, weights, centres, *args)`: sums over a tile `z`, which is columns × rows."""


@dataclass(frozen=True)
class Data:
    source: Any  # a matrix in a traced fit, and `Rows` in a plain one
    transform: Transform
    sample: Any  # up to `SAMPLE_ROWS` transformed rows, in random order
    progress: parallel.Progress | None

    @property
    def is_plain(self) -> bool:
        return isinstance(self.source, parallel.Rows)

    def total(self, statistic: Statistic, centres: Any, *args: Any) -> Any:
        return total(self.source, self.transform, statistic, centres, *args)

    def on_host(self, tree: Any) -> Any:
        """In a plain fit, `tree` as NumPy arrays, on which small operations compile nothing."""
        return jax.device_get(tree) if self.is_plain else tree

    def best_run(self, search: Callable[..., Any], key: Array, runs: int, *args: Any) -> Any:
        """Of several `search(key, run, *args) -> (loss, result)`, the result of least loss."""
        if not self.is_plain:
            losses, results = parallel.map_runs(lambda i: search(key, i, *args), jnp.arange(runs))
            return jax.tree.map(lambda leaf: leaf[jnp.nanargmin(losses)], results)
        found = jax.device_get(parallel.map_threads(lambda i: search(key, i, *args), range(runs)))
        return found[np.argsort([loss for loss, _ in found], kind="stable")[0]][1]  # NaN sorts last


@dataclass(frozen=True)
class Fit:
    """What each method returns."""

    density: Density
    seen: Any  # (members, rows of the sample): whether the row went into the member's estimates
    shrinkage: Any = 0.0  # that was applied, where the threshold has to allow for it
    history: Any = None
    converged: Any = np.True_

    @classmethod
    def of_one(cls, data: Data, gaussians: Gaussians, seen: Any = None, **status: Any) -> Self:
        """The fit of a single mixture, which by default has seen every row."""
        members = jax.tree.map(lambda leaf: leaf[None], gaussians)
        seen = np.ones(len(data.sample), bool) if seen is None else seen
        return cls(Density(data.transform, members), seen[None], **status)


def as_source(x: Any, traced: bool) -> Any:
    """A matrix for a traced fit, or `Rows` for a plain one."""
    if traced:
        # The barrier keeps XLA from sorting rows that were closed over while it compiles.
        return lax.optimization_barrier(jnp.asarray(checks.as_matrix(x), dtype=float))
    rows = parallel.as_rows(x)
    if rows.weights is not None:
        raise ValueError("anomaly.fit takes no row weights")
    return rows.replace(widen=False)


def take(source: Any, indices: np.ndarray) -> Any:
    """These rows, in this order. From `Rows` they come in float64, the same on every process."""
    if not isinstance(source, parallel.Rows):
        return source[indices]
    return source.take(indices)[0].astype(np.float64)


def total(
    source: Any, transform: Transform | None, statistic: Statistic, centres: Any, *args: Any
) -> Any:
    """The sum of `statistic` over all rows, with each tile in the precision of `centres`.

    `Rows` are transformed and added up in float64, over threads, devices and processes.
    """
    if not isinstance(source, parallel.Rows):
        weights = jnp.ones_like(source[:, 0])
        return _block_total(source, weights, transform, centres, args, statistic=statistic)
    with jax.enable_x64(True):
        return source.sum(_block_total, transform, centres, args, statistic=statistic)


def tile_rows(numbers_per_row: int) -> int:
    """Rows to take at once: a power of two that stays in cache, or fills an accelerator."""
    rows = min(2**13 // numbers_per_row, 1024) if parallel.on_cpu() else 2**26 // numbers_per_row
    return 1 << max(rows, 128).bit_length() - 1


def as_tiles(x: Array, most: int) -> Array:
    """`x` as equal tiles of at most that many rows, padded with zeros."""
    count = -(-len(x) // most)
    size = min(most, 16 * -(-len(x) // (16 * count)))
    padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding).reshape(count, size, *x.shape[1:])


def _block_total(
    x: Array,
    weights: Array,
    transform: Transform | None,
    centres: Array,
    args: tuple,
    *,
    statistic: Statistic,
) -> Any:
    @jax.jit
    def of_tile(tile: Array, weights: Array) -> Any:
        z = tile if transform is None else transform(tile)[0]
        return statistic(z.astype(centres.dtype).T, weights.astype(centres.dtype), centres, *args)

    def add_tile(sums: Any, tile: tuple[Array, Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, of_tile(*tile)), None

    size = tile_rows(centres.size)
    if len(x) <= size:
        return of_tile(x, weights)
    x, weights = as_tiles(x, size), as_tiles(weights, size)
    zeros = jax.tree.map(jnp.zeros_like, of_tile.eval_shape(x[0], weights[0]))
    return lax.scan(add_tile, zeros, (x, weights))[0]
