"""The only code that knows the backend: the schedule, chunks, threads, devices and processes."""

from unsup_jax.parallel.blocks import aligned_empty, map_padded
from unsup_jax.parallel.chunks import fold_chunks, map_chunks, sum_chunks
from unsup_jax.parallel.cores import Progress, core_count, jit_for_threads, map_shards, map_threads
from unsup_jax.parallel.devices import device_memory, split_over_devices, to_devices
from unsup_jax.parallel.host import on_host, precisely
from unsup_jax.parallel.inputs import as_matrix, as_numbers, host_generator, is_sparse, is_traced
from unsup_jax.parallel.processes import connect, failing_together, gather, share, total
from unsup_jax.parallel.rows import Rows, as_rows, needs_blocks
from unsup_jax.parallel.runs import batch_width, if_needed, in_turn, linalg, map_runs, width
from unsup_jax.parallel.schedules import by_schedule, has_float64, on_cpu, schedule
from unsup_jax.parallel.serving import serve
from unsup_jax.parallel.windows import fits_in_place, map_in_place

__all__ = [
    "Progress",
    "Rows",
    "aligned_empty",
    "as_matrix",
    "as_numbers",
    "as_rows",
    "batch_width",
    "by_schedule",
    "connect",
    "core_count",
    "device_memory",
    "failing_together",
    "fits_in_place",
    "fold_chunks",
    "gather",
    "has_float64",
    "host_generator",
    "if_needed",
    "in_turn",
    "is_sparse",
    "is_traced",
    "jit_for_threads",
    "linalg",
    "map_chunks",
    "map_in_place",
    "map_padded",
    "map_runs",
    "map_shards",
    "map_threads",
    "needs_blocks",
    "on_cpu",
    "on_host",
    "precisely",
    "schedule",
    "serve",
    "share",
    "split_over_devices",
    "sum_chunks",
    "to_devices",
    "total",
    "width",
]
