"""From a table to the matrix that a model fits, by rules that are reported and saved."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import ArrayLike

from unsup_jax.core.columns import ID_NAME, reason_to_leave_out
from unsup_jax.core.record import Record, static
from unsup_jax.io.numbers import by_position
from unsup_jax.io.tables import Table, TableLike, are_numbered, as_table, counted, listed

log = logging.getLogger(__name__)

CODE = r"^\s*(0\d+|\d{18,})\s*$"  # a leading zero, or more digits than a float holds
ADDRESS = r"^((25[0-5]|2[0-4]\d|1?\d?\d)(\.|$)){4}$"  # 192.168.100.101 is no number of billions


class Preprocessing(Record, saved_as="io.Preprocessing"):
    """The columns that a model was fitted on, and what was done to them."""

    columns: tuple[str, ...] = static()
    means: np.ndarray  # they stand in for missing values
    deviations: np.ndarray | None  # None unless the columns were standardised

    def apply(self, table: TableLike, *, fill_missing: bool = True) -> np.ndarray:
        """The matrix for new rows. Columns go by name, where both sides have names.

        Args:
            table: A Table, a data frame, a dict of columns or an array.
            fill_missing: Put the training mean where a value is missing, rather than NaN.

        Returns:
            float64, (rows, columns).
        """
        table = as_table(table)
        names = self.columns
        nameless = are_numbered(names) != are_numbered(table.columns)
        if nameless and len(table.columns) == len(names):
            log.info(f"{table.source}: matched the columns by position, for want of names")
            names = tuple(table.columns)
        return self._transform(table.numbers(names, allow_missing=True), table, names, fill_missing)

    def restore_units(self, points: ArrayLike) -> np.ndarray:
        """Points of the model's space, (..., columns), such as centroids, in the table's units."""
        points = np.asarray(points)
        return points if self.deviations is None else points * self.deviations + self.means

    def _transform(
        self, x: np.ndarray, table: Table, names: Sequence[str], fill_missing: bool
    ) -> np.ndarray:
        gaps = [name for name in names if table.values[table.name(name)].has_nulls()]
        if fill_missing and gaps:
            missing = np.isnan(x)
            cells, rows = missing.sum(), missing.any(axis=1).sum()
            log.warning(
                f"{table.source}: filled {counted(cells, 'missing value')} in "
                f"{counted(rows, 'row')} with the training mean ({listed(gaps)})"
            )
            np.copyto(x, self.means, where=missing)
        if self.deviations is not None:
            x -= self.means
            x /= self.deviations
        return x


class TableModel(Record, saved_as="io.TableModel"):
    """A model together with the preprocessing of the table that it was fitted on."""

    model: Any
    preprocessing: Preprocessing


def prepare(
    table: TableLike,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    standardize: bool = False,
    fill_missing: bool = True,
) -> tuple[Preprocessing, np.ndarray]:
    """Learn how a table becomes a matrix.

    Args:
        table: A Table, a data frame, a dict of columns or an array.
        columns: The ones to use. Default: the numeric ones that are not ids, dates or labels.
        exclude: Others to leave out of that default.
        standardize: Give every column mean 0 and deviation 1.
        fill_missing: Put the column's mean where a value is missing, rather than NaN.

    Returns:
        The preprocessing, which applies to new rows, and the matrix: float64, (rows, columns).
    """
    table = as_table(table)
    if columns:
        names = list(dict.fromkeys(map(table.name, columns)))
    else:
        names = feature_columns(table, exclude, "; --columns names the ones to use")
    x = table.numbers(names, allow_missing=True)
    values = [table.values[name] for name in names]
    if empty := [column.name for column in values if not column.count()]:
        raise ValueError(f"{table.source} has no values in {listed(empty)}")
    means, deviations = np.array([column.mean() for column in values]), None
    if standardize:
        deviations = np.array([_deviation(column) for column in values])
    preprocessing = Preprocessing(tuple(names), means, deviations)
    return preprocessing, preprocessing._transform(x, table, names, fill_missing)


def feature_columns(table: Table, exclude: Sequence[str] = (), hint: str = "") -> list[str]:
    """Choose the columns that are measurements, and report the others, each with its reason.

    Args:
        table: What `read_table` or `as_table` returns.
        exclude: Columns to leave out silently.
        hint: Ends the report.

    Returns:
        Their names, in the table's order.
    """
    excluded = {table.find(name) for name in exclude}
    by_reason, coded = defaultdict(list), coded_columns(table.cells)
    for name in table.columns:
        if name not in excluded:
            by_reason[_reason_to_leave_out(table, name, coded)].append(name)
    features = by_reason.pop(None, [])
    left_out = "; ".join(f"{listed(names)} ({reason})" for reason, names in by_reason.items())
    if not features:
        raise ValueError(f"{table.source} has no column of measurements, only {left_out}{hint}")
    if left_out:
        log.warning(f"{table.source}: left out {left_out}{hint}")
    return features


def _deviation(column: pl.Series) -> float:
    is_constant = column.min() == column.max()
    return 1.0 if is_constant else float(column.fill_null(strategy="mean").to_numpy().std())


def _reason_to_leave_out(table: Table, name: str, coded: set[str]) -> str | None:
    values = table.values[name]
    if not values.count() and table.missing(name).all():
        return "empty"
    if not table.is_numeric(name):
        return "ids" if ID_NAME.fullmatch(name) else "text or dates"
    if reason := reason_to_leave_out(name, values.to_numpy(), table.columns):
        return reason
    return "ids" if name in coded else None


def coded_columns(cells: pl.DataFrame) -> set[str]:
    """The columns whose spelling shows that their digits are no quantities."""
    text = cs.string().head(1000).str
    shown = by_position(cells).select(text.contains(CODE).any() | text.contains(ADDRESS).all())
    names = cells.columns
    return {names[int(column.name)] for column in shown if column.item()}
