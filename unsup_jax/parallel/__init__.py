"""Cores, devices and processes: written once, used by every method."""

from unsup_jax.parallel.blocks import aligned_empty, map_padded
from unsup_jax.parallel.cores import (
    Progress,
    core_count,
    in_turn,
    jit_for_threads,
    map_runs,
    map_threads,
    on_cpu,
)
from unsup_jax.parallel.devices import device_memory, split_over_devices, to_devices
from unsup_jax.parallel.inputs import as_matrix, as_numbers, host_generator, is_traced
from unsup_jax.parallel.processes import connect, failing_together, gather, share, total
from unsup_jax.parallel.rows import Rows, as_rows, needs_blocks

__all__ = [
    "Progress",
    "Rows",
    "aligned_empty",
    "as_matrix",
    "as_numbers",
    "as_rows",
    "connect",
    "core_count",
    "device_memory",
    "failing_together",
    "gather",
    "host_generator",
    "in_turn",
    "is_traced",
    "jit_for_threads",
    "map_padded",
    "map_runs",
    "map_threads",
    "needs_blocks",
    "on_cpu",
    "share",
    "split_over_devices",
    "to_devices",
    "total",
]
