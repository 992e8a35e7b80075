"""The forms of text tables that the libraries lack, each as the rule that docs/files.md states."""

import itertools
import re
from collections.abc import Sequence
from typing import TypeVar

import polars as pl

Row = Sequence[str]
Cells = TypeVar("Cells", pl.Series, pl.Expr)

MISSING = ["", "na", "n/a", "nan", "null", "none", "<na>", "?", "-", "#n/a", "#div/0!", "#value!"]
NUMBER = re.compile(r"[-+−]?[.,]?\d(?:[\d.,]|[\s']\d{3})*(?:[eE][-+]?\d+)?")
COMMA_NUMBER = re.compile(r"^[-+]?[\d.]+,\d+([eE][-+]?\d+)?$")
LEDGER_NEGATIVE = r"^(?:\((\d[\d.,' ]*)\)|(\d[\d.,' ]*)-)$"  # (1.5) or 1.5-
UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several characters


def implied_separator(lines: list[str]) -> str | None:
    """`::`, runs of spaces, or whatever stands between decimal commas, if the lines show one."""
    body = lines[len(lines) // 2 :]
    if all(re.match(r"[^,;:\t]+::", line) for line in lines[:1] + body):
        return "::"
    for separator in ";\t|":
        rows = [line.split(separator) for line in body]
        header_agrees = separator in lines[0] or "," not in lines[0]
        if _is_table(rows) and header_agrees and any(map(COMMA_NUMBER.match, set().union(*rows))):
            return separator
    rows = [line.split() for line in body]
    if " " not in body[-1] or not _is_table(rows):
        return None
    numeric = [_is_number(word) and not word.endswith(",") for row in rows for word in row]
    separated = any(re.search(r"[,;|\t]", line) for line in body)
    return " " if all(numeric) or (any(numeric) and not separated) else None


def with_simple_separator(text: bytes, separator: str) -> tuple[bytes, str]:
    """The same table with a separator of one character, which is what parsers take."""
    if separator == " ":
        lines = (line.removeprefix(b"# ").split() for line in text.splitlines())
        return b"\n".join(map(UNIT_SEPARATOR.encode().join, lines)), UNIT_SEPARATOR
    if len(separator.encode()) > 1:
        return text.replace(separator.encode(), UNIT_SEPARATOR.encode()), UNIT_SEPARATOR
    return text, separator


def with_simple_quotes(text: bytes, separator: str) -> tuple[bytes, str | None]:
    """The table without a space before its quoted cells, and its quote: none if no cell has one."""
    if separator == UNIT_SEPARATOR or b'"' not in text:
        return text, None
    opening, spaced = f'{separator}"'.encode(), f'{separator} "'.encode()
    if opening not in text and spaced[:-1] in text[: text.find(b"\n")]:
        text = text.replace(spaced, opening)
    return text, '"' if text.startswith(b'"') or b'\n"' in text or opening in text else None


def find_header(rows: list[Row], header: bool | None) -> tuple[int, bool]:
    """The index of the table's first row, below any title, and whether it names the columns."""
    written = [row for row in rows if any(row)]
    body = list(zip(*written[len(written) // 2 :][-20:], strict=True))
    used = [i for i, column in enumerate(body) if any(column)]
    numeric = [i for i in used if sum(map(_is_number, body[i])) > sum(map(_is_text, body[i]))]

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


def is_total(row: Row, numbers: pl.DataFrame) -> bool:
    """Whether the last row says "total" and holds the sum of a column above it."""
    label = next(filter(None, row), "")
    if numbers.height < 3 or not re.match(r"(?i)(grand )?(totals?|sum)\b", label):
        return False
    sums = zip(numbers[:-1].sum().row(0), numbers.row(-1), strict=True)
    return any(last and abs(total - last) <= 1e-3 * abs(last) for total, last in sums)


def decimal_mark(rows: list[Row], separator: str | None) -> str | None:
    """The decimal mark that a file's first rows show, if they show one."""
    numbers = list(filter(NUMBER.fullmatch, set().union(*rows)))

    def shown(mark: str, other: str) -> bool:
        certain = rf"(?:[^{mark}]*[{other}]\d+[{mark}]\d+|[-+]?0[{mark}]\d+)"
        unlike_thousands = rf"[^{mark}]*[{mark}](?:\d{{1,2}}|\d{{4,}})(?:[eE].*)?"
        return any(map(re.compile(f"{certain}|{unlike_thousands}").fullmatch, numbers))

    if shown(".", ","):
        return "."
    if separator == "," and any(re.fullmatch(r"[^,]*\.[^,]*", cell) for cell in numbers):
        return "."
    if shown(",", ".") or (separator == ";" and any("," in cell for cell in numbers)):
        return ","
    return None


def plain_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Cells with their numbers respelled as 1234.5. Without a `decimal`, 1,234 is left alone."""
    cells = cells.str.normalize("NFKC").str.replace("−", "-", literal=True)
    cells = cells.str.replace(LEDGER_NEGATIVE, "-${1}${2}")
    point, thousands = (",", ". '") if decimal == "," else (".", ", '")
    grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{point}]\d*)?$")
    if decimal is None:
        grouped &= ~cells.str.contains(r"^[-+]?\d+,\d{3}$")
    if grouped.any():
        cells = cells.str.replace_all(f"[{thousands}]", "").zip_with(grouped, cells)
    return cells.str.replace(point, ".", literal=True)


def is_missing(cells: Cells) -> Cells:
    return cells.str.to_lowercase().is_in(MISSING).fill_null(True)


def is_blank(cells: pl.DataFrame) -> pl.Series:
    """Which rows hold nothing, or only rules and fences such as --- and ```."""
    blank = pl.repeat(True, cells.height, eager=True)
    for column in cells:
        if blank.any():
            blank &= column.str.contains(r"^(-+|```)$").fill_null(True)
    return blank


def _is_table(rows: list[list[str]]) -> bool:
    return len(set(map(len, rows))) == 1 and len(rows[0]) > 1


def _is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not _is_number(cell)
