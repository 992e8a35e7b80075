"""What lets one piece of code run on NumPy arrays and on traced ones.

XLA takes some 20 ms to compile each small operation, and again for each new shape. So a plain call
compiles only heavy work, and runs the rest of the same code in NumPy.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.parallel.blocks import map_padded
from unsup_jax.parallel.cores import jit_for_threads, map_threads
from unsup_jax.parallel.inputs import is_traced
from unsup_jax.parallel.runs import in_turn

_BATCHES_WORTH_COMPILING = 8  # NumPy has finished this many well before XLA has compiled one


def namespace(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def as_arrays(tree: Any) -> Any:
    """`tree` with JAX leaves in a traced call, and with NumPy leaves in a plain one."""
    return jax.tree.map(jnp.asarray if is_traced(tree) else np.asarray, tree)


def look_up(table: Any, indices: Any, missing: Any = np.nan, axis: int = 0) -> Any:
    """The rows of `table` at `indices`, and `missing` where JAX would clamp or wrap an index."""
    xp = namespace(table, indices)
    known = (indices >= 0) & (indices < table.shape[axis])
    rows = xp.take(table, indices, axis, mode="clip")
    if xp is np and np.all(known):
        return rows
    return xp.where(xp.reshape(known, known.shape + (1,) * (table.ndim - axis - 1)), rows, missing)


def put(array: Any, index: Any, values: Any) -> Any:
    """`array` with `values` at `index`. A NumPy array is changed in place."""
    if namespace(array) is jnp:
        return array.at[index].set(values)
    array[index] = values
    return array


def sum_by(indices: Any, values: Any, length: int) -> Any:
    """For each index below `length`, the sum of its values."""
    if namespace(indices, values) is jnp:
        return jnp.bincount(indices, values, length=length)
    return np.bincount(indices, values, length).astype(values.dtype)


def loop(count: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """`state = step(number, state)` for each number below `count`."""
    if namespace(*jax.tree.leaves(state)) is jnp:
        return jax.lax.fori_loop(0, count, step, state)
    return reduce(lambda state, number: step(number, state), range(count), state)


def linalg(name: str, *matrices: Any) -> Any:
    """`linalg.<name>` of NumPy or JAX, on matrices or stacks of them. A CPU takes one at a time.

    jaxlib hands a batch to XLA's thread pool and waits, so two batches at once can deadlock.
    """
    xp = namespace(*matrices)
    function = getattr(xp.linalg, name)
    if xp is jnp:
        function = in_turn(function)
        for _ in matrices[0].shape[:-2]:
            function = jax.vmap(function)
    return function(*matrices)


def in_batches(function: Callable, shared: tuple, rows: tuple, size: int, **static: Any) -> Any:
    """`function(*shared, *rows, **static)` on `size` rows at a time, joined.

    A plain call uses all cores and gives NumPy arrays. For a few batches it runs `function` in
    NumPy; for more it compiles one program, whatever their number.
    """
    count = len(jax.tree.leaves(rows)[0])
    if count > _BATCHES_WORTH_COMPILING * size or is_traced(shared, rows):
        compiled = partial(_compiled, function, tuple(static.items()))
        return in_compiled_batches(compiled, shared, rows, size)
    shared, rows = as_arrays((shared, rows))

    def run(start: int) -> Any:
        batch = jax.tree.map(lambda leaf: leaf[start : start + size], rows)
        return function(*shared, *batch, **static)

    results = map_threads(run, range(0, max(count, 1), size))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def in_compiled_batches(compiled: Callable, shared: tuple, rows: tuple, size: int) -> Any:
    """`compiled(*shared, *rows)` on batches that are padded to `size` rows, joined."""
    leaves, structure = jax.tree.flatten(as_arrays(rows))
    shared = jax.device_put(shared)

    def run(batch: Any) -> Any:
        return compiled(*shared, *jax.tree.unflatten(structure, batch))

    if not is_traced(shared, rows):
        return map_padded(lambda _, *batch: run(batch), leaves, size)
    count = len(leaves[0])
    size = max(min(count, size), 1)
    padded = [jnp.pad(row, [(0, -count % size)] + [(0, 0)] * (row.ndim - 1)) for row in leaves]
    batches = [row.reshape(len(row) // size, size, *row.shape[1:]) for row in padded]
    results = jax.lax.map(run, batches)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], results)


@partial(jit_for_threads, static_argnums=(0, 1))
def _compiled(function: Callable, static: tuple, *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):
        return function(*arguments, **dict(static))
