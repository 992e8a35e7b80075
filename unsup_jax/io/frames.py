"""A file's table as the data frame of numbers, categories and times that a detector takes."""

import logging
from collections.abc import Sequence
from typing import Any

import polars as pl

from unsup_jax.anomaly.model import Columns
from unsup_jax.io.preprocessing import Preprocessing, coded_columns
from unsup_jax.io.tables import Table
from unsup_jax.io.times import to_seconds

log = logging.getLogger(__name__)


def for_training(table: Table, names: Sequence[str], are_wanted: bool) -> pl.DataFrame:
    """Columns as what their cells are: numbers, times or text."""

    def typed(name: str) -> pl.Series:
        if table.is_numeric(name) and name not in codes:
            return table.values[name]
        if table.is_time(name):
            try:
                return _times(table, name)
            except ValueError as error:
                if are_wanted:
                    raise
                log.warning(f"left out {name}: {error}")
                return pl.repeat(None, len(table), eager=True)
        return _text(table, name)

    codes = set() if are_wanted else coded_columns(table.cells)
    return pl.DataFrame({name: typed(name) for name in names})


def as_trained(table: Table, used: Columns, preprocessing: Preprocessing | None) -> pl.DataFrame:
    """The columns that a model uses, each as what it was in training."""
    if preprocessing:
        numbers = preprocessing.apply(table, fill_missing=False)
    elif used.numbers:
        numbers = table.numbers(used.numbers, allow_missing=True)
    found: dict[str, Any] = {name: numbers[:, place] for place, name in enumerate(used.numbers)}
    found |= {name: _text(table, name) for name in used.categories}
    for name in used.hours + used.weekdays:
        found[name] = _times(table, name, dict(used.day_first).get(name))
    return pl.DataFrame(found)


def _times(table: Table, name: str, day_first: bool | None = None) -> pl.Series:
    """A few rows, as in a stream, may not show whether the day is first, but training did."""
    known = (
        None if day_first is None else to_seconds(table.text(name), day_first=day_first, local=True)
    )
    if known is not None and (known.is_not_null() | table.missing(name)).all():
        seconds = known
    else:
        seconds = pl.Series(table.times(name, allow_missing=True, local=True), nan_to_null=True)
        if table.is_numeric(name):
            return seconds
    return (seconds * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))


def date_orders(table: Table, used: Columns) -> tuple[tuple[str, bool], ...]:
    """For each column of dates that can be read in one order only, whether the day is first."""
    orders = []
    for name in dict.fromkeys(used.hours + used.weekdays):
        days, months = (
            to_seconds(table.text(name), day_first=way).count() for way in (True, False)
        )
        if days != months:
            orders.append((name, days > months))
    return tuple(orders)


def _text(table: Table, name: str) -> pl.Series:
    if (cells := table.cells[table.name(name)]).dtype.is_nested() or cells.dtype == pl.Binary:
        return cells
    return table.text(name).set(table.missing(name), None).cast(pl.Categorical)
