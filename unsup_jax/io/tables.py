"""A table whose cells are kept as given, and can be seen as text or as numbers."""

import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from unsup_jax.io import forms
from unsup_jax.io.times import to_seconds

FORMULA_START = "[-+=@\t\r]"
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|index|idx|row|user|item|#|unnamed: 0"
    r"|(user|item|movie|customer|order|sample|record|serial|case|row)[\W_]?(id|no|number))"
    r"|.*[a-z](Id|ID)"
)


@dataclasses.dataclass(frozen=True)
class Table:
    """What `read_table` and `as_table` return. A column goes by its name or its position from 0."""

    cells: pl.DataFrame  # as given: text from a text file, typed from Parquet or a data frame
    values: pl.DataFrame  # the same cells as float64, null where one is no number
    source: str  # what messages call the table

    @classmethod
    def from_cells(cls, cells: pl.DataFrame, source: str, decimal: str | None = ".") -> Self:
        floats = cells.select(_as_float(i, dtype) for i, dtype in enumerate(cells.dtypes))
        values = floats.fill_nan(None)  # inside the same select, it would parse every cell twice
        # A column of plain numbers, the usual case, needs no second look.
        doubtful = [
            given
            for given, parsed in zip(cells, values, strict=True)
            if given.dtype == pl.String
            and (decimal == "," or parsed.null_count() > given.null_count())
        ]
        if doubtful:
            texts, numbers = _reread(doubtful, decimal)
            cells, values = cells.with_columns(texts), values.with_columns(numbers)
        return cls(cells, values, source)

    def __len__(self) -> int:
        return self.cells.height

    @cached_property
    def columns(self) -> list[str]:
        return self.cells.columns

    def find(self, column: str | int) -> str | None:
        """The name of a column, exact or else up to case and spacing; None if it is absent."""
        if isinstance(column, int):
            return self.columns[column] if column < self.cells.width else None
        if self.cells.get_column(column, default=None) is not None:
            return column
        alike = [name for name in self.columns if _folded(name) == _folded(column)]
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
        text = cells.cast(pl.String)
        written_from_floats = text.str.contains(r"^-?\d+\.0$").all()
        return text.str.strip_suffix(".0") if written_from_floats else text

    def missing(self, column: str | int) -> pl.Series:
        """Which cells are empty, NaN or a mark such as NA."""
        cells = self.cells[self.name(column)]
        if cells.dtype.is_float():
            return cells.fill_nan(None).is_null()
        if cells.dtype == pl.String and self.values[cells.name].has_nulls():
            return forms.is_missing(cells)
        return cells.is_null()

    def is_numeric(self, column: str | int) -> bool:
        """Whether a column is meant to hold numbers, though a few cells may fail to."""
        name = self.name(column)
        if not self.values[name].has_nulls():
            return True
        numbers, strays = self.values[name].count(), self.cells[name].filter(self._strays(name))
        if strays.dtype != pl.String:
            return numbers > 0
        words = int((~strays.str.contains(forms.COMMA_NUMBER.pattern)).sum())
        numbers += len(strays) - words  # those that only --decimal can settle
        return numbers > 0 and words <= max(1, numbers / 10)

    def numbers(self, columns: Sequence[str | int], *, allow_missing: bool = False) -> np.ndarray:
        """Rows × columns in float64. Text or infinity is an error; a missing value NaN or one."""
        names = [self.name(column) for column in columns]
        values = [self.values[name] for name in names]
        for name, column in zip(names, values, strict=True):
            if column.has_nulls():
                self._refuse(name, self._strays(name) if allow_missing else column.is_null())
            if not math.isfinite(column.sum()):
                self._refuse(name, column.is_infinite())
        matrix = pl.DataFrame({str(i): column for i, column in enumerate(values)})
        return matrix.to_numpy(order="c", writable=True)

    def is_time(self, column: str | int) -> bool:
        """Whether most of a column's first cells are dates or times of day, rather than numbers."""
        cells = self.cells[self.name(column)]
        if cells.dtype != pl.String or self.is_numeric(column):
            return cells.dtype.is_temporal()
        sample = cells.filter(~self.missing(column)).head(100)
        read = max(to_seconds(sample, day_first=order).count() for order in (True, False))
        return read > len(sample) / 2

    def times(self, column: str | int, *, allow_missing: bool = False) -> np.ndarray:
        """A column of times in float64: dates as seconds since 1970, and numbers as they are.

        Other text is an error, and so are dates that do not show whether the day or the month is
        first. A missing value is NaN with `allow_missing`, and otherwise an error.
        """
        name = self.name(column)
        if self.is_numeric(name):
            return self.numbers([name], allow_missing=allow_missing)[:, 0]
        text, missing = self.text(name), self.missing(name)
        seconds = to_seconds(text, day_first=True)
        other = to_seconds(text, day_first=False)
        if other.count() > seconds.count():
            seconds, other = other, seconds
        unread = seconds.is_null() & ~missing
        self._refuse(name, unread, "which is no date or time like 2024-12-31 23:59")
        if not allow_missing:
            self._refuse(name, missing)
        if other.count() == seconds.count():
            advice = "and no row shows whether the day or the month is first: it is ambiguous"
            self._refuse(name, seconds != other, f"{advice}, so write dates like 2024-12-31")
        return seconds.to_numpy(writable=True)

    def with_columns(self, columns: Mapping[str, Any]) -> pl.DataFrame:
        """The cells with new columns after them. A column in the way is renamed, never lost."""
        frame = self.cells
        for name in columns.keys() & set(frame.columns):
            kept = f"{name}_input"
            while kept in frame:
                kept += "_"
            frame = frame.rename({name: kept})
        return frame.hstack(_frame_of(columns))

    def filter(self, keep: pl.Series) -> Self:
        return dataclasses.replace(
            self, cells=self.cells.filter(keep), values=self.values.filter(keep)
        )

    def _strays(self, name: str) -> pl.Series:
        """Which cells hold something that is neither a number nor a mark for a missing one."""
        return self.values[name].is_null() & ~self.missing(name)

    def _refuse(self, name: str, faulty: pl.Series, why: str = "which is not a number") -> None:
        """Raise an error that describes the first faulty cell of a column, if there is one."""
        if not faulty.any():
            return
        row = faulty.arg_true()[0]
        cell = str(self.cells[name][row])[:40]
        if self.values[name][row] is not None:
            fault = "is infinite"
        elif self.missing(name)[row]:
            fault = "has no value"
        elif forms.COMMA_NUMBER.match(cell):
            fault = f"holds {cell!r}: say with --decimal which mark is the decimal one"
        else:
            fault = f"holds {cell!r}, {why}"
        raise ValueError(f"{self.source}, row {row + 1}, column {name!r} {fault}")


