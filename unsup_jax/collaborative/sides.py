"""Schedule: all of one side's tiles, spread over cores, or over devices and processes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.collaborative.algebra import take
from unsup_jax.collaborative.feedback import Observations
from unsup_jax.collaborative.rows import Tile
from unsup_jax.collaborative.stages import in_stages, stage
from unsup_jax.core.record import Record, static
from unsup_jax.ratings.tiling import Tiles

Shared = TypeVar("Shared")
Result = TypeVar("Result")


class Side(Record):
    """The ratings grouped by user, or by item. How they are spread changes no result."""

    parts: list[Tile]  # a stack of tiles for each thread
    places: Array  # (rows,): where each row is among the rows of all tiles
    over_devices: bool = static()
    over_processes: bool = static()

    @classmethod
    def of(
        cls,
        tiles: Tiles,
        size: int,
        columns: Array,
        observed: Observations,
        *,
        sharded: bool,
        over_processes: bool,
    ) -> Self:
        """Over processes, `tiles` are this process's own, and every process has as many."""
        over_devices = sharded and jax.local_device_count() > 1
        threads = parallel.core_count() if in_stages() and not over_devices else 1
        workers = jax.local_device_count() if over_devices else threads
        first = jax.process_index() * len(tiles.rows) if over_processes else 0
        stack, rows = _filled(tiles, columns, observed, first, size, workers=workers)
        if over_processes:
            rows = np.concatenate(parallel.gather(rows))  # type: ignore[assignment]
        if parallel.is_traced():
            parts = [stack]
        elif over_devices:
            parts = [parallel.to_devices(stack, split=True)]
        else:
            length = len(stack.rows) // threads
            cuts = (slice(length * thread, length * (thread + 1)) for thread in range(threads))
            parts = [jax.device_put(jax.tree.map(lambda a, c=c: a[c], stack)) for c in cuts]
        return cls(parts, _places(rows, size=size), over_devices, over_processes)

    def map(self, function: Callable[[Tile, Shared], Result], shared: Shared) -> Result:
        """`function(tile, shared)` for every tile. Its results for each row, in the rows' order."""
        run = partial(_map_tiles, function=function, over_devices=self.over_devices)
        pieces = parallel.map_shards(run, self.parts, shared)
        if self.over_processes:
            pieces = [piece for process in parallel.gather(pieces) for piece in process]
        return _joined(pieces, self.places)


@stage
def _filled(
    tiles: Tiles, columns: Array, observed: Observations, first: int, size: int, *, workers: int
) -> tuple[Tile, Array]:
    """The tiles with their ratings, repeated as far as it takes to give each worker as many."""
    count = len(tiles.rows)
    numbers = jnp.arange(count + -count % workers, dtype=jnp.int32) % count
    rows, owners, entries = (take(leaf, numbers) for leaf in jax.tree.leaves(tiles))
    entries += 1  # so that padding finds a first rating, of weight 0
    ratings = jax.tree.map(
        lambda leaf: take(jnp.concat([jnp.zeros(1, leaf.dtype), leaf]), entries),
        (columns, observed),
    )
    return Tile(first + numbers, jnp.minimum(rows, size - 1), owners, *ratings), rows.ravel()


@stage
def _places(rows: Array, *, size: int) -> Array:
    places = jnp.arange(len(rows), dtype=jnp.int32)
    return jnp.zeros(size, jnp.int32).at[rows].set(places, mode="drop")


@stage
def _joined(pieces: list[Result], places: Array) -> Result:
    def join(*parts: Array) -> Array:
        return take(jax.lax.collapse(jnp.concat(parts), 0, 2), places)

    return jax.tree.map(join, *pieces)


@partial(parallel.jit_for_threads, static_argnames=["function", "over_devices"])
def _map_tiles(tiles: Tile, shared: Any, function: Callable, over_devices: bool) -> Any:
    def map_part(tiles: Tile, shared: Any) -> Any:
        return parallel.map_runs(lambda tile: function(tile, shared), tiles)

    return (parallel.split_over_devices(map_part) if over_devices else map_part)(tiles, shared)
