"""Working in float64 during an eager call, whatever JAX's setting."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.core import checks


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`, whose keywords are static. An eager call keeps float64, and gives NumPy.

    A TPU has no float64, and stays in float32.
    """

    @functools.cache
    def compiled(**static: Any) -> Callable[..., Any]:
        return jax.jit(functools.partial(function, **static))

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> Any:
        if checks.is_traced(args):
            return compiled(**static)(*args)
        with jax.enable_x64(parallel.has_float64()):
            return jax.device_get(compiled(**static)(*unshared(args)))

    return call


def unshared(tree: Any) -> Any:
    """Views of NumPy arrays. JAX would reuse the float32 copy of one that a jit has closed over."""
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def in_default_float(tree: Any) -> Any:
    """`tree` in JAX's own float type, which is float32 unless the user has turned on x64."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    return jax.tree.map(lambda leaf: leaf.astype(dtype), tree)
