"""From a table of users' or items' features to a matrix, by rules that are reported and saved."""

import logging
import re
from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from unsup_jax.core.record import Record, static
from unsup_jax.io.tables import ID_NAME, Table, TableLike, as_table, listed
from unsup_jax.parallel import precisely
from unsup_jax.ratings.outliers import winsorised

log = logging.getLogger(__name__)

MOST_LEVELS = 200  # of one column; rarer categories count as unseen
LIST_SEPARATORS = ("|", ";", ",")
TITLE_NAME = re.compile(r"(?i)(.*[\W_])?title|((movie|item|product)[\W_]?)?name")
YEAR_PATTERNS = (
    r"\((\d{4})[^()]*\)$",  # Heat (1995)
    r"^(\d{4})[-/.]\d\d?[-/.]\d\d?",  # 1995-12-15
    r"^(?:\d\d?|\p{L}{3,9})[-/. ]+(?:\d\d?|\p{L}{3,9})[-/., ]+(\d{4})\b",  # 15-Dec-1995, 12/15/1995
)


class Quantity(Record, saved_as="io.features.Quantity"):
    """A column of numbers, or the year in a column of titles or dates."""

    column: str = static()
    is_year: bool = static()
    fill: float  # stands in for a missing value
    marks_missing: bool = static()  # whether a second, 0/1 column says where that happened

    @property
    def names(self) -> list[str]:
        name = f"year of {self.column}" if self.is_year else self.column
        return [name, f"{name} is missing"] if self.marks_missing else [name]

    def describe(self) -> str:
        return self.names[0] + (" (the mean where missing)" if self.marks_missing else "")

    def apply(self, table: Table) -> np.ndarray:
        return self._complete(_quantities(table, self.column, self.is_year))

    def unknown(self) -> np.ndarray:
        return self._complete(np.array([np.nan]))

    def _complete(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        return np.column_stack([np.where(missing, self.fill, values), missing][: len(self.names)])


class Categories(Record, saved_as="io.features.Categories"):
    """A column of categories, or of lists of them: one 0/1 column for each level."""

    column: str = static()
    separator: str | None = static()
    levels: tuple[str, ...] = static()

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={level}" for level in self.levels]

    def describe(self) -> str:
        return f"{self.column} ({'lists of ' if self.separator else ''}{len(self.levels)} levels)"

    def apply(self, table: Table) -> np.ndarray:
        tokens = _tokens(_text(table, self.column), self.separator)
        tokens = tokens.with_columns(pl.col("token").cast(pl.Enum(self.levels), strict=False))
        known = tokens.drop_nulls()
        matrix = np.zeros((len(table), len(self.levels)))
        matrix[known["row"].to_numpy(), known["token"].to_physical().to_numpy()] = 1
        return matrix

    def unknown(self) -> np.ndarray:
        return np.zeros((1, len(self.levels)))


class Encoding(Record, saved_as="io.features.Encoding"):
    """How a feature table becomes a matrix."""

    parts: tuple[Quantity | Categories, ...]
    title: str | None = static()  # the column that names each row for people
    id_column: str | None = static(default=None)

    @classmethod
    def of(cls, table: TableLike, id_column: str | int = 0) -> Self:
        """Learn a rule for each column but that of the ids, and report them."""
        table = as_table(table)
        id_column = table.name(id_column)
        columns = [column for column in table.columns if column != id_column]
        rules = {column: _rule_for(table, column) for column in columns}
        parts = tuple(rule for rule in rules.values() if rule)
        if parts:
            log.info(f"{table.source}: features are {listed([part.describe() for part in parts])}")
        title = _title_column(table, columns)
        if unused := [column for column, rule in rules.items() if not rule and column != title]:
            log.warning(f"{table.source}: left out {listed(unused)}, where no value is shared")
        return cls(parts, title, id_column)

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    def apply(self, table: TableLike) -> np.ndarray:
        """The float64 matrix for a table's rows. Columns are matched by name."""
        table = as_table(table)
        for part in self.parts:
            if isinstance(part, Quantity) and part.is_year and part.column != self.title:
                _refuse_numbers_for_dates(table, part.column)
        return _side_by_side([part.apply(table) for part in self.parts], len(table))

    def unknown(self) -> np.ndarray:
        """The row for someone whom the table lacks."""
        return _side_by_side([part.unknown() for part in self.parts], 1)


def _rule_for(table: Table, column: str) -> Quantity | Categories | None:
    text = _text(table, column).drop_nulls()
    if text.is_empty():
        return None
    is_code = ID_NAME.fullmatch(column) or text.str.contains(r"^0\d+$").any()
    is_number = table.is_numeric(column) and not is_code
    if is_number or _years(text).count() > len(text) / 2:
        values = _quantities(table, column, is_year=not is_number)
        missing = np.isnan(values)
        fill = float(precisely(winsorised, values[~missing, None]).mean())
        return Quantity(column, not is_number, fill, bool(missing.any()))
    separator = next((mark for mark in LIST_SEPARATORS if _separates(mark, text)), None)
    if separator is None and _is_free_text(text):
        return None
    counts = _tokens(text, separator)["token"].value_counts().filter(pl.col("count") > 1)
    commonest = counts.sort("count", "token", descending=[True, False]).head(MOST_LEVELS)
    levels = tuple(sorted(commonest["token"]))
    return Categories(column, separator, levels) if levels else None


def _title_column(table: Table, columns: list[str]) -> str | None:
    """The column called title or name, or else the first that holds words and seldom repeats."""
    named = [column for column in columns if TITLE_NAME.fullmatch(column)]
    wordy = (
        column
        for column in columns
        if (text := _text(table, column).drop_nulls()).str.contains(r"\p{L}").sum() > len(text) / 2
        and _is_free_text(text)
    )
    return named[0] if named else next(wordy, None)


def _text(table: Table, column: str) -> pl.Series:
    """A column as NFC text, with marks for missing values null and true lists joined by `|`."""
    cells = table.cells[table.name(column)]
    if isinstance(cells.dtype, pl.List | pl.Array):
        return cells.cast(pl.List(pl.String)).list.join("|").str.normalize()
    text = table.text(column).str.strip_chars().str.normalize()
    return text.set(table.missing(column), None)


def _quantities(table: Table, column: str, is_year: bool) -> np.ndarray:
    if is_year:
        return _years(_text(table, column)).to_numpy()
    return table.numbers([column], allow_missing=True)[:, 0]


def _refuse_numbers_for_dates(table: Table, column: str) -> None:
    """A spreadsheet's day numbers would otherwise pass for dates that are missing."""
    text = _text(table, column).drop_nulls()
    if len(text) and table.is_numeric(column) and not _years(text).count():
        raise ValueError(
            f"{table.source}, column {column!r} holds numbers such as {text[0]}, but the model "
            "was fitted on dates: write them like 2024-12-31"
        )


def _years(text: pl.Series) -> pl.Series:
    found = pl.coalesce(pl.first().str.extract(pattern) for pattern in YEAR_PATTERNS)
    return text.to_frame().select(found.cast(pl.Float64, strict=False)).to_series()


def _tokens(text: pl.Series, separator: str | None) -> pl.DataFrame:
    """Each category in lower case, beside its row. A list may be written `['a', 'b']`."""
    frame = text.str.to_lowercase().to_frame("token").with_row_index("row")
    token = pl.col("token")
    if separator:
        frame = frame.with_columns(token.str.split(separator)).explode("token")
    return frame.with_columns(token.str.strip_chars(" []'\"")).filter(token != "")


def _separates(mark: str, text: pl.Series) -> bool:
    """Whether cells are lists: their parts recur. A comma in `Austin, TX` makes more kinds."""
    if not text.str.contains(mark, literal=True).any():
        return False
    tokens = _tokens(text, mark)["token"]
    return not _is_free_text(tokens) if mark == "|" else tokens.n_unique() < text.n_unique()


def _is_free_text(text: pl.Series) -> bool:
    return text.n_unique() > 0.9 * len(text)


def _side_by_side(blocks: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return np.hstack([np.zeros((rows, 0)), *blocks])
