"""Entry: checking the user's rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.kmeans.formulas import Metric

Matrix = Any
"""A NumPy or JAX array, SciPy's CSR array, or a traced BCOO."""


def as_data(x: Any) -> Matrix:
    """`x` with its shape checked. Sparse, 16-bit and an accelerator's arrays stay as they are."""
    if parallel.is_sparse(x):
        return _as_sparse(x)
    stays = isinstance(x, Array) and not parallel.on_cpu()
    if stays or is_half(x):
        checks.as_matrix(np.broadcast_to(0.0, x.shape))
        return x if stays or isinstance(x, jax.core.Tracer) else np.asarray(x)
    return checks.as_matrix(x)


def column_names(x: Any) -> tuple[str, ...] | None:
    """A data frame's, if they can tell its columns apart."""
    names = tuple(getattr(x, "columns", ()))
    are_usable = len(set(names)) == len(names) > 0 and all(isinstance(n, str) for n in names)
    return names if are_usable else None


def in_order(x: Any, columns: tuple[str, ...] | None) -> Any:
    """A data frame's columns by name. One that has none of the names goes by position."""
    names = column_names(x)
    if columns is None or names is None or names == columns or not set(names) & set(columns):
        return x
    if missing := [name for name in columns if name not in names]:
        raise ValueError(f"x lacks columns that the model was fitted on: {', '.join(missing)}")
    return x[list(columns)]


def as_weights(weights: Any, n: int) -> Any:
    if weights is not None and (weights := checks.as_numbers(weights, "weights")).shape != (n,):
        raise ValueError(
            f"weights must have shape ({n},), one for each row, but has {weights.shape}"
        )
    if isinstance(weights, np.ndarray):
        checks.require_finite(weights, "weights")
        checks.require_between(weights.min(), "every weight", 0)
    return weights


def is_half(x: Any) -> bool:
    return isinstance(x, np.ndarray | Array) and x.dtype in (jnp.float16, jnp.bfloat16)


def is_on_host(x: Matrix) -> bool:
    return isinstance(x, np.ndarray) or hasattr(x, "indptr")


def is_in_program(x: Any) -> bool:
    """Whether `x` is traced, or lies on an accelerator and should stay there."""
    on_accelerator = isinstance(x, Array) and not (parallel.on_cpu() or parallel.needs_blocks(x))
    return parallel.is_traced() or on_accelerator


def require_values(x: Matrix, metric: Metric, name: str = "x") -> None:
    """Refuse NaN, infinity and, for cosines, a row of zeros. It costs passes over the data."""
    if isinstance(x, np.ndarray):
        checks.require_finite(x, name)
        filled = x.any(1) if metric == "cosine" else np.True_
    else:
        if not (finite := np.isfinite(x.data)).all():
            entry = finite.argmin()
            row, found = x.indptr.searchsorted(entry, "right") - 1, x.data[entry]
            fault = "NaN" if np.isnan(found) else "infinity"
            raise ValueError(f"{name} holds {fault} at row {row}, column {x.indices[entry]}")
        filled = x.count_nonzero(1) if metric == "cosine" else np.True_
    if not filled.all():
        raise zero_row(name, np.argmin(filled))


def zero_row(name: str, row: Any) -> ValueError:
    return ValueError(f"row {row} of {name} is all zeros, so it has no direction and no cosine")


def require_distinct(x: Matrix, weights: Any, k: int, metric: Metric) -> None:
    if (distinct := count_distinct(x, weights, k, metric)) < k:
        require_values(x, metric)
        what = "rows" if metric == "euclidean" else "directions"
        weighty = "" if weights is None else " with a weight above 0"
        raise ValueError(f"k is {k}, but x has only {distinct} distinct {what}{weighty}")


def count_distinct(x: Matrix, weights: Any, enough: int, metric: Metric) -> int:
    """The number of distinct rows that weigh anything, or some number of at least `enough`."""
    used = None if weights is None or weights.all() else np.flatnonzero(weights)
    count = x.shape[0] if used is None else len(used)
    for stride in (count // (2 * enough), count // (50 * enough), 1):
        rows = x[:: stride or 1] if used is None else x[used[:: stride or 1]]
        if (distinct := len(set(_fingerprints(rows, metric)))) >= enough:
            break
    return distinct


def _fingerprints(rows: Matrix, metric: Metric) -> Any:
    def canonical(values: np.ndarray) -> np.ndarray:
        if metric == "cosine":
            largest = np.abs(values).max(-1, keepdims=True, initial=0).astype(np.float64)
            values = np.round(values / np.where(largest > 0, largest, 1), 12)
        return values + 0  # −0 is 0

    if isinstance(rows, np.ndarray):
        return map(np.ndarray.tobytes, canonical(rows))
    each = zip(*(np.split(a, rows.indptr[1:-1]) for a in (rows.indices, rows.data)), strict=True)
    return ((at[v != 0].tobytes(), canonical(v[v != 0]).tobytes()) for at, v in each)


def _as_sparse(x: Any) -> Matrix:
    from scipy.sparse import csr_array  # slow to import

    checks.as_matrix(np.broadcast_to(np.zeros((), x.dtype), x.shape))
    if hasattr(x, "nse"):
        x = x.to_bcoo() if hasattr(x, "to_bcoo") else x
        x = x.update_layout(n_batch=0, n_dense=0) if x.n_batch or x.n_dense else x
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x)):
            return x
        values, indices = np.asarray(x.data), np.asarray(x.indices)
        inside = (indices < x.shape).all(1)  # BCOO pads with indices out of range
        return csr_array((values[inside].astype(float), indices[inside].T), x.shape)
    x = csr_array(x)
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x
