"""Entry: which columns hold times, and those as seconds on the local clock."""

import re

import numpy as np
import polars as pl

from unsup_jax.anomaly.cells import as_numbers, as_text, refuse_unread
from unsup_jax.core.columns import DATE_NAME

DAY = 86_400
SHEET_DAYS, SHEET_1970 = (32_874, 58_440), 25_569  # 1990 to 2060, as a spreadsheet counts
TIME_NAME = re.compile(r"(?i)(.*[\W_])?(time|ts|epoch)([\W_].*)?")
ZONE = r"(:\d\d(\.\d+)?)\s*(Z|UTC|[+-]\d\d:?\d\d)$"


def holds_times(cells: pl.Series) -> bool:
    head = cells.drop_nulls().head(100)
    return cells.dtype == pl.String and _parse_times(head).count() > 0.9 * len(head)


def are_times(name: str, numbers: np.ndarray) -> bool:
    """Unix times, or a spreadsheet's days with their fractions, under a name that says so."""
    if DATE_NAME.fullmatch(name) or name.lower() == "time":
        within_a_decade = np.nanmax(numbers) - np.nanmin(numbers) < 3650
        if _are_sheet_days(numbers) and within_a_decade and np.nansum(numbers % 1):
            return True
    return bool((DATE_NAME.fullmatch(name) or TIME_NAME.fullmatch(name)) and _per_second(numbers))


def as_seconds(name: str, cells: pl.Series) -> np.ndarray:
    """Since 1970 on the local clock, or since midnight for a time of day."""
    if cells.dtype.is_numeric() or not cells.count():
        numbers = as_numbers(name, cells)
        if _are_sheet_days(numbers):
            return ((numbers - SHEET_1970) * DAY).round()
        return numbers / (_per_second(numbers) or 1)
    times = cells if cells.dtype.is_temporal() else _parse_times(cells)
    refuse_unread(
        name, cells if cells.dtype.is_temporal() else as_text(cells), times, "a date or time"
    )
    if times.dtype == pl.Time:
        return times.cast(pl.Int64).to_numpy() / 1e9
    times = times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times
    return times.cast(pl.Datetime("us")).cast(pl.Int64).to_numpy() / 1e6


def _are_sheet_days(numbers: np.ndarray) -> bool:
    return not ((numbers < SHEET_DAYS[0]) | (numbers > SHEET_DAYS[1])).any()


def _per_second(numbers: np.ndarray) -> float | None:
    """The unit of Unix times from 1980 to 2100, if the numbers are such."""
    known = numbers[~np.isnan(numbers)]
    middle = np.median(known) if len(known) else 0
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if 3.2e8 < middle / unit < 4.1e9), None)


def _parse_times(cells: pl.Series) -> pl.Series:
    """Dates that start with the year, which are never ambiguous, and times of day."""
    text = as_text(cells).str.replace(ZONE, "$1").str.replace(r"(\d)T(\d)", "$1 $2")
    if text.str.contains(r"^\d\d?:\d\d").all():
        forms = [text.str.to_time(form, strict=False) for form in ("%H:%M:%S%.f", "%H:%M")]
    else:
        text, ends = text.str.replace_all("/", "-"), (" %H:%M:%S%.f", " %H:%M", "")
        text = text.set(~text.str.contains(r"^\d{4}-").fill_null(True), None)
        forms = [
            text.str.to_datetime("%Y-%m-%d" + end, strict=False, time_unit="us") for end in ends
        ]
    return pl.select(pl.coalesce(forms)).to_series()
