"""The one reader behind every command."""

import gzip
import io
import logging
import re
import sys
import zlib
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from unsup_jax.io import delimited, encodings, layout
from unsup_jax.io.mapped import Content, Mapped
from unsup_jax.io.tables import GUARDED, Table, as_table, counted, numbered_name
from unsup_jax.parallel import quotas

log = logging.getLogger(__name__)

FORMAT_ERRORS = (ValueError, EOFError, OSError, zlib.error, pl.exceptions.PolarsError)
MEMORY_PER_BYTE = 4  # the file, its cells, their values and the matrix
PIECE_BYTES = 2**22
HEAD_ROWS = 100  # among which the header is sought
BINARY_STARTS = b"\x1f\x8b", b"\x93NUMPY", b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
GZIP, NPY, PARQUET, XLSX, XLS = BINARY_STARTS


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
    """Read delimited text, Parquet, xlsx or .npy, gzipped or not.

    The content tells the format, and each option left out is detected: see docs/files.md.

    Args:
        path: The file, or `-` for standard input.
        separator: What stands between cells. " " means any run of spaces.
        decimal: The decimal mark, "." or ",".
        header: Whether the first row names the columns.
        skip: The number of lines above the table.
        encoding: Of text, such as "cp1250".
        sheet: The name of a workbook's sheet.

    Returns:
        The table, with its cells as the file has them.
    """
    options = separator, decimal, header, skip, encoding, sheet
    if str(path) == "-":
        return parse_table(sys.stdin.buffer.read(), "standard input", *options)
    can_be_mapped = _checked_size(Path(path)) and Path(path).is_file()  # and is no pipe
    with Path(path).open("rb") as file:
        return parse_table(Mapped(file) if can_be_mapped else file.read(), str(path), *options)


def parse_table(
    data: Content,
    source: str,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int = 0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """As `read_table`, for a file's content. Messages call it `source`."""
    try:
        if data[:8].startswith(GZIP):
            data = _unzipped(bytes(data), source)
        if data[:8].startswith(NPY):
            return as_table(np.load(io.BytesIO(data)), source)
        if data[:8].startswith(PARQUET):
            return as_table(pl.read_parquet(bytes(data)), source, decimal)
        if data[:8].startswith((XLSX, XLS)):
            return _read_sheet(bytes(data), source, sheet, skip, header, decimal)
        data, found = encodings.decode(data, encoding)
        if not encoding and not found.startswith("utf"):
            log.warning(f"{source}: read as {found}; --encoding names another")
        data = bytes(data).split(b"\n", skip)[-1] if skip else data
        grid, widths, separator = delimited.parse(data, separator)
        start, names = _find_names(grid, source, header)
        cells = _name_columns(grid[start:], names, widths[start - 1] if names else None)
        usual = "," if separator == ";" else "."
        return _only_data(Table(cells, source, decimal, usual, is_typed=False))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"cannot read {source}: line {line} is in another encoding; --encoding names it"
        ) from None
    except FORMAT_ERRORS as error:
        raise ValueError(f"cannot read {source}: {error}") from None


def _checked_size(path: Path) -> int:
    if not path.exists():
        raise FileNotFoundError(f"no such file: {path}")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a table")
    needed, present = MEMORY_PER_BYTE * path.stat().st_size, quotas.memory()
    if needed > present:
        raise MemoryError(
            f"reading {path} needs about {needed / 1e9:,.1f} GB, but there are "
            f"{present / 1e9:,.1f} GB: uj.io.open_rows streams .npy and Parquet files"
        )
    return path.stat().st_size


def _unzipped(data: bytes, source: str) -> bytes:
    content, present = io.BytesIO(), quotas.memory()
    with gzip.open(io.BytesIO(data)) as file:
        while content.write(file.read(PIECE_BYTES)):
            if MEMORY_PER_BYTE * content.tell() > present:
                raise MemoryError(
                    f"reading {source} needs more than the {present / 1e9:,.1f} GB that there are, "
                    "once it is unzipped"
                )
    return content.getvalue()


