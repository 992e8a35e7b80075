"""Checks on arguments. Shapes are checked always, values only where they are concrete."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.parallel import as_matrix as as_matrix
from unsup_jax.parallel import as_numbers as as_numbers
from unsup_jax.parallel import device_memory
from unsup_jax.parallel import is_traced as is_traced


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
    if not isinstance(value, jax.core.Tracer) and not low <= np.asarray(value) <= high:
        allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {allowed}, but is {value}")


def require_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}")


def require_memory(needed: float, job: str) -> None:
    """Refuse at once a job that needs more bytes than the device has."""
    if needed > (present := device_memory()):
        raise MemoryError(
            f"{job} needs about {needed / 1e9:,.1f} GB, but the device has {present / 1e9:,.1f} GB"
        )
