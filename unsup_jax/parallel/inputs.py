"""What arrives at a call: tracers, or values that the host can look at."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


def is_traced(*trees: Any) -> bool:
    """Whether the caller runs under jit, vmap or grad, where values cannot be looked at."""
    # Not by the arguments alone, since a function among them may close over a tracer.
    return get_opaque_trace_state() != _EAGER or any(
        isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees)
    )


def is_sparse(values: Any) -> bool:
    """Whether `values` is one of SciPy's or JAX's sparse matrices. It imports neither."""
    return hasattr(type(values), "todense")


def as_numbers(values: Any, name: str) -> Any:
    """`values` as a real array. Tracers pass through; all else becomes NumPy, without narrowing."""
    if isinstance(values, jax.core.Tracer):
        return values
    if is_sparse(values):  # NumPy would fetch a BCOO matrix's entries one by one
        raise ValueError(f"{name} must be a dense array of numbers, not a {type(values).__name__}")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufc":
            array = array.astype(np.float32 if array.dtype == jax.dtypes.bfloat16 else np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of numbers: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must hold real numbers, not complex ones")
    return array


def as_matrix(values: Any, name: str = "x", *, columns: int | None = None) -> Any:
    """`values` (an array, nested lists or a data frame) as a non-empty rows × columns array."""
    matrix = as_numbers(values, name)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, columns), but has shape {matrix.shape}")
    if matrix.size == 0:
        raise ValueError(f"{name} is empty: its shape is {matrix.shape}")
    if columns is not None and matrix.shape[1] != columns:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but the model has {columns}")
    return matrix


def host_generator(key: jax.Array) -> np.random.Generator:
    """A NumPy generator that `key` determines, for draws that need compile nothing."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
