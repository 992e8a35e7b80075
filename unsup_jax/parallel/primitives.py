"""The NumPy twin of each JAX primitive that small requests use. host.py casts their results."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from jax import lax
from numpy import ndarray
from numpy.lib.stride_tricks import as_strided

_SAME_NAMES = ["abs", "add", "ceil", "cos", "exp", "expm1", "floor", "log", "log1p", "sign", "sin"]
_SAME_NAMES += ["log2", "sinh", "sqrt", "square", "tanh"]
_ELEMENTWISE: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _SAME_NAMES} | {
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
    "convert_element_type": lambda a: a,
    "stop_gradient": lambda a: a,
    "copy": lambda a: a,
}
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS |= {"and": np.bitwise_and, "or": np.bitwise_or}  # type: ignore[dict-item]


def _broadcast(a: ndarray, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> ndarray:
    sizes = dict(zip(broadcast_dimensions, a.shape, strict=True))
    a = a.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
    return a if a.shape == shape else np.broadcast_to(a, shape)


def _select(which: ndarray, *cases: ndarray) -> ndarray:
    return np.where(which, cases[1], cases[0]) if len(cases) == 2 else np.choose(which, cases)


def _slice(a: ndarray, *, start_indices: Any, limit_indices: Any, strides: Any) -> ndarray:
    return a[tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim))]


def _box(shape: Any, starts: Any, sizes: Any) -> tuple[slice, ...]:
    starts = [
        min(max(int(i), 0), n - size) for i, n, size in zip(starts, shape, sizes, strict=True)
    ]
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


def _update_slice(a: ndarray, part: ndarray, *starts: ndarray) -> ndarray:
    a = a.copy()
    a[_box(a.shape, starts, part.shape)] = part
    return a


def _pad(a: ndarray, value: ndarray, *, padding_config: Any) -> ndarray:
    low, high, between = np.reshape(padding_config, (-1, 3)).T
    spread = a
    if between.any():
        spread = np.full([max(n, 0) for n in a.shape * (between + 1) - between], value, a.dtype)
        spread[tuple(slice(None, None, gap + 1) for gap in between)] = a
    whole = np.pad(spread, np.maximum([low, high], 0).T, constant_values=value)
    return whole[tuple(map(slice, np.maximum(-low, 0), whole.shape + np.minimum(high, 0)))]


def _dot(a: ndarray, b: ndarray, *, dimension_numbers: Any, **_: Any) -> ndarray:
    def stacked(x: ndarray, batch: Any, summed: Any) -> tuple[ndarray, list[int]]:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        sizes = [[x.shape[axis] for axis in axes] for axes in (batch, free, summed)]
        flat = [reduce(int.__mul__, each, 1) for each in sizes]
        return x.transpose(*batch, *free, *summed).reshape(flat), sizes[1]

    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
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
    if whole_rows and mode != lax.GatherScatterMode.FILL_OR_DROP:
        found = a.take(indices[..., 0], 0, mode="clip")
        return np.moveaxis(found, range(indices.ndim - 1, np.ndim(found)), offsets)
    view, places, inside = _windows(a, indices, slice_sizes, indexed, batch, indices_batch)
    # `take` is several times as fast as indexing, but copies a strided table first.
    by_rows = len(places) == 1 and view.flags.c_contiguous
    found = np.asarray(view.take(places[0], 0) if by_rows else view[places])
    if mode == lax.GatherScatterMode.FILL_OR_DROP and not inside.all():
        found = np.where(inside.reshape(inside.shape + (1,) * a.ndim), found, fill_value)
    kept = [size for axis, size in enumerate(slice_sizes) if axis not in (*collapsed, *batch)]
    found = found.reshape(inside.shape + tuple(kept))
    return np.moveaxis(found, range(inside.ndim, found.ndim), offsets)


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
        lengths, a = (updates.shape[axis] for axis in windowed), a.copy()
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
    backward = np.flip(np.flip(a, axis).argsort(axis, "stable"), axis)
    order = a.shape[axis] - 1 - backward.take(range(k), axis)
    return np.take_along_axis(a, order, axis), order


def _cumulative(function: np.ufunc) -> Callable[..., ndarray]:
    def accumulate(a: ndarray, *, axis: int, reverse: bool) -> ndarray:
        flipped = (axis,) * reverse
        return np.flip(function.accumulate(np.flip(a, flipped), axis), flipped)

    return accumulate


TWINS: dict[str, Callable[..., Any]] = {
    **{name: lambda *a, f=f, **_: f(*a) for name, f in _ELEMENTWISE.items()},
    **{f"reduce_{n}": lambda a, axes, f=f, **_: f.reduce(a, axes) for n, f in _REDUCTIONS.items()},
    **{f"cum{name}": _cumulative(f) for name, f in _REDUCTIONS.items()},
    "argmax": lambda a, axes, **_: a.argmax(*axes),
    "argmin": lambda a, axes, **_: a.argmin(*axes),
    "integer_pow": lambda a, y: a**y,
    "select_n": _select,
    "broadcast_in_dim": _broadcast,
    "iota": lambda shape, dimension, **_: _broadcast(
        np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension]
    ),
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
    "dynamic_update_slice": _update_slice,
    "dot_general": _dot,
    "gather": _gather,
    "scatter": _scatter(ndarray.__setitem__),
    "scatter-add": _scatter_add,
    "scatter-min": _scatter(np.minimum.at),
    "scatter-max": _scatter(np.maximum.at),
    "cholesky": _or_nan(np.linalg.cholesky),
    "eigh": _or_nan(lambda a: tuple(np.linalg.eigh(a))[::-1]),
    "triangular_solve": _triangular_solve,
    "platform_index": lambda **_: 0,
    "optimization_barrier": lambda *a: a,
    "sort": _sort,
    "top_k": _top_k,
}