def as_table(data: Any, source: str = "the table") -> Table:
    """A polars or pandas frame, a dict of columns or an array of rows as a Table."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pl.DataFrame):
        frame = data
    elif hasattr(data, "items"):
        frame = _frame_of(data)
    else:
        array = np.asarray(data)
        if array.ndim not in (1, 2) or array.dtype.kind == "c":
            raise ValueError(
                f"a table has real rows × columns, not {array.dtype} of shape {array.shape}"
            )
        names = array.dtype.names
        columns = [array[name] for name in names] if names else np.atleast_2d(array.T)
        frame = _frame_of(
            dict(zip(names or map(numbered_name, itertools.count()), columns, strict=False))
        )
    if frame.is_empty():
        raise ValueError(f"{source} is empty")
    return Table.from_cells(frame, source)


def numbered_name(position: int) -> str:
    """What a column without a name is called."""
    return f"column_{position + 1}"


def are_numbered(names: Sequence[str]) -> bool:
    return all(name == numbered_name(i) for i, name in enumerate(names))


def counted(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def _frame_of(columns: Mapping[Any, Any]) -> pl.DataFrame:
    def series(column: Any) -> pl.Series:
        if isinstance(column, pl.Series):
            return column
        if isinstance(column, list | tuple):
            return pl.Series(column, strict=False)
        array = np.asarray(column)
        if array.dtype.kind == "O" and hasattr(column, "isna"):  # pandas: text, or mixed
            array = column.to_numpy(object, na_value=None)
        if array.dtype.kind in "OT":
            return pl.Series(array.tolist(), strict=False)
        return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))

    return pl.DataFrame({str(name): series(column) for name, column in columns.items()})


def _as_float(position: int, dtype: pl.DataType) -> pl.Expr:
    column = pl.nth(position)
    if dtype.is_numeric() or dtype in (pl.String, pl.Boolean):
        return column.cast(pl.Float64, strict=False)
    return pl.when(column.is_null()).then(pl.lit(None, pl.Float64)).name.keep()


def tidy(cells: pl.Series) -> pl.Series:
    """Without spaces at the ends, or the apostrophe that keeps a spreadsheet from computing."""
    return cells.str.strip_chars().str.replace(f"^'({FORMULA_START})", "$1").replace("", None)


def _reread(columns: list[pl.Series], decimal: str | None) -> tuple[list[pl.Series], ...]:
    """The columns' cells and values. One that is all numbers comes back spelled plainly."""
    cells = pl.concat(columns, rechunk=True)  # end to end, so that many columns cost no more calls
    plain = cells.str.replace(",", ".", literal=True) if decimal == "," else cells.clone()
    values = plain.cast(pl.Float64, strict=False).fill_nan(None)
    is_odd = values.is_null() & cells.is_not_null()
    if decimal == ",":
        is_odd |= cells.str.contains(".", literal=True)

    odd, is_word = is_odd.arg_true(), np.zeros(len(cells), bool)
    if len(odd):
        tidied = tidy(cells.gather(odd))
        respelled = forms.plain_numbers(tidied, decimal)
        digits = respelled.str.to_lowercase().replace({"true": "1", "false": "0"})
        numbers = digits.cast(pl.Float64, strict=False).fill_nan(None)
        is_word[odd] = numbers.is_null() & ~forms.is_missing(tidied)
        for whole, part in (cells, tidied), (plain, respelled), (values, numbers):
            whole.scatter(odd, part)

    texts, floats, rows = [], [], len(columns[0])
    for i, column in enumerate(columns):
        own = slice(i * rows, (i + 1) * rows)
        as_given = is_word[own].any() or ID_NAME.fullmatch(column.name)
        texts.append((cells if as_given else plain)[own].alias(column.name))
        floats.append(values[own].alias(column.name))
    return texts, floats


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()
