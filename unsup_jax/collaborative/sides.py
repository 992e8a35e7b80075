"""All of one side's tiles, spread over cores, or over devices and processes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.collaborative.feedback import Observations
from unsup_jax.collaborative.rows import Tile
from unsup_jax.parallel.arrays import namespace, put
from unsup_jax.ratings.tiling import Tiles


class Side:
    """The ratings grouped by user, or by item. How they are spread changes no result.

    Over processes, `tiles` are this process's own, and every process has as many.
    """

    def __init__(
        self,
        tiles: Tiles,
        size: int,
        columns: Any,
        observed: Observations,
        *,
        over_devices: bool,
        over_processes: bool,
    ) -> None:
        xp = namespace(columns)
        self.plain = xp is np
        self.over_devices, self.over_processes = over_devices, over_processes
        first = jax.process_index() * len(tiles.rows) if over_processes else 0
        threads = parallel.core_count() if self.plain and not over_devices else 1
        workers = jax.local_device_count() if over_devices else threads

        # Padding, at position -1, finds this added rating with a weight of 0.
        ratings = jax.tree.map(lambda leaf: xp.pad(leaf, (0, 1)), (columns, observed))

        def part(numbers: np.ndarray) -> Tile:
            rows, owners, entries = (leaf[numbers] for leaf in jax.tree.leaves(tiles))
            filled = jax.tree.map(lambda leaf: xp.take(leaf, entries), ratings)
            stack = Tile(first + numbers, xp.minimum(rows, size - 1), owners, *filled)
            if over_devices and self.plain:
                return parallel.to_devices(stack, split=True)
            return jax.device_put(stack)

        # Tiles repeat as far as it takes to give each worker as many.
        count = len(tiles.rows)
        numbers = np.arange(count + -count % workers, dtype=np.int32) % count
        self.parts = [part(share) for share in numbers.reshape(threads, -1)]
        rows = tiles.rows[numbers].ravel()
        if over_processes:
            rows = np.concatenate(parallel.gather(rows))
        self.places = put(xp.zeros(size + 1, int), rows, xp.arange(len(rows)))[:size]

    def map(self, function: Callable[[Tile, Any], Any], shared: Any) -> Any:
        """`function(tile, shared)` for every tile. Its results for each row, in the rows' order."""
        run = partial(_map_tiles, shared=shared, function=function, over_devices=self.over_devices)
        if not self.plain:
            pieces = [run(self.parts[0])]
        else:
            pieces = jax.tree.map(np.asarray, parallel.map_threads(run, self.parts))
        if self.over_processes:
            pieces = [piece for process in parallel.gather(pieces) for piece in process]

        def join(*parts: Any) -> Any:
            xp = namespace(parts[0])
            return xp.take(xp.concat(parts).reshape(-1, *parts[0].shape[2:]), self.places, axis=0)

        return jax.tree.map(join, *pieces)


@partial(parallel.jit_for_threads, static_argnames=["function", "over_devices"])
def _map_tiles(tiles: Tile, shared: Any, function: Callable, over_devices: bool) -> Any:
    def map_part(tiles: Tile, shared: Any) -> Any:
        longest_vector = max(leaf.shape[-1] for leaf in jax.tree.leaves(shared) if leaf.ndim == 2)
        gathered = 4 * tiles.columns[0].size * longest_vector
        return parallel.map_runs(lambda tile: function(tile, shared), tiles, bytes_per_run=gathered)

    return (parallel.split_over_devices(map_part) if over_devices else map_part)(tiles, shared)
