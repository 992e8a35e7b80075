"""Delimited text in UTF-8 to a grid of cells."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from unsup_jax.io.mapped import Content, Mapped
from unsup_jax.io.numbers import NUMBER, UNIT

SAMPLE_LINES = 100
SEPARATORS = ("::", "\t", ";", "|", " ", ",")  # of two that fit equally, the first is taken
UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several characters

_LINE = re.compile(rb"[^\n]+\n?|\n")
_RECORD = re.compile(rb'(?=[\s\S])(?:[^"\n]++|"[^"]*+")*+\n?')
_QUOTED = re.compile(rb'(?<![^\s,;|])(?:"[^"]*")+')
_OPEN_QUOTE = re.compile(rb'\n(?:[^\n]*[\t,;|])?"')
_WORD = re.compile(rb'(?:"[^"]*")+(?!\S)|\S+')
_DIGITS = r"\d+([.,]\d+)?|\d{1,3}((,\d{3})+(\.\d+)?|([. ]\d{3})+(,\d+)?)"
_ONE_NUMBER = re.compile(rf"[-+]?{UNIT}?({_DIGITS})( ?{UNIT})?")


def parse(text: Content, separator: str | None) -> tuple[pl.DataFrame, list[int], str]:
    """Every line of `text` as a row of text cells, the first rows' widths, and the separator."""
    if re.match(rb'\s*(\[\s*)?\{\s*"', text):
        raise ValueError("it is JSON: save it as CSV or Parquet")
    if re.match(rb"[^\r\n]*\r(?![\r\n])", text):
        text = bytes(text).replace(b"\r", b"\n")
    separator = separator or _find_separator(text)
    mark = separator if len(separator.encode()) == 1 and separator != " " else UNIT_SEPARATOR
    if separator == " ":
        text = bytes(text)
        split = _WORD.findall if b'"' in text else bytes.split
        lines = (split(line.removeprefix(b"# ")) for line in text.splitlines())
        text = b"\n".join(map(mark.encode().join, lines))
    elif mark != separator:
        text = bytes(text).replace(separator.encode(), mark.encode())
    text, quote = (text, None) if separator == "::" else _with_regular_quotes(text, mark)

    widths = [width for _, width in itertools.islice(_widths(text, mark, quote), SAMPLE_LINES)]
    if not (most := max(widths, default=0)):
        raise ValueError("it is empty")
    try:
        grid = pl.read_csv(
            text.file if isinstance(text, Mapped) else text,
            has_header=False,
            separator=mark,
            quote_char=quote,
            schema={str(i): pl.String for i in range(most)},
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError:
        for line, width in _widths(text, mark, quote):
            if width > most:
                fault = f"line {line} has {width} cells, but the table has {most} columns"
                raise ValueError(fault) from None
        raise
    return grid, widths, separator


def _find_separator(text: Content) -> str:
    """The separator that splits the longest run of lines equally, or else the most lines."""
    written = (line[0] for line in _LINE.finditer(text) if line[0].strip())
    sample = _QUOTED.sub(b"text", b"".join(itertools.islice(written, SAMPLE_LINES)))
    sample = _OPEN_QUOTE.split(sample, 1)[0]  # it may end within a cell of many lines
    lines = [line.decode() for line in sample.splitlines()] or [""]
    present = [each for each in SEPARATORS if each in "".join(lines[len(lines) // 2 :])]
    numeric = [bool(NUMBER.fullmatch(word)) and word[-1] != "," for word in lines[-1].split()]
    if " " in present and not (all(numeric) or (any(numeric) and present == [" "])):
        present.remove(" ")
    is_one_column = all(_ONE_NUMBER.fullmatch(line.strip()) for line in lines[1:])
    if not present or (is_one_column and not any(each in lines[0] for each in present)):
        return "\t" if "," in "".join(lines) else ","

    def fit(separator: str) -> tuple[int, int, bool]:
        rows = [line.split(separator.strip(" ") or None) for line in lines]
        widths = list(map(len, rows))
        run = max((len(list(r)) for width, r in itertools.groupby(widths) if width > 1), default=0)
        has_numbers = any(map(NUMBER.fullmatch, rows[-1]))
        return run if 2 * run >= len(lines) else 0, len(lines) - widths.count(1), has_numbers

    return max(present, key=fit)


def _with_regular_quotes(text: Content, separator: str) -> tuple[Content, str | None]:
    """The text and its quote, if it has one. A quote that encloses no whole cell is text."""
    if text.find(b'"') < 0:
        return text, None
    codes = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    outside = codes.take(quotes + np.resize([-1, 1], len(quotes)), mode="clip")
    if len(quotes) % 2 == 0 and np.isin(outside, list(f'{separator}\r\n"'.encode())).all():
        return text, '"'

    ends = re.escape(separator).encode() + rb"\r\n"
    pattern = rb'(?<![^%b])(?: *("(?:[^"]++|"")*+") *(?![^%b])|[^%b"]*+"[^%b]*)' % (4 * (ends,))
    cells = re.compile(pattern)
    if stray := next((c for c in cells.finditer(text) if c[0][:1] == b'"' and not c[1]), None):
        if separator not in ",;":  # its writer quotes nothing, as is usual with tabs
            return text, None
        if stray[0].count(b'"') % 2:
            line = text[: stray.start()].count(b"\n") + 1
            raise ValueError(f"line {line} has a quote that does not close at the end of its cell")
    return cells.sub(lambda c: c[1] or b'"%b"' % c[0].replace(b'"', b'""'), text), '"'


def _widths(text: Content, separator: str, quote: str | None) -> Iterator[tuple[int, int]]:
    """The line on which each row starts, and its number of cells."""
    line = 1
    for row in (match[0] for match in (_RECORD if quote else _LINE).finditer(text)):
        yield line, (b"".join(row.split(b'"')[::2]) if quote else row).count(separator.encode()) + 1
        line += row.count(b"\n")
