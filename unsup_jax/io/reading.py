"""The one reader behind every command."""

import csv
import gzip
import io
import logging
import sys
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from unsup_jax.io import delimited, forms
from unsup_jax.io.tables import Table, as_table, counted, numbered_name, tidy

log = logging.getLogger(__name__)

FORMAT_ERRORS = (ValueError, EOFError, OSError, csv.Error, zlib.error, pl.exceptions.PolarsError)
MEMORY_PER_BYTE = 4  # the file, its cells, their values and the matrix


def read_table(
    path: str | Path,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int = 0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited text, Parquet, xlsx or .npy, gzipped or not. `-` is standard input.

    The content tells the format, and each option left out is detected: see docs/files.md.
    """
    source = "standard input" if str(path) == "-" else str(path)
    data = sys.stdin.buffer.read() if str(path) == "-" else _read_bytes(Path(path))
    try:
        if data.startswith(b"\x1f\x8b"):
            data = _unzipped(data, source)
        if data.startswith(b"\x93NUMPY"):
            return as_table(np.load(io.BytesIO(data)), source)
        if data.startswith(b"PAR1\x15"):
            return as_table(pl.read_parquet(data), source)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            grid = _read_sheet(data, sheet, source)
        else:
            data, found = delimited.decode(data, encoding)
            if not encoding and found == "cp1252":
                log.warning(f"{source}: read as {found}; --encoding names another")
            grid, separator = delimited.parse(data.split(b"\n", skip)[-1], separator)
            skip = 0
        del data
        return _table_in(grid[skip:], source, separator, decimal, header)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"cannot read {source}: line {line} is in another encoding; --encoding names it"
        ) from None
    except FORMAT_ERRORS as error:
        raise ValueError(f"cannot read {source}: {error}") from None


def _read_bytes(path: Path) -> bytes:
    if not path.exists():
        raise FileNotFoundError(f"no such file: {path}")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a table")
    needed, present = MEMORY_PER_BYTE * path.stat().st_size, psutil.virtual_memory().total
    if needed > present:
        raise MemoryError(
            f"reading {path} needs about {needed / 1e9:,.1f} GB, but there are "
            f"{present / 1e9:,.1f} GB: uj.io.open_rows streams .npy and Parquet files"
        )
    return path.read_bytes()


def _unzipped(data: bytes, source: str) -> bytes:
    present = psutil.virtual_memory().total
    with gzip.open(io.BytesIO(data)) as file:
        content = file.read(present // MEMORY_PER_BYTE)
        if file.read(1):
            raise MemoryError(
                f"reading {source} needs more than the {present / 1e9:,.1f} GB that there are, "
                "once it is unzipped"
            )
    return content


def _read_sheet(data: bytes, sheet: str | None, source: str) -> pl.DataFrame:
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        if sheet is None and len(book.sheet_names) > 1:
            log.warning(f"{source}: read the sheet {book.sheet_names[0]!r}; --sheet names another")
        texts, floats = (
            book.load_sheet(sheet or 0, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise ValueError(" ".join(str(error).split())) from None
    # As text, a number is rounded to nine decimals; as a float, the id 007 loses its zeros.
    return texts.select(
        pl.when(text.cast(pl.Float64, strict=False) != exact)
        .then(exact.cast(pl.String))
        .otherwise(text)
        for text, exact in zip(texts, floats, strict=True)
    )


def _table_in(
    grid: pl.DataFrame, source: str, separator: str | None, decimal: str | None, header: bool | None
) -> Table:
    """The table that a grid of text cells holds, without titles, blank rows and totals."""
    head = _rows(grid.head(delimited.SAMPLE_LINES))
    if not any(map(any, head)):
        raise ValueError("it is empty")
    start, named = forms.find_header(head, header)
    if titles := [" ".join(filter(None, row)) for row in head[:start] if any(row)]:
        log.warning(f"{source}: skipped the title {' / '.join(titles)[:80]!r}")
    if header is None and not named:
        log.info(f"{source}: the first row is data; --header makes it the columns' names")
    if header is None and named and any(map(str.isdecimal, head[start])):
        log.warning(f"{source}: the first row names the columns; --no-header makes it data")

    names = tidy(pl.Series(head[start])).fill_null("").to_list() if named else [""] * grid.width
    cells = _name_columns(grid[start + named :], names, ragged_is_fault=separator is not None)
    decimal = decimal or forms.decimal_mark(head[start + named :], separator)
    table = Table.from_cells(cells, source, decimal)

    if (blank := forms.is_blank(table.cells)).any():
        log.warning(f"{source}: skipped {counted(blank.sum(), 'blank row')}")
        table = table.filter(~blank)
    if not len(table):
        raise ValueError("it has no rows of data")
    if forms.is_total(_rows(table.cells[-1])[0], table.values):
        log.warning(f"{source}: skipped the last row, which holds totals")
        table = table.filter(pl.int_range(len(table), eager=True) < len(table) - 1)
    return table


def _rows(grid: pl.DataFrame) -> list[forms.Row]:
    return [[(cell or "").strip() for cell in row] for row in grid.iter_rows()]


def _name_columns(grid: pl.DataFrame, names: forms.Row, ragged_is_fault: bool) -> pl.DataFrame:
    """Give each column a name of its own, and drop those with neither a name nor a value."""
    columns: dict[str, pl.Series] = {}
    for i, (name, column) in enumerate(zip(names, grid, strict=True)):
        if not name:
            filled = column.str.contains(r"\S").fill_null(False)
            if not filled.any():
                continue
            if ragged_is_fault and any(names) and not any(names[i:]):
                raise ValueError(
                    f"row {filled.arg_true()[0] + 1} has more cells than the header has names; "
                    "--separator and --skip say how the table is laid out"
                )
        name = name or numbered_name(len(columns))
        while name in columns:
            name += "_"
        columns[name] = column
    return pl.DataFrame(columns)
