"""Entry: what each column of a data frame counts as, and the columns as arrays."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from unsup_jax.anomaly.categories import LEAST_COUNT
from unsup_jax.anomaly.cells import as_numbers, as_text, find_columns, holds_numbers, keys_by_name
from unsup_jax.anomaly.model import Columns, Encoded
from unsup_jax.anomaly.times import DAY, are_times, as_seconds, holds_times
from unsup_jax.core.columns import DATE_NAME, ID_NAME, LABEL_NAME, reason_to_leave_out

log = logging.getLogger(__name__)

LEAST_DAYS = {"hours": 2, "weekdays": 14}  # two whole cycles
MOST_VALUES, MOST_VALUES_IN_ALL = 1024, 2048  # known to one category, and to all together


def choose_columns(frame: Any, wanted: Sequence[str] | None) -> Columns:
    """What each column counts as. Ids, labels and free text are left out unless `wanted`."""
    everything = list(keys_by_name(frame))
    kinds: dict[str, list[str]] = defaultdict(list)
    left_out: dict[str, list[str]] = defaultdict(list)
    found, values = find_columns(frame, wanted or everything), []
    for name, cells in found.items():
        for kind in _kinds(name, cells, None if wanted else everything):
            is_used = kind in ("numbers", "categories", "hours", "weekdays")
            (kinds if is_used else left_out)[kind].append(name)
            if kind == "categories":
                values.append(as_text(cells))
    report = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in left_out.items())
    if not kinds:
        raise ValueError(f"the table has no column of measurements, only {report}")
    if report:
        log.warning(f"left out {report}")
    used = {name for names in kinds.values() for name in names}
    names = [name for name in found if name in used]
    lists: dict[str, Any] = {
        kind: tuple(kinds[kind]) for kind in ("numbers", "hours", "categories", "weekdays")
    }
    columns = Columns(names=tuple(names), values=((),) * len(values), **lists)
    return _knowing(columns, values, LEAST_COUNT)


def with_new_values(columns: Columns, frame: Any) -> Columns:
    return _knowing(
        columns, [as_text(cells) for cells in find_columns(frame, columns.categories).values()]
    )


def encode(columns: Columns, frame: Any) -> Encoded:
    cells = dict(zip(columns.names, find_columns(frame, columns.names).values(), strict=True))
    rows = len(cells[columns.names[0]])
    seconds = {name: as_seconds(name, cells[name]) for name in {*columns.hours, *columns.weekdays}}
    x = [as_numbers(name, cells[name]) for name in columns.numbers]
    for name in columns.hours:
        angles = seconds[name] % DAY * (2 * np.pi / DAY)
        x += [np.cos(angles), np.sin(angles)]

    codes = [np.zeros(rows)]
    for name, values in zip(columns.categories, columns.values, strict=True):
        text = as_text(cells[name])
        known = text.cast(pl.Enum(values), strict=False).to_physical().cast(pl.Int32)
        codes.append(np.where(text.is_null(), -1, (known + 1).fill_null(0)))
    # The first of January 1970 was a Thursday.
    codes += [
        np.nan_to_num((seconds[name] // DAY + 3) % 7 + 1, nan=-1) for name in columns.weekdays
    ]
    matrix = np.stack(x, axis=1) if x else np.zeros((rows, 1))
    return Encoded(columns, matrix, np.stack(codes, axis=1).astype(np.int32))


def _kinds(name: str, cells: pl.Series, names: Sequence[str] | None) -> list[str]:
    """What a column counts as, or else why it is left out. `names` is None if it was asked for."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return ["lists or objects"]
    if not (cells.fill_nan(None) if cells.dtype.is_float() else cells).count():
        return ["empty"]
    if holds_numbers(cells):
        numbers = as_numbers(name, cells)
        if names is None or not are_times(name, numbers):
            return [(reason_to_leave_out(name, numbers, names) if names else None) or "numbers"]
    elif not (cells.dtype.is_temporal() or holds_times(cells)):
        return [(_reason_against_text(name, as_text(cells)) if names else None) or "categories"]
    seconds = as_seconds(name, cells)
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
