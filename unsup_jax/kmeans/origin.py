"""Keeping float32 accurate on data far from zero, such as timestamps."""

from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.parallel import aligned_empty
from unsup_jax.parallel.arrays import namespace


def origin_of(x: Any) -> Any:
    """What to subtract from `x`: 0, but for columns that lie farther from 0 than they are wide."""
    xp = namespace(x)
    sample = x[:: len(x) // 1024 + 1].astype(float)
    low, high = sample.min(0), sample.max(0)
    nearest_to_zero = xp.clip(0, low, high)
    return xp.where(xp.abs(nearest_to_zero) > 4 * (high - low), nearest_to_zero, 0)


def shifted(x: Any, origin: Any) -> jax.Array:
    """`x - origin` in JAX's precision. Of a NumPy array it is taken before narrowing."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    if not isinstance(x, np.ndarray) or not isinstance(origin, np.ndarray):
        return jnp.asarray(x - origin, dtype)
    # A CPU uses this memory as it is, and NumPy's huge pages make scattered rows quicker to read.
    result = aligned_empty(x.shape, np.dtype(dtype))
    with np.errstate(over="ignore"):
        result[...] = x - origin if origin.any() else x
    return jax.device_put(result)


def precision_of(*arrays: Any) -> Any:
    """A context in which JAX computes in float64 if float32 cannot hold these arrays' types."""
    wide = not all(np.can_cast(array.dtype, np.float32) for array in arrays)
    return jax.enable_x64() if wide else nullcontext()


def narrowed(values: Any) -> Any:
    """`values` as a JAX array if that loses nothing, and otherwise as NumPy float64."""
    values = np.asarray(values)
    with np.errstate(over="ignore"):
        narrow = values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
    return jax.device_put(narrow) if np.array_equal(narrow, values) else values
