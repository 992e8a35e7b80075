"""A table whose cells are kept as given, and can be seen as text, numbers or times."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from unsup_jax.core.columns import ID_NAME as ID_NAME
from unsup_jax.core.columns import folded_name
from unsup_jax.io.numbers import TWO_WAYS, is_missing, read_numbers
from unsup_jax.io.times import to_seconds

if TYPE_CHECKING:
    import pandas as pd

Column: TypeAlias = "pl.Series | ArrayLike | Sequence[object]"
TableLike: TypeAlias = "Table | pl.DataFrame | pd.DataFrame | Mapping[str, Column] | ArrayLike"

FORMULA_START = "[-+=@\t\r]"
GUARDED = f"^'({FORMULA_START})"  # by the apostrophe that keeps a spreadsheet from computing


class ExtendedTable(pl.DataFrame):
    """A table's cells and new columns. The writer asks the `table` what its text stands for."""

    table: "Table"


@dataclasses.dataclass(frozen=True)
class Table:
    """What `read_table` and `as_table` return. A column goes by its name or its position from 0."""

    cells: pl.DataFrame  # exactly as given
    source: str  # what messages call the table
    decimal: str | None = None  # the decimal mark, if the user named one
    usual_decimal: str = "."  # the one that goes with the file's separator
    is_typed: bool = True  # false for delimited text, where numbers are text too

    def __len__(self) -> int:
        return self.cells.height

    @cached_property
    def columns(self) -> list[str]:
        """The columns' names."""
        return self.cells.columns

    @cached_property
    def values(self) -> pl.DataFrame:
        """The cells in float64, null where one is no number."""
        return read_numbers(self.cells, self.decimal, self.usual_decimal)

    def find(self, column: str | int) -> str | None:
        """The name of a column, exact or else up to case and spacing; None if it is absent."""
        if isinstance(column, int):
            return self.columns[column] if column < self.cells.width else None
        if self.cells.get_column(column, default=None) is not None:
            return column
        alike = [name for name in self.columns if folded_name(name) == folded_name(column)]
        return alike[0] if len(alike) == 1 else None

    def name(self, column: str | int) -> str:
        """As `find`, but an absent column is an error."""
        if (name := self.find(column)) is None:
            wanted = f"number {column + 1}" if isinstance(column, int) else repr(column)
            raise ValueError(
                f"{self.source} has no column {wanted}; its columns are {listed(self.columns)}"
            )
        return name

    def text(self, column: str | int) -> pl.Series:
        """A column as ids: `007` stays `007`, a whole number is its digits, an empty cell null."""
        cells = self.cells[self.name(column)]
        if cells.dtype.is_float():
            whole = cells.cast(pl.Int128, strict=False)
            text = cells.fill_nan(None).cast(pl.String)
            return whole.cast(pl.String).zip_with((whole == cells).fill_null(False), text)
        if cells.dtype != pl.String:
            return cells.cast(pl.String)
        tidy = cells.to_frame().select(pl.first().str.strip_chars().str.replace(GUARDED, "$1"))
        text = tidy.select(pl.when(pl.first() != "").then(pl.first())).to_series()
        from_floats = all(part.str.contains(r"^-?\d+\.0$").all() for part in (text[:9], text))
        return text.str.strip_suffix(".0") if from_floats else text

    def missing(self, column: str | int) -> pl.Series:
        """Which cells of a column are empty, NaN or a mark such as NA."""
        cells = self.cells[self.name(column)]
        if cells.dtype.is_float():
            return cells.fill_nan(None).is_null()
        if cells.dtype == pl.String and self.values[cells.name].null_count() > cells.null_count():
            return is_missing(cells)
        return cells.is_null()

    def is_numeric(self, column: str | int) -> bool:
        """Whether a column is meant to hold numbers, though a few cells may fail to."""
        name = self.name(column)
        if not self.values[name].has_nulls():
            return True
        numbers, strays = self.values[name].count(), self.cells[name].filter(self._strays(name))
        if strays.dtype != pl.String:
            return numbers > 0
        words = int((~strays.str.contains(TWO_WAYS.pattern)).sum())
        numbers += len(strays) - words  # those that only --decimal can settle
        return numbers > 0 and words <= max(1, numbers / 10)

    def is_time(self, column: str | int) -> bool:
        """Whether most of a column's first cells are dates or times of day, rather than numbers."""
        cells = self.cells[self.name(column)]
        if cells.dtype != pl.String or self.is_numeric(column):
            return cells.dtype.is_temporal()
        sample = cells.filter(~self.missing(column)).head(100)
        read = max(to_seconds(sample, day_first=order).count() for order in (True, False))
        return read > len(sample) / 2

    def numbers(self, columns: Sequence[str | int], *, allow_missing: bool = False) -> np.ndarray:
        """Columns as numbers. Text or infinity is an error that names its row.

        Args:
            columns: Names or positions.
            allow_missing: Give NaN for a missing value, which is otherwise an error.

        Returns:
            float64, (rows, columns).
        """
        names = [self.name(column) for column in columns]
        values = [self.values[name] for name in names]
        for name, column in zip(names, values, strict=True):
            if column.has_nulls():
                self._refuse(name, self._strays(name) if allow_missing else column.is_null())
            if not math.isfinite(column.sum()):
                self._refuse(name, column.is_infinite())
        matrix = pl.DataFrame({str(i): column for i, column in enumerate(values)})
        return matrix.to_numpy(order="c", writable=True)

    def times(
        self, column: str | int, *, allow_missing: bool = False, local: bool = False
    ) -> np.ndarray:
        """A column of times. Dates that do not show whether day or month is first are an error.

        Args:
            column: A name or position.
            allow_missing: Give NaN for a missing value, which is otherwise an error.
            local: Take the clock as it is written, whatever its zone.

        Returns:
            float64, (rows,): seconds since 1970, or since midnight for times of day alone.
            Numbers stay as they are.
        """
        name = self.name(column)
        if self.is_numeric(name):
            return self.numbers([name], allow_missing=allow_missing)[:, 0]
        text, missing = self.text(name), self.missing(name)
        readings = (to_seconds(text, day_first=order, local=local) for order in (True, False))
        seconds, other = sorted(readings, key=pl.Series.null_count)
        unread = seconds.is_null() & ~missing
        self._refuse(name, unread, "which is no date or time like 2024-12-31 23:59")
        if not allow_missing:
            self._refuse(name, missing)
        if other.count() == seconds.count():
            advice = "and no row shows whether the day or the month is first: it is ambiguous"
            self._refuse(name, seconds != other, f"{advice}, so write dates like 2024-12-31")
        return seconds.to_numpy(writable=True)

    def with_columns(self, columns: Mapping[str, Column]) -> pl.DataFrame:
        """The cells with new columns after them. A column in the way is renamed, never lost."""
        frame = self.cells
        for name in columns.keys() & set(frame.columns):
            kept = f"{name}_input"
            while kept in frame:
                kept += "_"
            frame = frame.rename({name: kept})
        extended = ExtendedTable(frame.hstack(_frame_of(columns)))
        extended.table = self
        return extended

    def filter(self, keep: pl.Series) -> Self:
        """The rows for which `keep` is true."""
        table = dataclasses.replace(self, cells=self.cells.filter(keep))
        if "values" in vars(self):  # the rows that go may have shown a column's decimal mark
            vars(table)["values"] = self.values.filter(keep)
        return table

    def _strays(self, name: str) -> pl.Series:
        """Which cells hold something that is neither a number nor a mark for a missing one."""
        return self.values[name].is_null() & ~self.missing(name)

    def _refuse(self, name: str, faulty: pl.Series, why: str = "which is not a number") -> None:
        """Raise an error that describes the first faulty cell of a column, if there is one."""
        if not faulty.any():
            return
        row = faulty.arg_true()[0]
        cell = str(self.cells[name][row]).strip()[:40]
        if self.values[name][row] in (math.inf, -math.inf):
            fault = "is infinite"
        elif self.missing(name)[row]:
            fault = "has no value"
        elif TWO_WAYS.match(cell):
            advice = "say with --decimal which mark is the decimal one"
            fault = f"holds {cell!r}: {advice}, for it is ambiguous and may mark thousands"
        else:
            fault = f"holds {cell!r}, {why}"
        raise ValueError(f"{self.source}, row {row + 1}, column {name!r} {fault}")


