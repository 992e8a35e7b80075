"""Entry: a data frame's numbers, categories and times as arrays, and back again as words."""

import calendar
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from unsup_jax import parallel
from unsup_jax.anomaly import data
from unsup_jax.anomaly.categories import LEAST_COUNT, Categories
from unsup_jax.anomaly.explanation import Explanation, about_a_number
from unsup_jax.anomaly.model import Columns, Encoded
from unsup_jax.core.columns import DATE_NAME, ID_NAME, LABEL_NAME, reason_to_leave_out

log = logging.getLogger(__name__)

DAY = 86_400
SHEET_DAYS, SHEET_1970 = (32_874, 58_440), 25_569  # 1990 to 2060, as a spreadsheet counts
LEAST_DAYS = {"hours": 2, "weekdays": 14}  # two whole cycles
MOST_VALUES, MOST_VALUES_IN_ALL = 1024, 2048  # known to one category, and to all together
TIME_NAME = re.compile(r"(?i)(.*[\W_])?(time|ts|epoch)([\W_].*)?")
ZONE = r"(:\d\d(\.\d+)?)\s*(Z|UTC|[+-]\d\d:?\d\d)$"

Remark = tuple[int, str, float, str]
"""A row, a column's name, how far out it is in standard deviations, and the words."""


def choose_columns(frame: Any, wanted: Sequence[str] | None) -> Columns:
    """What each column counts as. Ids, labels and free text are left out unless `wanted`."""
    everything = list(_keys(frame))
    kinds: dict[str, list[str]] = defaultdict(list)
    left_out: dict[str, list[str]] = defaultdict(list)
    values = []
    for name, cells in _find(frame, wanted or everything).items():
        for kind in _kinds(name, cells, None if wanted else everything):
            is_used = kind in ("numbers", "categories", "hours", "weekdays")
            (kinds if is_used else left_out)[kind].append(name)
            if kind == "categories":
                values.append(_text(cells))
    report = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in left_out.items())
    if not kinds:
        raise ValueError(f"the table has no column of measurements, only {report}")
    if report:
        log.warning(f"left out {report}")
    used = {name for names in kinds.values() for name in names}
    names = [name for name in _find(frame, wanted or everything) if name in used]
    lists: dict[str, Any] = {
        kind: tuple(kinds[kind]) for kind in ("numbers", "hours", "categories", "weekdays")
    }
    columns = Columns(names=tuple(names), values=((),) * len(values), **lists)
    return _knowing(columns, values, LEAST_COUNT)


def with_new_values(columns: Columns, frame: Any) -> Columns:
    return _knowing(columns, [_text(cells) for cells in _find(frame, columns.categories).values()])


