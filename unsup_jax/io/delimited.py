"""Bytes of delimited text to a grid of cells."""

import codecs
import contextlib
import io
import itertools
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from unsup_jax.io.numbers import NUMBER, UNIT

SAMPLE_LINES = 100
SAMPLE_BYTES = 2**16
SEPARATORS = ("::", "\t", ";", "|", " ", ",")  # of two that fit equally, the first is taken
UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several characters
WESTERN = "cp1252"

_RECORD = re.compile(rb'(?=[\s\S])(?:[^"\n]++|"[^"]*+")*+\n?')
_QUOTED = re.compile(rb'"[^"]*"')
_WORD = re.compile(rb'(?:"[^"]*")+(?!\S)|\S+')
_DIGITS = r"\d+([.,]\d+)?|\d{1,3}((,\d{3})+(\.\d+)?|([. ]\d{3})+(,\d+)?)"
_ONE_NUMBER = re.compile(rf"[-+]?{UNIT}?({_DIGITS})( ?{UNIT})?")
_FOREIGN_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][@-\xff]*")


def decode(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """`data` as UTF-8 without a byte-order mark, and the encoding that it had."""
    if encoding is None and b"\0" not in data[:16]:
        with contextlib.suppress(UnicodeDecodeError):
            return _as_utf8(data, "utf-8"), "utf-8"
    encoding = encoding or _detect(data)
    try:
        return _as_utf8(data, encoding), encoding
    except LookupError:
        raise ValueError(f"--encoding {encoding} is no known encoding") from None


def _as_utf8(data: bytes, encoding: str) -> bytes:
    if encoding == "utf-8" and data.isascii():
        return data
    return data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)


def _detect(data: bytes) -> str:
    import chardet  # slow to load, and most files are UTF-8

    # Rows of numbers drown the few words that tell one code page from another.
    is_wide = b"\0" in data[:SAMPLE_BYTES]
    lines = itertools.filterfalse(bytes.isascii, io.BytesIO(data))
    words = _FOREIGN_WORD.findall(b"".join(itertools.islice(lines, 10 * SAMPLE_LINES)))
    if not is_wide and 2 * sum(w.decode(errors="ignore").encode() == w for w in words) >= len(
        words
    ):
        return "utf-8"  # a file of two encodings, whose error then names the line
    sample = data if is_wide else b" ".join(dict.fromkeys(words))
    found = chardet.detect_all(
        sample[:SAMPLE_BYTES],
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        compat_names=False,
    )
    best = found[0]["encoding"]
    if best is None:
        raise ValueError("it is not text in a usual encoding; see --encoding")
    western = next((each["confidence"] for each in found if each["encoding"] == WESTERN), 0)
    is_clear = found[0]["confidence"] > western + 0.02 and sum(b > 127 for b in sample[:999]) > 3
    return best if is_wide or is_clear else WESTERN


def parse(text: bytes, separator: str | None) -> tuple[pl.DataFrame, list[int], str]:
    """Every line of `text` as a row of text cells, the first rows' widths, and the separator."""
    if re.match(rb'\s*(\[\s*)?\{\s*"', text):
        raise ValueError("it is JSON: save it as CSV or Parquet")
    if re.match(rb"[^\r\n]*\r(?![\r\n])", text):
        text = text.replace(b"\r", b"\n")
    separator = separator or _find_separator(text)
    mark = separator if len(separator.encode()) == 1 and separator != " " else UNIT_SEPARATOR
    if separator == " ":
        lines = map(
            _WORD.findall if b'"' in text else bytes.split,
            re.sub(rb"(?m)^# ", b"", text).splitlines(),
        )
        text = b"\n".join(map(mark.encode().join, lines))
    elif mark != separator:
        text = text.replace(separator.encode(), mark.encode())
    text, quote = (text, None) if separator == "::" else _with_regular_quotes(text, mark)

    widths = [width for _, width in itertools.islice(_widths(text, mark, quote), SAMPLE_LINES)]
    if not (most := max(widths, default=0)):
        raise ValueError("it is empty")
    try:
        grid = pl.read_csv(
            text,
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


def _find_separator(text: bytes) -> str:
    """The separator that splits the longest run of lines equally, or else the most lines."""
    sample = b"".join(
        itertools.islice((line for line in io.BytesIO(text) if line.strip()), SAMPLE_LINES)
    )
    lines = _QUOTED.sub(b"text", sample).decode().splitlines() or [""]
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


def _with_regular_quotes(text: bytes, separator: str) -> tuple[bytes, str | None]:
    """The text and its quote, if it has one. A quote that encloses no whole cell is text."""
    if b'"' not in text:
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
            line = text.count(b"\n", 0, stray.start()) + 1
            raise ValueError(f"line {line} has a quote that does not close at the end of its cell")
    return cells.sub(lambda c: c[1] or b'"%b"' % c[0].replace(b'"', b'""'), text), '"'


def _widths(text: bytes, separator: str, quote: str | None) -> Iterator[tuple[int, int]]:
    """The line on which each row starts, and its number of cells."""
    line = 1
    for row in (match[0] for match in _RECORD.finditer(text)) if quote else io.BytesIO(text):
        yield line, (_QUOTED.sub(b"", row) if quote else row).count(separator.encode()) + 1
        line += row.count(b"\n")
