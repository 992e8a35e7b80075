"""Bytes of delimited text to a grid of cells."""

import codecs
import contextlib
import csv
import io
import itertools
import tempfile
from pathlib import Path

import chardet
import duckdb
import polars as pl

from unsup_jax.io import forms

SAMPLE_LINES = 200
SAMPLE_BYTES = 2**24
SNIFFED_CHARACTERS = 2**16  # DuckDB is slow on wide lines
# Among rows of numbers, no detector tells one code page from another, so the others are named.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def decode(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """`data` as UTF-8 without a byte-order mark, and the encoding that it had."""
    encoding = (
        encoding
        or chardet.detect(
            data, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS, compat_names=False
        )["encoding"]
    )
    if encoding is None:
        raise ValueError("it is not text in a usual encoding; see --encoding")
    try:
        text = data if encoding in ("ascii", "utf-8") else data.decode(encoding).encode()
    except LookupError:
        raise ValueError(f"--encoding {encoding} is no known encoding") from None
    return text.removeprefix(codecs.BOM_UTF8), encoding


def parse(text: bytes, separator: str | None) -> tuple[pl.DataFrame, str]:
    """Every line of `text` as a row of text cells, and the separator between them."""
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    if not (lines := _sample(text)):
        raise ValueError("it is empty")
    separator = separator or forms.implied_separator(lines) or _sniff(lines)
    text, separator = forms.with_simple_separator(text, separator)
    text, quote = forms.with_simple_quotes(text, separator)
    rows = csv.reader(_sample(text), delimiter=separator, quotechar=quote)
    width = max(map(len, rows), default=1)
    try:
        grid = pl.read_csv(
            text,
            has_header=False,
            separator=separator,
            quote_char=quote,
            schema={str(i): pl.String for i in range(width)},
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError:
        raise ValueError(_first_fault(text, separator, width)) from None
    return grid, separator


def _sample(text: bytes) -> list[str]:
    lines = itertools.islice(filter(bytes.strip, io.BytesIO(text)), SAMPLE_LINES)
    return [line.decode().rstrip("\r\n") for line in lines]


def _sniff(lines: list[str]) -> str:
    lines = lines[: max(20, SNIFFED_CHARACTERS // max(map(len, lines)))]
    options = "all_varchar = true, null_padding = true, ignore_errors = true"
    query = f"SELECT Delimiter FROM sniff_csv(?, {options})"
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("\n".join(lines), encoding="utf-8")
        try:
            return database.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.Error:
            raise ValueError("it is not text in columns, or needs --separator") from None


def _first_fault(text: bytes, separator: str, width: int) -> str:
    """Where and why parsing failed, which polars does not say."""
    rows = csv.reader(io.StringIO(text.decode()), delimiter=separator, strict=True)
    line = 1
    with contextlib.suppress(csv.Error):
        for row in rows:
            if len(row) > width:
                return f"line {line} has {len(row)} cells, but the table has {width} columns"
            line = rows.line_num + 1
        return "a quote stands inside a cell that does not start with one"
    return f"line {line} has a quote that does not close at the end of its cell"
