"""Entry: the columns of any kind of data frame, as text or as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from unsup_jax.core.columns import folded_name


def keys_by_name(frame: Any) -> dict[str, Any]:
    keys = list(getattr(frame, "columns", frame))
    if len(named := {str(key): key for key in keys}) < len(keys):
        raise ValueError("two columns of the data frame have the same name")
    return named


def find_columns(frame: Any, names: Sequence[str]) -> dict[str, pl.Series]:
    """These columns under the frame's own names, which may differ in case and spacing."""
    keys, frame, found = keys_by_name(frame), getattr(frame, "cells", frame), {}
    for name in map(str, names):
        alike = (
            [name]
            if name in keys
            else [key for key in keys if folded_name(key) == folded_name(name)]
        )
        if len(alike) != 1:
            raise ValueError(f"x has no column {name!r}; its columns are {', '.join(keys)}")
        found[alike[0]] = _series(frame[keys[alike[0]]])
    return found


def holds_numbers(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Duration)
    text = as_text(cells)
    is_code = text.head(1000).str.contains(r"^(0\d+|\d{18,})$").any()
    return not is_code and text.cast(pl.Float64, strict=False).count() == text.count()


def as_numbers(name: str, cells: pl.Series) -> np.ndarray:
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds().cast(pl.Float64).to_numpy() / 1e6
    cells = cells if cells.dtype.is_numeric() or cells.dtype == pl.Boolean else as_text(cells)
    numbers = cells.cast(pl.Float64, strict=False)
    refuse_unread(name, cells, numbers, "a number")
    return numbers.to_numpy()


def as_text(cells: pl.Series) -> pl.Series:
    """With one spelling for a whole number of any type, for a space and for an accent."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = cells.cast(pl.String).str.replace_all(r"[\s\x00]{2,}|[\s\x00--[ ]]", " ")
    return text.str.strip_chars().str.normalize("NFC").replace("", None)


def refuse_unread(name: str, cells: pl.Series, read: pl.Series, kind: str) -> None:
    if read.null_count() > cells.null_count():
        row = (read.is_null() & cells.is_not_null()).arg_true()[0]
        raise ValueError(
            f"x holds {cells[row]!r} at row {row}, column {name!r}, which is not {kind}"
        )


def _series(column: Any) -> pl.Series:
    """A column of pandas, NumPy or Python as one of polars, with no need for pyarrow."""
    if isinstance(column, pl.Series):
        return column
    dtype = getattr(column, "dtype", None)
    if getattr(dtype, "tz", None):
        column = column.dt.tz_localize(None)
    is_category = getattr(dtype, "name", "") == "category"
    if hasattr(column, "isna") and (is_category or np.asarray(column[:0]).dtype == object):
        column = column.astype(object).where(column.notna(), None).tolist()
    if not isinstance(column, list | tuple):
        column = np.asarray(column)
        column = column.astype("M8[us]") if column.dtype.kind == "M" else column
        column = column.tolist() if column.dtype.kind in "OT" else column
    cells = pl.Series(column, strict=False)
    return as_text(cells).cast(pl.Categorical) if is_category else cells
