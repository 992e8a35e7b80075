"""Running `jnp` code in NumPy.

XLA takes some 20 ms to compile each small operation, and again for each new shape. Tracing is far
cheaper, so a small request is traced, and its operations are carried out by their NumPy twins.
Where a call runs never depends on earlier calls: the two round differently, and a repeat must not.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import jax
import numpy as np

from unsup_jax.parallel.inputs import is_traced
from unsup_jax.parallel.schedules import on_cpu
from unsup_jax.parallel.translation import Program, translate

Result = TypeVar("Result")


def on_host(function: Callable[..., Result], *args: Any, **static: Any) -> Result:
    """`function(*args, **static)` on pytrees of arrays, with nothing compiled and NumPy results.

    Under a trace it is just that call. With x64 on it computes in float64, whatever the device. A
    function that uses an operation with no twin in primitives.py is compiled after all.
    """
    leaves, structure = jax.tree.flatten(args)
    if is_traced(leaves):
        return function(*args, **static)
    leaves = [np.asarray(leaf) for leaf in leaves]
    types = tuple([(leaf.shape, leaf.dtype) for leaf in leaves])
    settings = jax.enable_x64.value, on_cpu()
    program, dtypes, results = _traced(function, tuple(static.items()), structure, types, settings)
    with np.errstate(all="ignore"):
        found = map(np.asarray, program(*map(np.asarray, leaves, dtypes)))
    return jax.tree.unflatten(results, [a if a.flags.writeable else a.copy() for a in found])


def precisely(function: Callable[..., Result], *args: Any, **static: Any) -> Result:
    """`on_host` in float64, also for arrays that a trace closes over."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args)):
        return function(*args, **static)
    with jax.core.eval_context(), jax.enable_x64(True):
        return on_host(function, *args, **static)


@lru_cache(maxsize=256)
def _traced(
    function: Callable[..., Any], static: Any, structure: Any, types: Any, settings: Any
) -> tuple[Program, list[np.dtype], Any]:
    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves), **dict(static))

    arrays = [jax.ShapeDtypeStruct(s, jax.dtypes.canonicalize_dtype(t)) for s, t in types]
    jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(*arrays)
    try:
        program = translate(jaxpr)
    except NotImplementedError:
        program = jax.jit(lambda *leaves: jax.tree.leaves(flat(*leaves)))
    return program, [array.dtype for array in arrays], jax.tree.structure(shapes)
