"""Summing or mapping a pure function over blocks of rows, wherever the rows are."""

import dataclasses
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property, lru_cache
from typing import Any, Self

import jax
import numpy as np

from unsup_jax.parallel import processes
from unsup_jax.parallel.blocks import ALIGNMENT, Scratch
from unsup_jax.parallel.cores import jit_for_threads, map_threads
from unsup_jax.parallel.devices import device_memory, split_over_devices, to_devices
from unsup_jax.parallel.inputs import as_matrix, as_numbers, host_generator
from unsup_jax.parallel.schedules import on_cpu

CPU_BLOCK_NUMBERS = 2**20  # 4 MB: a call's overhead vanishes, and the block is still in cache
ACCELERATOR_BLOCK_NUMBERS = 2**26
SMALL_FILE_NUMBERS = 2**25  # a file up to this size is read once and kept
LANES = 32  # partial sums; not the number of cores, so that rounding is the same on any machine


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """A table of numbers that is worked on a block at a time, on all cores and local devices.

    `source` is an array, a memory map, or anything with a `shape` that gives an array when sliced.
    The last two are read again on every pass, so memory does not grow with their size. After
    `split` or `joined` the rows belong to all processes, and all must make the same calls.
    """

    source: Any
    weights: Any = None
    _: dataclasses.KW_ONLY
    origin: Any = 0.0
    scale: Any = 1.0
    widen: bool = True  # whether, with x64 on, a float32 source gives float64 blocks
    gaps: bool = False  # whether NaN stands for a missing value, and so is no fault
    checked: bool = True  # whether a first pass refuses NaN and infinity
    window: range | None = None  # the rows of the source that are in use, if not all
    counts: tuple[int, ...] = ()  # how many rows each process holds, if they are shared
    _staged: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        shape = tuple(self.source.shape)
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"x must have shape (rows, columns) and not be empty, but is {shape}")
        if self.weights is not None and np.shape(self.weights) != shape[:1]:
            raise ValueError(f"weights has shape {np.shape(self.weights)} for {shape[0]} rows")

    @property
    def shape(self) -> tuple[int, int]:
        """Rows, those of other processes included, and columns."""
        return sum(self.counts) or len(self.own), self.source.shape[1]

    @property
    def own(self) -> range:
        """The numbers of the rows that this process holds."""
        first = sum(self.counts[: jax.process_index()])
        return range(first, first + len(self._window))

    @cached_property
    def own_weights(self) -> np.ndarray:
        """The weights of this process's rows."""
        if self.weights is None:
            return np.broadcast_to(1.0, len(self.own))
        weights = as_numbers(self.weights, "weights")
        if not (finite := np.isfinite(weights)).all():
            row = finite.argmin()
            raise ValueError(f"weights holds {_in_words(weights[row])} at row {row}")
        if weights.min() < 0:
            raise ValueError(f"every weight must be at least 0, but is {weights.min()}")
        return weights[self._window.start : self._window.stop]

    @property
    def is_private_file(self) -> bool:
        """Whether the rows are neither in memory nor shared with other processes."""
        return type(self.source) is not np.ndarray and not self.counts

    def split(self) -> Self:
        """Give each process a part of a source that all can reach. It reads no other part."""
        if self.shape[0] < jax.process_count():
            raise ValueError(
                f"{self.shape[0]} rows are too few for {jax.process_count()} processes"
            )
        return self.replace(window=processes.share(self._window)).joined()

    def joined(self) -> Self:
        """Treat the different rows that each process has loaded as one table, in process order."""
        counts, columns = np.transpose(processes.gather(np.array([len(self.own), self.shape[1]])))
        if len(set(columns)) > 1:
            raise ValueError(f"the processes hold different numbers of columns: {columns}")
        return self.replace(counts=tuple(counts.tolist()))

    def shifted(self, origin: Any, scale: Any = 1.0) -> Self:
        """Blocks hold `(x - origin) / scale`, worked out before narrowing to JAX's precision."""
        return self.replace(origin=origin, scale=scale)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def sum(self, function: Callable[..., Any], *args: Any, **static: Any) -> Any:
        """Add up `function(block, weights, *args, **static)` over all rows, in float64.

        Every block has one shape; the rows that pad the last have weight 0.
        """
        compiled, args, scratch = _compile(function, True, **static), to_devices(args), Scratch()

        def add_up(lane: range) -> Any:
            sums = None
            for start in lane:
                parts = jax.device_get(compiled(self._block(start, scratch), *args))
                parts = jax.tree.map(lambda part: part.sum(axis=0, dtype=np.float64), parts)
                sums = parts if sums is None else jax.tree.map(np.add, sums, parts)
            return sums

        with self.together():
            lanes = [self._starts[lane::LANES] for lane in range(min(LANES, len(self._starts)))]
            sums = jax.tree.map(lambda *parts: sum(parts), *map_threads(add_up, lanes))
        return self.total(sums)

    def map(self, function: Callable[..., Any], *args: Any, **static: Any) -> Any:
        """`function(block, weights, *args, **static)`, one result for each of its own rows."""
        compiled, args, scratch = _compile(function, False, **static), to_devices(args), Scratch()

        results: list[np.ndarray] = []
        making = threading.Lock()

        def store(start: int) -> Any:
            parts, structure = jax.tree.flatten(compiled(self._block(start, scratch), *args))
            with making:
                if not results:
                    results.extend(np.empty((len(self.own), *a.shape[1:]), a.dtype) for a in parts)
            for result, part in zip(results, parts, strict=True):
                result[start : start + len(part)] = np.asarray(part)[: len(result) - start]
            return structure

        with self.together():
            return jax.tree.unflatten(map_threads(store, self._starts)[0], results)

    def take(self, indices: Any) -> tuple[np.ndarray, np.ndarray]:
        """The rows with these numbers, as the source holds them, and their weights.

        Shared rows reach every process. There the numbers may also be each one's own, ascending.
        """
        indices = np.asarray(indices, np.int64)
        if type(self.source) is np.ndarray and not self.counts:
            x = as_numbers(self.source[self._window.start + indices], "x")
            taken = x, self.own_weights[indices]
        else:
            taken = self._take_by_block(indices)
        if not self._allows(taken[0]).all():
            self.require_finite()
        return taken

    def require_finite(self) -> None:
        """Read every row once, which refuses NaN and infinity by their place in the source."""
        self.replace(checked=True).sum(_count)

    def gather(self, tree: Any) -> list[Any]:
        """The `tree` of each process that holds some of these rows."""
        return processes.gather(tree) if self.counts else [tree]

    def total(self, tree: Any) -> Any:
        """The sum of `tree` over the processes that hold some of these rows."""
        return processes.total(tree) if self.counts else tree

    def sample(self, key: jax.Array, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`take` of `count` distinct random rows, or of all if there are no more than that."""
        generator = host_generator(key)
        size = self.shape[0]
        return self.take(np.sort(generator.choice(size, min(count, size), replace=False)))

    @property
    def _window(self) -> range:
        return self.window or range(self.source.shape[0])

    @cached_property
    def _starts(self) -> range:
        """Where blocks begin. Their size is a power of two, so that few shapes ever compile."""
        rows, devices = len(self.own), jax.local_device_count()
        if on_cpu():
            most = min(CPU_BLOCK_NUMBERS // self.shape[1], max(rows // (8 * devices), 1024))
        else:
            most = min(ACCELERATOR_BLOCK_NUMBERS // self.shape[1], 2 * rows // devices)
        return range(0, rows, devices << max(most.bit_length() - 1, 0))

    @cached_property
    def _keeps_blocks(self) -> bool:
        numbers = len(self.own) * self.shape[1]
        if type(self.source) is np.ndarray:
            return 16 * numbers <= device_memory()
        return numbers <= SMALL_FILE_NUMBERS

    def together(self) -> Any:
        """A context whose errors reach the other processes that hold some of these rows."""
        return processes.failing_together() if self.counts else nullcontext()

    def _take_by_block(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(indices, kind="stable")
        own = indices[order] - self.own.start
        own = own[(own >= 0) & (own < len(self.own))]

        def pick(start: int) -> np.ndarray:
            low, high = np.searchsorted(own, [start, start + self._starts.step])
            return self._read(start)[own[low:high] - start]

        with self.together():
            wanted = np.unique(own // self._starts.step) * self._starts.step
            x = np.concatenate(map_threads(pick, wanted.tolist() or [0]))
            weights = self.own_weights[own]
        taken = jax.tree.map(lambda *parts: np.concatenate(parts), *self.gather((x, weights)))
        if (np.diff(indices) >= 0).all():
            return taken
        return jax.tree.map(lambda array: array[np.argsort(order)], taken)

    def _allows(self, values: np.ndarray) -> np.ndarray:
        return ~np.isinf(values) if self.gaps else np.isfinite(values)

    def _read(self, start: int) -> np.ndarray:
        rows = self._window[start : start + self._starts.step]
        return as_numbers(self.source[rows.start : rows.stop], "x")

    def _block(self, start: int, scratch: Scratch) -> tuple[Any, Any]:
        """The padded block that begins at `start`, and its weights."""
        name = start, jax.dtypes.canonicalize_dtype(float)
        if staged := self._staged.get(name):
            return staged
        # Kept from the second pass on, so that a single pass makes no copy of the data.
        seen = name in self._staged
        if keep := seen and self._keeps_blocks:
            scratch = Scratch()
        raw = self._read(start)
        block = self._prepared(raw, scratch)
        if self.checked and not seen:
            _require(self._allows(block[: len(raw)]), raw, self._window[start])
        weights = scratch.empty("weights", block.shape[:1], block.dtype)
        weights[: len(raw)], weights[len(raw) :] = self.own_weights[start : start + len(raw)], 0
        self._staged[name] = to_devices((block, weights), split=True) if keep else None
        return self._staged[name] or (block, weights)

    def _prepared(self, raw: np.ndarray, scratch: Scratch) -> np.ndarray:
        """`raw` shifted, narrowed and padded, with as few copies as that takes."""
        stays_narrow = raw.dtype == np.float32 and not self.widen
        dtype = raw.dtype if stays_narrow else jax.dtypes.canonicalize_dtype(float)
        scaled, moved = np.any(self.scale != 1), np.any(self.origin)
        usable = raw.dtype == dtype and raw.flags.c_contiguous and not raw.ctypes.data % ALIGNMENT
        if usable and len(raw) == self._starts.step and not (scaled or moved):
            return raw
        block = scratch.empty("block", (self._starts.step, raw.shape[1]), dtype)
        used = block[: len(raw)]
        with np.errstate(over="ignore", invalid="ignore"):
            if scaled:
                used[:] = (raw - np.asarray(self.origin, np.float64)) / self.scale
            elif moved:
                np.subtract(raw, _narrowest(self.origin, raw.dtype, dtype), out=used)
            else:
                used[:] = raw
        block[len(raw) :] = used[0]  # a real row, on which any function is finite
        return block


def needs_blocks(x: Any) -> bool:
    """Whether `x` is in a file or spread over devices, so that it must not be read whole."""
    if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer):
        return not x.is_fully_addressable
    return isinstance(x, Rows | np.memmap)


def as_rows(x: Any, weights: Any = None) -> Rows:
    """`x` as `Rows`. Of an array that is sharded over processes, each takes the rows it holds."""
    if isinstance(x, Rows):
        return x if weights is None else x.replace(weights=weights)
    if isinstance(x, jax.Array) and not x.is_fully_addressable:
        if x.sharding.shard_shape(x.shape) != (len(x) // len(x.sharding.device_set), *x.shape[1:]):
            raise ValueError("an array that spans processes must be sharded by row, and only so")
        shards = sorted(x.addressable_shards, key=lambda shard: shard.index[0].start)
        return Rows(np.concatenate([shard.data for shard in shards]), weights).joined()
    return Rows(x if isinstance(x, np.memmap) else as_matrix(x), weights)


@lru_cache(maxsize=256)
def _compile(function: Callable[..., Any], summed: bool, /, **static: Any) -> Any:
    def on_device(block: tuple[jax.Array, jax.Array], *args: Any) -> Any:
        result = function(*block, *args, **static)
        return (
            jax.tree.map(lambda part: jax.lax.expand_dims(part, [0]), result) if summed else result
        )

    return jit_for_threads(split_over_devices(on_device))


def _count(block: jax.Array, weights: jax.Array) -> jax.Array:
    return weights.sum()


def _narrowest(origin: Any, *dtypes: np.dtype) -> np.ndarray:
    """`origin` in float32 where that loses nothing, which makes the subtraction much faster."""
    origin = np.asarray(origin, np.float64)
    narrow = origin.astype(np.float32)
    return narrow if np.result_type(*dtypes) == np.float32 and (narrow == origin).all() else origin


def _in_words(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"too large {value}"


def _require(allowed: np.ndarray, raw: np.ndarray, first_row: int) -> None:
    if not allowed.all():
        row, column = np.unravel_index(allowed.argmin(), allowed.shape)
        found = _in_words(raw[row, column])
        raise ValueError(f"x holds {found} at row {first_row + row}, column {column}")
