"""Answering a request of any number of rows, with few compilations or none."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from unsup_jax.parallel.blocks import map_padded
from unsup_jax.parallel.chunks import map_chunks
from unsup_jax.parallel.cores import jit_for_threads
from unsup_jax.parallel.host import on_host
from unsup_jax.parallel.inputs import is_traced
from unsup_jax.parallel.schedules import on_cpu

Result = TypeVar("Result")

HOST_BATCHES = 8  # NumPy has finished this many well before XLA has compiled one


def serve(
    function: Callable[..., Result],
    shared: tuple[Any, ...],
    rows: tuple[Any, ...],
    size: int,
    *,
    host_rows: int | None = None,
    **static: Any,
) -> Result:
    """`function(*shared, *rows, **static)`, plain `jnp` code, on `size` rows at a time, joined.

    Under a trace it is a loop in the caller's program. An eager call uses all cores and gives NumPy
    arrays: on a CPU, up to `host_rows` rows (8 batches) run in NumPy, and more share one compiled
    program whatever their number. Rows of zeros pad a batch. Products have full precision.
    """
    program = partial(_compiled, function, tuple(static.items()))
    if is_traced(shared, rows):
        return map_chunks(lambda *batch: program(*shared, *batch), size, *rows)

    leaves, structure = jax.tree.flatten(rows)
    count = len(leaves[0])
    if not on_cpu() and all(isinstance(leaf, jax.Array) for leaf in leaves):
        return _on_device(function, tuple(static.items()), size, shared, rows)
    few = count <= (HOST_BATCHES * size if host_rows is None else host_rows)
    if few or not on_cpu():
        size = min(size, 1 << max(count - 1, 0).bit_length())  # few shapes to trace
    if few and on_cpu():
        program, shared = partial(on_host, function, **static), jax.tree.map(np.asarray, shared)
    else:
        shared = jax.device_put(shared)

    def of_batch(used: int, *batch: np.ndarray) -> Result:
        return program(*shared, *jax.tree.unflatten(structure, batch))

    return map_padded(of_batch, [np.asarray(leaf) for leaf in leaves], size)


@partial(jit_for_threads, static_argnums=(0, 1))
def _compiled(function: Callable[..., Result], static: Any, *arguments: Any) -> Result:
    with jax.default_matmul_precision("highest"):
        return function(*arguments, **dict(static))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _on_device(
    function: Callable[..., Result], static: Any, size: int, shared: Any, rows: Any
) -> Result:
    """Rows that are on an accelerator stay there, and so do their results."""
    return serve(function, shared, rows, size, **dict(static))
