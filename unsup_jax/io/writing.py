"""The one writer behind every `--out`."""

import sys
from contextlib import nullcontext
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
import polars.selectors as cs

from unsup_jax.io import forms
from unsup_jax.io.atomic import write_atomically
from unsup_jax.io.tables import FORMULA_START, ID_NAME, as_table

SHEET_ROWS = 2**20 - 1


def write_table(path: str | Path, table: Any) -> None:
    """Write a data frame or a dict of columns, atomically. `-` is standard output.

    The name picks the format: .parquet, .xlsx, .tsv, else CSV; .gz compresses text.
    """
    frame = table if isinstance(table, pl.DataFrame) else as_table(table).cells
    suffix = table_suffix(path)
    if suffix != ".parquet" and (nested := frame.select(cs.nested() | cs.binary()).columns):
        raise ValueError(f"the column {nested[0]!r} holds lists or bytes: write Parquet")
    # Laid out in memory, because each library has its own errors for a full disk or a closed pipe.
    content = BytesIO()
    if suffix == ".parquet":
        _typed(frame).write_parquet(content)
    elif suffix == ".xlsx":
        _write_sheet(content, _typed(frame))
    else:
        _write_text(content, frame, Path(path).name.lower())
    with nullcontext(sys.stdout.buffer) if str(path) == "-" else write_atomically(path) as file:
        file.write(content.getbuffer())


def table_suffix(path: str | Path) -> str:
    """The end of a table's name, refused where it promises a format that is not written."""
    suffix = Path(path).suffix.lower()
    if suffix in (".npy", ".npz", ".json", ".jsonl", ".xls", ".ods", ".feather", ".zip"):
        raise ValueError(f"{path}: a table is written as .csv, .tsv, .gz, .parquet or .xlsx")
    return suffix


def _write_text(file: BinaryIO, frame: pl.DataFrame, name: str) -> None:
    frame = frame.with_columns(_inert(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)))
    frame.columns = pl.DataFrame([frame.columns]).select(_inert(pl.first())).to_series().to_list()
    frame.write_csv(
        file,
        separator="\t" if name.removesuffix(".gz").endswith(".tsv") else ",",
        compression="gzip" if name.endswith(".gz") else "uncompressed",
        check_extension=False,
    )


def _inert(cells: pl.Expr) -> pl.Expr:
    """With an apostrophe before text that a spreadsheet would take for a formula."""
    is_formula = cells.str.contains(f"^{FORMULA_START}.") & ~cells.str.contains(
        f"^{forms.NUMBER.pattern}$"
    )
    return pl.when(is_formula).then("'" + cells).otherwise(cells).name.keep()


def _typed(frame: pl.DataFrame) -> pl.DataFrame:
    """With text columns as numbers where that changes no id: no leading zero, no lost digit."""
    text = cs.string()
    if not (names := frame.select(text).columns):
        return frame
    present = frame.select(pl.when(~forms.is_missing(text)).then(text))

    def all_match(pattern: str) -> tuple[bool, ...]:
        return present.select(text.str.contains(pattern).all() & (text.count() > 0)).row(0)

    whole = r"^-?(0|[1-9]\d{0,14})"
    kinds = all_match(f"{whole}$"), all_match(rf"{whole}(\.\d+|(\.\d+)?[eE][-+]\d+)?$")
    return frame.with_columns(
        present[name].cast(pl.Int64 if is_whole else pl.Float64)
        for name, is_whole, is_decimal in zip(names, *kinds, strict=True)
        if is_whole or (is_decimal and not ID_NAME.fullmatch(name))
    )


def _write_sheet(file: BinaryIO, frame: pl.DataFrame) -> None:
    import xlsxwriter

    if frame.height > SHEET_ROWS:
        raise ValueError(f"a sheet holds {SHEET_ROWS:,} rows, not {frame.height:,}: write a CSV")
    # A spreadsheet keeps 15 digits of a number.
    long = [c for c in frame if c.dtype.is_integer() and (c.cast(pl.Float64).abs() >= 1e15).any()]
    frame = frame.with_columns(column.cast(pl.String) for column in long)
    options = {
        "in_memory": True,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        # Left to itself, xlsxwriter turns some text into formulas and links.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        for index, row in enumerate(chain([frame.columns], frame.iter_rows())):
            sheet.write_row(index, 0, row)
