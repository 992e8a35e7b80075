"""Splitting one call over the devices of this process."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from unsup_jax.parallel import quotas
from unsup_jax.parallel.schedules import device

_AXIS = "devices"


def device_memory() -> int:
    """Bytes of memory on the default device."""
    statistics = device().memory_stats() or {}
    return statistics.get("bytes_limit") or quotas.memory()


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (_AXIS,))


def split_over_devices(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run `function(part, *shared)` on every local device, each on its part of the leading axis.

    The parts' results are joined along their leading axis. Traceable.
    """
    if jax.local_device_count() == 1:
        return function

    def split(whole: Any, *shared: Any) -> Any:
        parts = PartitionSpec(_AXIS)
        specs = (parts, *[PartitionSpec()] * len(shared))
        mapped = jax.shard_map(
            function, mesh=_mesh(), in_specs=specs, out_specs=parts, check_vma=False
        )
        return mapped(whole, *shared)

    return split


def to_devices(tree: Any, *, split: bool = False) -> Any:
    """Put a copy of `tree` on every local device, or with `split` a part of its leading axis."""
    if jax.local_device_count() == 1:
        return jax.device_put(tree)
    spec = PartitionSpec(_AXIS) if split else PartitionSpec()
    return jax.device_put(tree, NamedSharding(_mesh(), spec))
