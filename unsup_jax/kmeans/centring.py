"""Entry: keeping float32 accurate on data far from zero, such as timestamps."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel


def origin_of(x: Any) -> Any:
    """What to subtract from `x`: 0, but for columns that lie farther from 0 than they are wide.

    JAX's precision holds it exactly, so that it passes through a compiled program unchanged.
    """
    xp = np if isinstance(x, np.ndarray) else jnp
    sample = x[:: len(x) // 128 + 1]
    low, high = sample.min(0).astype(float), sample.max(0).astype(float)
    nearest_to_zero = xp.clip(0, low, high)
    with np.errstate(over="ignore", invalid="ignore"):
        origin = xp.where(xp.abs(nearest_to_zero) > 4 * (high - low), nearest_to_zero, 0)
        return origin.astype(float_type()).astype(origin.dtype)


def shifted(x: Any, origin: Any) -> Any:
    """`x - origin` in JAX's precision. Of NumPy arrays it is taken before narrowing."""
    with np.errstate(over="ignore", invalid="ignore"):
        return (x - origin).astype(float_type())


def float_type() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def precision_of(*arrays: Any) -> AbstractContextManager[Any]:
    """A context in which JAX computes in float64 if float32 cannot hold these arrays' types."""
    wide = not all(np.can_cast(array.dtype, np.float32) for array in arrays)
    return jax.enable_x64() if wide and parallel.has_float64() else nullcontext()


def narrowed(tree: Any) -> Any:
    """Each leaf as a JAX array if that loses nothing, and otherwise as NumPy float64."""
    leaves, structure = jax.tree.flatten(tree)
    exact = {}
    for place, leaf in enumerate(leaves):
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        if not (isinstance(leaf, Array) and leaf.dtype == dtype):
            leaves[place] = wide = np.asarray(leaf)
            with np.errstate(over="ignore"):
                narrow = wide.astype(dtype, copy=False)
            if narrow is wide or (narrow == wide).all():
                exact[place] = narrow
    placed = jax.device_put(exact)  # one call for all, which is several times as quick
    return jax.tree.unflatten(structure, [placed.get(i, leaf) for i, leaf in enumerate(leaves)])