def _read_sheet(
    data: bytes, source: str, sheet: str | None, skip: int, header: bool | None, decimal: str | None
) -> Table:
    import fastexcel

    logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # it warns of empty columns

    def load(first_row: int, dtypes: Literal["string", "float"] | None = None) -> pl.DataFrame:
        return book.load_sheet(
            sheet or 0, header_row=None, skip_rows=first_row, schema_sample_rows=None, dtypes=dtypes
        ).to_polars()

    try:
        book = fastexcel.read_excel(data)
        if sheet is None and len(book.sheet_names) > 1:
            log.warning(f"{source}: read the sheet {book.sheet_names[0]!r}; --sheet names another")
        texts = load(skip, dtypes="string")
        start, names = _find_names(texts, source, header)
        if start == texts.height:
            raise ValueError("it has no rows of data")
        columns = zip(
            texts[start:], load(skip + start), load(skip + start, dtypes="float"), strict=True
        )
    except fastexcel.FastExcelError as error:
        raise ValueError(" ".join(str(error).split())) from None
    grid = pl.DataFrame([_sheet_column(*each) for each in columns])
    return _only_data(Table(_name_columns(grid, names), source, decimal))


def _sheet_column(text: pl.Series, typed: pl.Series, numbers: pl.Series) -> pl.Series:
    """A column in its own type where it has only one, and otherwise as text."""
    if typed.dtype in (pl.String, pl.Null) or typed.null_count() > text.null_count():
        rounded = text.cast(pl.Float64, strict=False) != numbers  # to nine decimals
        return text.zip_with(~rounded.fill_null(False), numbers.cast(pl.String))
    if typed.dtype == pl.Datetime and (typed.dt.year() < 1900).all():  # on the sheet's day 0
        return typed.dt.time()
    narrow = pl.Date if typed.dtype == pl.Datetime else pl.Int64
    if typed.dtype in (pl.Datetime, pl.Float64):
        narrowed = typed.cast(narrow, strict=False)
        return narrowed if narrowed.cast(typed.dtype).equals(typed) else typed
    return typed


def _find_names(grid: pl.DataFrame, source: str, header: bool | None) -> tuple[int, list[str]]:
    """The index of the first row of data, and the header's names, if there is a header."""
    head = _rows(grid.head(HEAD_ROWS))
    if not any(map(any, head)):
        raise ValueError("it is empty")
    start, named = layout.find_header(head, header)
    if titles := [" ".join(filter(None, row)) for row in head[:start] if any(row)]:
        log.warning(f"{source}: skipped the title {' / '.join(titles)[:80]!r}")
    if header is None and not named:
        log.info(f"{source}: the first row is data; --header makes it the columns' names")
    if header is None and named and any(map(str.isdecimal, head[start])):
        log.warning(f"{source}: the first row names the columns; --no-header makes it data")
    return start + named, [re.sub(GUARDED, r"\1", name) for name in head[start] if named]


def _name_columns(grid: pl.DataFrame, names: list[str], width: int | None = None) -> pl.DataFrame:
    """Give each column a name of its own, and drop those with neither a name nor a value.

    A value beyond the `width` of the header is an error.
    """
    columns: dict[str, pl.Series] = {}
    for i, (name, column) in enumerate(zip(names or [""] * grid.width, grid, strict=True)):
        if not name:
            filled = column.cast(pl.String).str.contains(r"\S").fill_null(False)
            if not filled.any():
                continue
            if width is not None and i >= width:
                raise ValueError(
                    f"row {filled.arg_true()[0] + 1} has more cells than the header has names; "
                    "--separator and --skip say how the table is laid out"
                )
        name = name or numbered_name(len(columns))
        while name in columns:
            name += "_"
        columns[name] = column
    return pl.DataFrame([column.alias(name) for name, column in columns.items()])


def _only_data(table: Table) -> Table:
    """Without blank rows, or a last row of totals."""
    if (blank := layout.blank_rows(table.cells)).any():
        log.warning(f"{table.source}: skipped {counted(int(blank.sum()), 'blank row')}")
        table = table.filter(~blank)
    if not len(table):
        raise ValueError("it has no rows of data")
    is_labelled = len(table) > 2 and layout.says_total(_rows(table.cells[-1].cast(pl.String))[0])
    if is_labelled and layout.ends_in_a_sum(table.values):
        log.warning(f"{table.source}: skipped the last row, which holds totals")
        table = table.filter(pl.int_range(len(table), eager=True) < len(table) - 1)
    return table


def _rows(grid: pl.DataFrame) -> list[layout.Row]:
    return [[cell.strip() if cell else "" for cell in row] for row in grid.rows()]
