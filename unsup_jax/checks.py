"""Checks on arguments. Shapes are checked always, values only where they are concrete."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil


def is_traced(*trees: Any) -> bool:
    """Whether the caller runs under jit, vmap or grad, where values cannot be looked at."""
    # Under jit even a constant becomes a tracer, which catches calls that close over their data.
    leaves = [*jax.tree.leaves(trees), jax.lax.stop_gradient(0.0)]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def as_numbers(values: Any, name: str) -> Any:
    """`values` as a real array. Tracers pass through; all else becomes NumPy, without narrowing."""
    if isinstance(values, jax.core.Tracer):
        return values
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufc":
            array = array.astype(np.float64)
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


def as_indices(values: Any, name: str, count: int | None = None, axes: Sequence[str] = ()) -> Any:
    """`values` as int32 indices below `count`. A message names a wrong one's place by `axes`.

    A wrong one that is traced becomes `count`, so that a gather with `mode="fill"` gives NaN.
    """
    traced = isinstance(values, jax.core.Tracer)
    values = values if traced else np.asarray(values)
    count = np.iinfo(np.int32).max if count is None else count
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be whole-number indices, but are of type {values.dtype}")
    if traced:
        indices = values.astype(jnp.int32)
        return jnp.where((indices == values) & (indices >= 0) & (indices < count), indices, count)
    valid = (values >= 0) & (values < count)
    if values.dtype.kind == "f":
        valid &= values == values.round()
    if not valid.all():
        index, place = first_fault(valid, axes)
        fault = (
            "not a whole-number index"
            if 0 <= values[index] < count
            else f"outside 0 to {count - 1}"
        )
        raise ValueError(f"{name} holds the index {values[index]}{place}, {fault}")
    return values.astype(np.int32, copy=False)


def first_fault(valid: Any, axes: Sequence[str]) -> tuple[tuple[Any, ...], str]:
    """The index of the first False in `valid`, and its place in words: " at row 3, column 1"."""
    index = np.unravel_index(np.argmin(valid), np.shape(valid))
    place = ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))
    return index, place and f" at {place}"


def require_finite(values: Any, name: str = "x") -> None:
    """Refuse NaN and infinity, naming the first. It costs a pass over the data."""
    if isinstance(values, jax.core.Tracer):
        return
    array = np.atleast_1d(values)
    finite = np.isfinite(array)
    if not finite.all():
        index, place = first_fault(finite, ("row", "column"))
        raise ValueError(f"{name} holds {'NaN' if np.isnan(array[index]) else 'infinity'}{place}")


def require_count(value: Any, name: str, *, least: int = 1) -> int:
    """`value` as the Python integer that an option which sets a shape has to be."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} sets a shape, so it must be static, not traced")
    if not isinstance(value, int | np.integer | jax.Array) or operator.index(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}")
    return operator.index(value)


def require_between(value: Any, name: str, low: float, high: float = math.inf) -> None:
    """Refuse a concrete number outside [low, high]."""
    if not isinstance(value, jax.core.Tracer) and not low <= value <= high:
        allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {allowed}, but is {value}")


def require_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}")


def device_memory() -> int:
    """Bytes of memory on the default device."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit") or psutil.virtual_memory().total


def require_memory(needed: float, job: str) -> None:
    """Refuse at once a job that needs more bytes than the device has."""
    if needed > (present := device_memory()):
        raise MemoryError(
            f"{job} needs about {needed / 1e9:,.1f} GB, but the device has {present / 1e9:,.1f} GB"
        )