def as_table(data: TableLike, source: str = "the table", decimal: str | None = None) -> Table:
    """Data in memory as a Table.

    Args:
        data: A polars or pandas frame, a dict of columns, or an array of (rows, columns).
        source: What messages call it.
        decimal: The decimal mark of numbers that are stored as text.

    Returns:
        The table. An array's columns are called column_1, column_2, ...
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, pl.DataFrame):
        frame = data
    elif hasattr(data, "items"):
        frame = _frame_of(dict(data.items()))
    else:
        array = np.asarray(data)
        if array.ndim not in (1, 2) or array.dtype.kind == "c":
            raise ValueError(
                f"a table has real rows × columns, not {array.dtype} of shape {array.shape}"
            )
        if array.dtype.names:
            frame = _frame_of({name: array[name] for name in array.dtype.names})
        else:
            frame = _frame_of({numbered_name(i): c for i, c in enumerate(np.atleast_2d(array.T))})
    if frame.is_empty():
        raise ValueError(f"{source} is empty")
    return Table(frame, source, decimal)


def numbered_name(position: int) -> str:
    """What a column without a name is called."""
    return f"column_{position + 1}"


def are_numbered(names: Sequence[str]) -> bool:
    """Whether these are the names of a table that had none."""
    return all(name == numbered_name(i) for i, name in enumerate(names))


def counted(count: int, noun: str) -> str:
    """`1 row` or `2,000 rows`, for a message."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def _frame_of(columns: Mapping[str, Column]) -> pl.DataFrame:
    def series(column: Column) -> pl.Series:
        if isinstance(column, pl.Series):
            return column
        if isinstance(column, list | tuple):
            return pl.Series(column, strict=False)
        array = np.asarray(column)
        if array.dtype.kind == "O" and hasattr(column, "isna"):  # pandas: text, or mixed
            array = array.copy()
            array[column.isna()] = None
        if array.dtype.kind in "OT":
            return pl.Series(array.tolist(), strict=False)
        return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))

    return pl.DataFrame({str(name): series(column) for name, column in columns.items()})
