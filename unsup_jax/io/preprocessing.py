"""From a table to the matrix that a model fits, by rules that are reported and saved."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from unsup_jax.core.record import Record, static
from unsup_jax.io.tables import ID_NAME, Table, are_numbered, as_table, counted, listed

log = logging.getLogger(__name__)

DATE_NAME = re.compile(r"(?i)(?<![a-z])date(?![a-z])")  # a spreadsheet's dates are numbers
LABEL_NAME = re.compile(
    r"(?i)(.*[\W_])?(labels?|class|target)|(is[\W_]?)?(anomaly|outlier|fraud)"
    r"|(cluster|log_density|prediction)(_input_*)?"
)


class Preprocessing(Record, saved_as="io.Preprocessing"):
    """The columns that a model was fitted on, and what was done to them."""

    columns: tuple[str, ...] = static()
    means: np.ndarray  # they stand in for missing values
    deviations: np.ndarray | None  # None unless the columns were standardised

    def apply(self, table: Any, *, fill_missing: bool = True) -> np.ndarray:
        """The float64 matrix for new rows. Columns go by name, where both sides have names."""
        table = as_table(table)
        names = self.columns
        nameless = are_numbered(names) != are_numbered(table.columns)
        if nameless and len(table.columns) == len(names):
            log.info(f"{table.source}: matched the columns by position, for want of names")
            names = tuple(table.columns)
        return self._transform(table.numbers(names, allow_missing=True), table, names, fill_missing)

    def restore_units(self, points: Any) -> np.ndarray:
        """Points of the model's space, such as centroids, in the table's own units."""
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
    table: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    standardize: bool = False,
    fill_missing: bool = True,
) -> tuple[Preprocessing, np.ndarray]:
    """Learn a table's preprocessing, and return it with the table's float64 matrix.

    Without `columns`, it takes the numeric ones that are not ids, labels or in `exclude`.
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
    """The columns that are measurements. The others are reported, each with its reason."""
    excluded = {table.find(name) for name in exclude}
    by_reason = defaultdict(list)
    for name in table.columns:
        if name not in excluded:
            by_reason[_reason_to_leave_out(table, name)].append(name)
    features = by_reason.pop(None, [])
    left_out = "; ".join(f"{listed(names)} ({reason})" for reason, names in by_reason.items())
    if not features:
        raise ValueError(f"{table.source} has no column of measurements, only {left_out}{hint}")
    if left_out:
        log.warning(f"{table.source}: left out {left_out}{hint}")
    return features


def _deviation(column: pl.Series) -> Any:
    return 1.0 if column.min() == column.max() else column.fill_null(column.mean()).std(ddof=0)


def _reason_to_leave_out(table: Table, name: str) -> str | None:
    cells, values = table.cells[name], table.values[name]
    if not values.count() and table.missing(name).all():
        return "empty"
    if ID_NAME.fullmatch(name):
        return "ids"
    if DATE_NAME.search(name) or not table.is_numeric(name):
        return "text or dates"
    is_outcome = name in ("y", "Y") and not table.find("x") and values.is_in([-1.0, 0.0, 1.0]).all()
    if is_outcome or LABEL_NAME.fullmatch(name):
        return "labels"
    if cells.dtype == pl.String and cells.head(1000).str.contains(r"^(0\d+|\d{18,})$").any():
        return "ids"
    is_first = name == table.columns[0] and len(table.columns) > 1
    if is_first and len(table) >= 10 and values[0] in (0, 1) and (values.diff() == 1).all():
        return "row numbers"
    return None