def encode(columns: Columns, frame: Any) -> Encoded:
    cells = dict(zip(columns.names, _find(frame, columns.names).values(), strict=True))
    rows = len(cells[columns.names[0]])
    seconds = {name: _seconds(name, cells[name]) for name in {*columns.hours, *columns.weekdays}}
    x = [_numbers(name, cells[name]) for name in columns.numbers]
    for name in columns.hours:
        angles = seconds[name] % DAY * (2 * np.pi / DAY)
        x += [np.cos(angles), np.sin(angles)]

    codes = [np.zeros(rows)]
    for name, values in zip(columns.categories, columns.values, strict=True):
        known = _text(cells[name]).cast(pl.Enum(values), strict=False).to_physical().cast(pl.Int32)
        codes.append(np.where(_text(cells[name]).is_null(), -1, (known + 1).fill_null(0)))
    # The first of January 1970 was a Thursday.
    codes += [
        np.nan_to_num((seconds[name] // DAY + 3) % 7 + 1, nan=-1) for name in columns.weekdays
    ]
    matrix = np.stack(x, axis=1) if x else np.zeros((rows, 1))
    return Encoded(columns, matrix, np.stack(codes, axis=1).astype(np.int32))


def explained(
    of_density: Explanation, categories: Categories | None, rows: Encoded, frame: Any
) -> Explanation:
    """The explanation of a density's columns, in the frame's columns and with its categories."""
    columns, remarks = rows.columns, {}
    places = [columns.names.index(name) for name in columns.numbers]

    def spread(numbers: np.ndarray, blank: float) -> np.ndarray:
        whole = np.full((len(numbers), len(columns.names)), blank)
        whole[:, places] = numbers[:, : len(places)]
        return whole

    deviations = spread(of_density.deviations, 0.0)
    # The last words stand, and a category says more than the density does.
    by_category = _on_categories(categories, rows, frame) if categories else ()
    found = [*_on_hours(of_density, columns), *sorted(by_category, key=lambda each: abs(each[2]))]
    for row, name, size, words in found:
        place = row, columns.names.index(name)
        deviations[place], remarks[place] = max(deviations[place], size, key=abs), words
    numbers = spread(of_density.values, np.nan), spread(of_density.expected, np.nan)
    return Explanation(deviations, *numbers, columns.names, remarks)


def _on_hours(explanation: Explanation, columns: Columns) -> Iterator[Remark]:
    for number, name in enumerate(columns.hours):
        pair = slice(len(columns.numbers) + 2 * number, len(columns.numbers) + 2 * number + 2)
        sizes = np.hypot(*explanation.deviations[:, pair].T)
        for row in np.flatnonzero(sizes).tolist():
            clocks = (_clock(*a[row, pair]) for a in (explanation.values, explanation.expected))
            yield row, name, sizes[row], "at {}, expected about {}".format(*clocks)


def _on_categories(categories: Categories, rows: Encoded, frame: Any) -> Iterator[Remark]:
    columns, codes = rows.columns, rows.codes
    with data.concretely():
        found = parallel.serve(_findings, (categories,), (rows.x, codes), 4096, host_rows=2**20)
    pairs, misfits, t, expected = found
    names = ["", *columns.categories, *columns.weekdays]
    given = {} if frame is None else _find(frame, columns.categories)
    texts = [*map(_text, given.values())]
    labels = [(), *([repr(v) for v in values] for values in columns.values)]
    labels += [list(calendar.day_name)] * len(columns.weekdays)
    starts = np.cumsum([0, *columns.sizes])

    def value(row: int, column: int) -> str:
        if code := codes[row, column]:
            return labels[column][code - 1]
        return repr(texts[column - 1][row]) if given else "another value"

    def beside(row: int, column: int) -> str:
        return f" where {names[column]} is {value(row, column)}" if column else ""

    for row, column in np.argwhere(pairs.max(2) > categories.allowance).tolist():
        is_odd_alone = pairs[row, column, 0] > categories.allowance
        other = 0 if is_odd_alone else pairs[row, column].argmax()
        counts = categories.tallies.pairs[starts[column] + 1 : starts[column + 1]]
        usual = counts[:, starts[other] + codes[row, other]]
        likeliest = [
            labels[column][i] for i in np.argsort(-usual)[:2].tolist() if usual[i] > usual.max() / 2
        ]
        words = f"is {value(row, column)}{'' if codes[row, column] else ' (new)'}"
        words += f", expected {' or '.join(likeliest)}{beside(row, other)}"
        yield row, names[column], np.sqrt(2 * pairs[row, column, other]), words

    for row, column in np.argwhere(misfits.sum(2) > categories.allowance).tolist():
        for number in np.flatnonzero(misfits[row, column]).tolist():
            size, hour = t[row, column, number], (number - len(columns.numbers)) // 2
            if hour < 0:
                name = columns.numbers[number]
                words = about_a_number(size, rows.x[row, number], expected[row, column, number])
            else:
                name, size = columns.hours[hour], abs(size)
                pair = slice(len(columns.numbers) + 2 * hour, len(columns.numbers) + 2 * hour + 2)
                clocks = _clock(*rows.x[row, pair]), _clock(*expected[row, column, pair])
                words = "at {}, expected about {}".format(*clocks)
            yield row, name, size, words + beside(row, column)


def _findings(categories: Categories, x: Any, codes: Any) -> tuple[Any, ...]:
    *tests, means = categories.tests(x, codes)
    return *tests, categories.unwarp(means)


def _clock(cosine: float, sine: float) -> str:
    minutes = round(np.arctan2(sine, cosine) / (2 * np.pi) * 1440) % 1440
    return f"{minutes // 60:02}:{minutes % 60:02}"


def _kinds(name: str, cells: pl.Series, names: Sequence[str] | None) -> list[str]:
    """What a column counts as, or else why it is left out. `names` is None if it was asked for."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return ["lists or objects"]
    if not (cells.fill_nan(None) if cells.dtype.is_float() else cells).count():
        return ["empty"]
    if _holds_numbers(cells):
        numbers = _numbers(name, cells)
        if names is None or not _are_times(name, numbers):
            return [(reason_to_leave_out(name, numbers, names) if names else None) or "numbers"]
    elif not (cells.dtype.is_temporal() or _holds_times(cells)):
        return [(_reason_against_text(name, _text(cells)) if names else None) or "categories"]
    seconds = _seconds(name, cells)
    seconds = seconds[~np.isnan(seconds)]
    is_clock = ((seconds >= 0) & (seconds < DAY)).all()
    days = np.unique(seconds // DAY)
    covered = {
        "hours": np.ptp(seconds % DAY) > 0 and (is_clock or _covers(days, seconds, "hours")),
        "weekdays": _covers(days, seconds, "weekdays"),
    }
    return [kind for kind in covered if covered[kind]] or ["times that cover too few days"]


def _covers(days: np.ndarray, seconds: np.ndarray, kind: str) -> bool:
    """A stray date, however far off, covers no cycle."""
    low, high = np.quantile(seconds, [0.02, 0.98])
    return high - low > 0.9 * LEAST_DAYS[kind] * DAY and len(days) > LEAST_DAYS[kind] / 2


def _reason_against_text(name: str, text: pl.Series) -> str | None:
    if ID_NAME.fullmatch(name):
        return "ids"
    if LABEL_NAME.fullmatch(name):
        return "labels"
    if DATE_NAME.fullmatch(name):
        return "dates in an unknown form"
    return "ids or free text" if text.drop_nulls().n_unique() > text.count() / 2 else None


def _knowing(columns: Columns, texts: Sequence[pl.Series], least: int = 1) -> Columns:
    """With the commonest of the values that it does not know yet, while there is room."""
    room = min(MOST_VALUES, MOST_VALUES_IN_ALL // max(len(texts), 1))

    def grown(known: tuple[str, ...], text: pl.Series) -> tuple[str, ...]:
        counts = text.filter(~text.is_in(known)).alias("value").value_counts()
        new = counts.filter(pl.col("count") >= least).sort(
            "count", "value", descending=[True, False]
        )["value"]
        return known + tuple(new.head(max(room - len(known), 0)))

    return columns.replace(values=tuple(map(grown, columns.values, texts)))


def _keys(frame: Any) -> dict[str, Any]:
    keys = list(getattr(frame, "columns", frame))
    if len(named := {str(key): key for key in keys}) < len(keys):
        raise ValueError("two columns of the data frame have the same name")
    return named


def _find(frame: Any, names: Sequence[str]) -> dict[str, pl.Series]:
    """These columns under the frame's own names, which may differ in case and spacing."""
    keys, frame, found = _keys(frame), getattr(frame, "cells", frame), {}
    for name in map(str, names):
        alike = [name] if name in keys else [key for key in keys if _folded(key) == _folded(name)]
        if len(alike) != 1:
            raise ValueError(f"x has no column {name!r}; its columns are {', '.join(keys)}")
        found[alike[0]] = _series(frame[keys[alike[0]]])
    return found


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()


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
    return _text(cells).cast(pl.Categorical) if is_category else cells


def _holds_numbers(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Duration)
    text = _text(cells)
    is_code = text.head(1000).str.contains(r"^(0\d+|\d{18,})$").any()
    return not is_code and text.cast(pl.Float64, strict=False).count() == text.count()


def _holds_times(cells: pl.Series) -> bool:
    head = cells.drop_nulls().head(100)
    return cells.dtype == pl.String and _parse_times(head).count() > 0.9 * len(head)


def _numbers(name: str, cells: pl.Series) -> np.ndarray:
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds().cast(pl.Float64).to_numpy() / 1e6
    cells = cells if cells.dtype.is_numeric() or cells.dtype == pl.Boolean else _text(cells)
    numbers = cells.cast(pl.Float64, strict=False)
    _refuse(name, cells, numbers, "a number")
    return numbers.to_numpy()


def _text(cells: pl.Series) -> pl.Series:
    """With one spelling for a whole number of any type, for a space and for an accent."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = cells.cast(pl.String).str.replace_all(r"[\s\x00]{2,}|[\s\x00--[ ]]", " ")
    return text.str.strip_chars().str.normalize("NFC").replace("", None)


def _seconds(name: str, cells: pl.Series) -> np.ndarray:
    """Since 1970 on the local clock, or since midnight for a time of day."""
    if cells.dtype.is_numeric() or not cells.count():
        numbers = _numbers(name, cells)
        if _are_sheet_days(numbers):
            return ((numbers - SHEET_1970) * DAY).round()
        return numbers / (_per_second(numbers) or 1)
    times = cells if cells.dtype.is_temporal() else _parse_times(cells)
    _refuse(name, cells if cells.dtype.is_temporal() else _text(cells), times, "a date or time")
    if times.dtype == pl.Time:
        return times.cast(pl.Int64).to_numpy() / 1e9
    times = times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times
    return times.cast(pl.Datetime("us")).cast(pl.Int64).to_numpy() / 1e6


def _are_times(name: str, numbers: np.ndarray) -> bool:
    """Unix times, or a spreadsheet's days with their fractions, under a name that says so."""
    if DATE_NAME.fullmatch(name) or name.lower() == "time":
        within_a_decade = np.nanmax(numbers) - np.nanmin(numbers) < 3650
        if _are_sheet_days(numbers) and within_a_decade and np.nansum(numbers % 1):
            return True
    return bool((DATE_NAME.fullmatch(name) or TIME_NAME.fullmatch(name)) and _per_second(numbers))


def _are_sheet_days(numbers: np.ndarray) -> bool:
    return not ((numbers < SHEET_DAYS[0]) | (numbers > SHEET_DAYS[1])).any()


def _per_second(numbers: np.ndarray) -> float | None:
    """The unit of Unix times from 1980 to 2100, if the numbers are such."""
    known = numbers[~np.isnan(numbers)]
    middle = np.median(known) if len(known) else 0
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if 3.2e8 < middle / unit < 4.1e9), None)


def _parse_times(cells: pl.Series) -> pl.Series:
    """Dates that start with the year, which are never ambiguous, and times of day."""
    text = _text(cells).str.replace(ZONE, "$1").str.replace(r"(\d)T(\d)", "$1 $2")
    if text.str.contains(r"^\d\d?:\d\d").all():
        forms = [text.str.to_time(form, strict=False) for form in ("%H:%M:%S%.f", "%H:%M")]
    else:
        text, ends = text.str.replace_all("/", "-"), (" %H:%M:%S%.f", " %H:%M", "")
        text = text.set(~text.str.contains(r"^\d{4}-").fill_null(True), None)
        forms = [
            text.str.to_datetime("%Y-%m-%d" + end, strict=False, time_unit="us") for end in ends
        ]
    return pl.select(pl.coalesce(forms)).to_series()


def _refuse(name: str, cells: pl.Series, read: pl.Series, kind: str) -> None:
    if read.null_count() > cells.null_count():
        row = (read.is_null() & cells.is_not_null()).arg_true()[0]
        raise ValueError(
            f"x holds {cells[row]!r} at row {row}, column {name!r}, which is not {kind}"
        )
