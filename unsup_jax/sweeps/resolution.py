"""Whether JAX's precision can hold a sweep's settings and data."""

import gc
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import jax
import numpy as np

from unsup_jax.sweeps.fingerprints import is_installed

COARSEST = 1e-3  # rounding error, as a share of the values' spread
MOST_VISITS, SAMPLE = 5000, 256


def keeps(column: np.ndarray) -> bool:
    """Whether tracing keeps the values of an axis: arrays exactly, and numbers well apart."""
    with np.errstate(all="ignore"):
        narrow = column.astype(jax.dtypes.canonicalize_dtype(column.dtype))
        if column.ndim > 1 or column.dtype.kind != "f":
            return np.array_equal(narrow, column, equal_nan=True)
        finite = np.isfinite(column)
        values, errors = column[finite], abs(narrow - column)[finite]
        spread = np.ptp(values) if len(values) > 1 else np.inf
        return bool((errors <= np.minimum(1e-6 * abs(values), COARSEST * spread)).all())


def refers_to_fine_data(*roots: object) -> bool:
    """Whether these functions and values lead to a table whose rows tracing would blur.

    A fit centres such data, but a traced function cannot get its centroids, say, in float64.
    """
    return any(map(_is_too_fine, _tables(roots)))


def _is_too_fine(table: np.ndarray) -> bool:
    if table.dtype.kind not in "if" or table.dtype.itemsize < 8 or not table.ndim or not table.size:
        return False
    rows = table[:: len(table) // SAMPLE + 1].astype(np.float64)
    with np.errstate(all="ignore"):
        error = np.fmax.reduce(abs(rows.astype(jax.dtypes.canonicalize_dtype(float)) - rows))
        spread = np.fmax.reduce(rows) - np.fmin.reduce(rows)
    return bool(((error > COARSEST * spread) & (spread > 1e-13 * abs(rows[0]))).any())


def _tables(roots: tuple[object, ...]) -> Iterator[np.ndarray]:
    """The arrays and data frames nearest to the roots, by way of the user's own functions."""
    waiting = deque(roots)
    seen: set[int] = set()
    while waiting and len(seen) < MOST_VISITS:
        value = waiting.popleft()
        if id(value) in seen or isinstance(value, type | ModuleType | jax.Array):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            yield value
        elif type(value).__name__ == "DataFrame":
            sample = value.head(SAMPLE)  # type: ignore[attr-defined]
            yield from (np.asarray(sample[name]) for name in sample.columns)
        elif isinstance(value, FunctionType):
            waiting += [value.__closure__, value.__defaults__, value.__kwdefaults__]
            if not is_installed(value.__code__.co_filename):
                waiting += map(value.__globals__.get, _names(value.__code__))
        else:
            waiting += gc.get_referents(value)[:MOST_VISITS]


def _names(code: CodeType) -> list[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return sum(inner, list(code.co_names))
