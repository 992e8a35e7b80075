"""Where the table lies in a grid of text: below titles, above totals, between blank rows."""

import itertools
import re
from collections.abc import Sequence

import polars as pl

from unsup_jax.io.numbers import MISSING, NUMBER, by_position

Row = Sequence[str]


def find_header(rows: list[Row], header: bool | None) -> tuple[int, bool]:
    """The index of the table's first row, below any title, and whether it names the columns."""
    written = [row for row in rows if any(row)]
    body = list(zip(*written[len(written) // 2 :][-10:], strict=True))
    used = [i for i, column in enumerate(body) if any(column)]
    numeric = [i for i in used if _are_numbers(body[i])]

    def filled(row: Row) -> int:
        return sum(bool(row[i]) or i == 0 for i in used)  # a frame's index has no name

    def is_title(row: Row) -> bool:
        return not any(row) or (_is_text(row[0]) and 2 * filled(row) <= len(used))

    def rank(i: int) -> tuple[int, ...]:
        overhang = sum(map(bool, rows[i][used[-1] + 1 :]))
        follows_gap = i > 0 and not any(rows[i - 1])
        # Without numbers any row could be the header, so the first full one is.
        return (filled(rows[i]), -overhang, follows_gap) if numeric else (filled(rows[i]),)

    top = list(itertools.islice((i for i, row in enumerate(rows) if not is_title(row)), 20)) or [0]
    candidates = list(itertools.takewhile(lambda i: _could_name(rows[i], numeric, rows), top))
    if header is False or not candidates:
        return top[0], bool(header)
    return max(candidates, key=rank), True


def _could_name(row: Row, numeric: list[int], rows: list[Row]) -> bool:
    """Whether the cells above the numeric columns are words, or labels such as years or 0, 1, 2."""
    labels = {i: int(row[i]) for i in numeric if row[i].isdecimal() and len(row[i]) < 6}
    if any(_is_number(row[i]) for i in numeric if i not in labels):
        return False
    steps = {after - before for before, after in itertools.pairwise(labels.values())}
    if not numeric or any(_is_text(row[i]) for i in numeric):
        return all(step > 0 for step in steps)
    if steps != {1} or 0 < min(labels.values()) < 1900:
        return False
    above_fractions = all(any(re.search("[.,]", other[i]) for other in rows) for i in labels)
    return above_fractions or len(labels) >= 5 or not row[0]


def says_total(row: Row) -> bool:
    """Whether a row is labelled as the sum of those above."""
    return bool(re.match(r"(?i)(grand )?(totals?|sum)\b", next(filter(None, row), "")))


def ends_in_a_sum(numbers: pl.DataFrame) -> bool:
    """Whether the last row holds the sum of a column above it."""
    sums = zip(numbers[:-1].sum().row(0), numbers.row(-1), strict=True)
    return any(last and abs(total - last) <= 1e-3 * abs(last) for total, last in sums)


def blank_rows(cells: pl.DataFrame) -> pl.Series:
    """Which rows hold nothing, or only rules and fences such as --- and ```."""
    last = cells[:, -1].alias("").cast(pl.String)
    blank = ((last < "-.") | (last == "```")).fill_null(True)  # what sorts later is no blank
    if blank.any():
        is_blank = pl.all().cast(pl.String).str.contains(r"^\s*(-*|```)\s*$").fill_null(True)
        suspects = by_position(cells).filter(blank).select(pl.all_horizontal(is_blank))
        blank.scatter(blank.arg_true(), suspects.to_series())
    return blank


def _are_numbers(cells: Row) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * len(list(filter(NUMBER.fullmatch, present))) > len(present)


def _is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not _is_number(cell)
