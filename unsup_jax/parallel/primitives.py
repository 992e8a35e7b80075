"""The NumPy twin of each JAX primitive that small requests use. Their results are cast later."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from jax import lax
from numpy import ndarray
from numpy.lib.stride_tricks import as_strided


def _select(which: ndarray, *cases: ndarray) -> ndarray:
    if len(cases) != 2:
        return np.choose(which, cases)
    count = np.count_nonzero(which)  # most masks guard against what never happens
    if count in (0, which.size) and cases[bool(count)].shape == np.broadcast(which, *cases).shape:
        return cases[bool(count)].copy()
    return np.where(which, cases[1], cases[0])


_SAME_NAMES = ["abs", "add", "ceil", "cos", "exp", "expm1", "floor", "log", "log1p", "sign", "sin"]
_SAME_NAMES += ["log2", "sinh", "sqrt", "square", "tanh"]
ELEMENTWISE: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _SAME_NAMES} | {
    "asinh": np.arcsinh,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "pow": np.power,
    "rem": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "is_finite": np.isfinite,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "logistic": lambda a: 1 / (1 + np.exp(-a)),
    "clamp": lambda low, a, high: np.clip(a, low, high),
    "select_n": _select,
    "convert_element_type": lambda a: a,
    "copy": np.copy,
}
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS |= {"and": np.bitwise_and, "or": np.bitwise_or}  # type: ignore[dict-item]


def _iota(*, shape: Any, dimension: int, **_: Any) -> ndarray:
    return np.broadcast_to(np.indices(shape, sparse=True)[dimension], shape)


def _slice(a: ndarray, *, start_indices: Any, limit_indices: Any, strides: Any) -> ndarray:
    return a[tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim))]


def _box(shape: Any, starts: Any, sizes: Any) -> tuple[slice, ...]:
    starts = [
        min(max(int(i), 0), n - size) for i, n, size in zip(starts, shape, sizes, strict=True)
    ]
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


def _update_slice(a: ndarray, part: ndarray, *starts: ndarray) -> ndarray:
    a[_box(a.shape, starts, part.shape)] = part
    return a


def _pad(a: ndarray, value: ndarray, *, padding_config: Any) -> ndarray:
    shape, inside, kept = [], [], []
    for n, (low, high, gap) in zip(a.shape, padding_config, strict=True):
        start, end = max(low, 0), max(low, 0) + max(n + gap * (n - 1), 0)
        shape.append(end + max(high, 0))
        inside.append(slice(start, end, gap + 1))
        kept.append(slice(max(-low, 0), end + high))
    whole = np.empty(shape, a.dtype)
    for axis, span in enumerate(inside):
        margins = [slice(span.start), slice(span.stop, None)] if span.step == 1 else [slice(None)]
        for margin in margins:
            whole[(slice(None),) * axis + (margin,)] = value
    whole[tuple(inside)] = a
    return whole[tuple(kept)]


def _dot(a: ndarray, b: ndarray, *, dimension_numbers: Any, **_: Any) -> ndarray:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    if not batch_a and a.ndim <= 2 and b.ndim <= 2 and len(summed_a) == 1:
        return (a if summed_a[0] else a.T) @ (b.T if summed_b[0] else b)

    def stacked(x: ndarray, batch: Any, summed: Any) -> tuple[ndarray, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        sizes = [[x.shape[axis] for axis in axes] for axes in (batch, free, summed)]
        flat = [math.prod(each) for each in sizes]
        return x.transpose(*batch, *free, *summed).reshape(flat), sizes[1]

    (left, rows), (right, columns) = stacked(a, batch_a, summed_a), stacked(b, batch_b, summed_b)
    # matmul would call BLAS once for each pair of vectors.
    product = left @ right.mT if rows or columns else np.einsum("bij,bij->b", left, right)
    return product.reshape([*(a.shape[axis] for axis in batch_a), *rows, *columns])


def _windows(
    a: ndarray, indices: ndarray, sizes: Any, indexed: Any, batch: Any, indices_batch: Any
) -> tuple[ndarray, tuple[ndarray, ...], Any]:
    """Every window of `a`, the clipped places of those asked for, and which lay inside."""
    axes, shape = [*indexed, *batch], indices.shape[:-1]
    counts = [a.shape[axis] - sizes[axis] + 1 for axis in axes]
    view = as_strided(a, (*counts, *sizes), (*(a.strides[axis] for axis in axes), *a.strides))
    asked = [indices[..., i] for i in range(len(indexed))]
    asked += [
        np.broadcast_to(np.indices(shape, sparse=True)[axis], shape) for axis in indices_batch
    ]
    places = tuple(np.minimum(np.maximum(i, 0), n - 1) for i, n in zip(asked, counts, strict=True))
    return view, places, reduce(np.logical_and, map(np.equal, asked, places), np.ones(shape, bool))


def _gather(
    a: ndarray,
    indices: ndarray,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Any,
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> ndarray:
    offsets, collapsed, indexed, batch, indices_batch = dimension_numbers
    whole_rows = indexed == collapsed == (0,) and slice_sizes[1:] == a.shape[1:] and not batch
    fills = mode == lax.GatherScatterMode.FILL_OR_DROP
    if whole_rows and not (fills and ((indices < 0) | (indices >= len(a))).any()):
        return _with_last_axes_at(np.asarray(a.take(indices[..., 0], 0, mode="clip")), offsets)
    view, places, inside = _windows(a, indices, slice_sizes, indexed, batch, indices_batch)
    # `take` is several times as fast as indexing, but copies a strided table first.
    by_rows = len(places) == 1 and view.flags.c_contiguous
    found = np.asarray(view.take(places[0], 0) if by_rows else view[places])
    if fills and not inside.all():
        found = np.where(inside.reshape(inside.shape + (1,) * a.ndim), found, fill_value)
    kept = [size for axis, size in enumerate(slice_sizes) if axis not in (*collapsed, *batch)]
    return _with_last_axes_at(found.reshape(inside.shape + tuple(kept)), offsets)


def _with_last_axes_at(a: ndarray, places: tuple[int, ...]) -> ndarray:
    last = tuple(range(a.ndim - len(places), a.ndim))
    return a if last == places else np.moveaxis(a, last, places)


def _scatter(combine: Callable[[ndarray, Any, ndarray], Any]) -> Callable[..., ndarray]:
    def scatter(
        a: ndarray,
        indices: ndarray,
        updates: ndarray,
        *,
        dimension_numbers: Any,
        mode: Any,
        **_: Any,
    ) -> ndarray:
        windowed, inserted, indexed, batch, indices_batch = dimension_numbers
        lengths = (updates.shape[axis] for axis in windowed)
        sizes = [1 if axis in (*inserted, *batch) else next(lengths) for axis in range(a.ndim)]
        view, places, inside = _windows(a, indices, sizes, indexed, batch, indices_batch)
        inside = np.asarray(inside | (mode == lax.GatherScatterMode.CLIP))
        updates = np.moveaxis(updates, windowed, range(inside.ndim, updates.ndim))
        places = tuple(np.asarray(place)[inside] for place in places) or (None,)  # type: ignore[assignment]
        combine(view, places, updates.reshape(inside.shape + tuple(sizes))[inside])
        return a

    return scatter


def _scatter_add(a: ndarray, indices: ndarray, updates: ndarray, **params: Any) -> ndarray:
    flat = a.ndim == updates.ndim == indices.ndim - 1 == 1 and a.dtype.kind == "f"
    if flat and params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        return a + np.bincount(indices[:, 0], updates, len(a))
    return _scatter(np.add.at)(a, indices, updates, **params)


def _or_nan(function: Callable[[ndarray], Any]) -> Callable[..., Any]:
    """Where NumPy refuses a matrix, XLA gives NaN."""

    def factorise(a: ndarray, **_: Any) -> Any:
        try:
            return function(a)
        except np.linalg.LinAlgError:
            found = function(np.broadcast_to(np.eye(a.shape[-1]), a.shape))
            return [part * np.nan for part in found] if type(found) is tuple else found * np.nan

    return factorise


def _triangular_solve(
    a: ndarray, b: ndarray, *, left_side: bool, lower: bool, transpose_a: bool, **params: Any
) -> ndarray:
    a = np.tril(a) if lower else np.triu(a)
    if params["unit_diagonal"]:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    solve = _or_nan(lambda a: np.linalg.solve(a, b if left_side else b.mT))
    return solve(a.mT if transpose_a else a) if left_side else solve(a if transpose_a else a.mT).mT


def _sort(*arrays: ndarray, dimension: int, num_keys: int, **_: Any) -> list[ndarray]:
    if len(arrays) == 1:
        return [np.sort(arrays[0], dimension)]
    order = np.lexsort(arrays[:num_keys][::-1], dimension)
    return [np.take_along_axis(array, order, dimension) for array in arrays]


def _top_k(a: ndarray, *, k: int, axis: int = -1, **_: Any) -> tuple[ndarray, ndarray]:
    """Of equal values the first comes first, and NaN before all, as in XLA."""
    a, length = a.swapaxes(axis, -1), a.shape[axis]
    if a.dtype in (np.float32, np.int32):  # a value above its place in one integer sorts in SIMD
        bits = a.view(np.int32)
        bits = bits ^ (bits >> 31 & 0x7FFFFFFF) if a.dtype == np.float32 else bits
        keys = np.left_shift(~bits, 32, dtype=np.int64)
        keys |= np.arange(length)
        if length > 16 * k > 0:
            keys.partition(k - 1)
            keys = keys[..., :k]
        keys.sort()
        order = keys[..., :k] & 0xFFFFFFFF
    else:
        order = length - 1 - a[..., ::-1].argsort(kind="stable")[..., : -k - 1 : -1]
    return np.take_along_axis(a, order, -1).swapaxes(axis, -1), order.swapaxes(axis, -1)


def _cumulative(function: np.ufunc) -> Callable[..., ndarray]:
    def accumulate(a: ndarray, *, axis: int, reverse: bool) -> ndarray:
        flipped = (axis,) * reverse
        return np.flip(function.accumulate(np.flip(a, flipped), axis), flipped)

    return accumulate


UPDATES: dict[str, Callable[..., ndarray]] = {  # they write into their first operand
    "dynamic_update_slice": _update_slice,
    "scatter": _scatter(ndarray.__setitem__),
    "scatter-add": _scatter_add,
    "scatter-min": _scatter(np.minimum.at),
    "scatter-max": _scatter(np.maximum.at),
}
# Their result shares its memory with no other value.
MAKE_NEW = {*ELEMENTWISE, *UPDATES, "dot_general", "concatenate", "pad"} - {"convert_element_type"}
TWINS: dict[str, Callable[..., Any]] = {
    **UPDATES,
    **{f"reduce_{n}": lambda a, axes, f=f, **_: f.reduce(a, axes) for n, f in _REDUCTIONS.items()},
    **{f"cum{name}": _cumulative(f) for name, f in _REDUCTIONS.items()},
    "argmax": lambda a, axes, **_: a.argmax(*axes),
    "argmin": lambda a, axes, **_: a.argmin(*axes),
    "integer_pow": lambda a, y: a**y,
    "iota": _iota,
    "reshape": lambda a, new_sizes, dimensions, **_: np.reshape(
        a if dimensions is None else a.transpose(dimensions), new_sizes
    ),
    "squeeze": lambda a, dimensions: a.squeeze(dimensions),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "rev": lambda a, dimensions: np.flip(a, dimensions),
    "concatenate": lambda *a, dimension: np.concatenate(a, dimension),
    "stack": lambda *a, axis: np.stack(a, axis),
    "unstack": lambda a, axis: np.moveaxis(a, axis, 0),
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
    "tile": lambda a, reps: np.tile(a, reps),
    "pad": _pad,
    "slice": _slice,
    "dynamic_slice": lambda a, *starts, slice_sizes: a[_box(a.shape, starts, slice_sizes)],
    "dot_general": _dot,
    "gather": _gather,
    "cholesky": _or_nan(np.linalg.cholesky),
    "eigh": _or_nan(lambda a: tuple(np.linalg.eigh(a))[::-1]),
    "triangular_solve": _triangular_solve,
    "platform_index": lambda **_: 0,
    "optimization_barrier": lambda *a: a,
    "sort": _sort,
    "top_k": _top_k,
}
