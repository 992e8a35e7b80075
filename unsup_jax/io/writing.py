"""The one writer behind every `--out`."""

import re
import sys
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as cs

from unsup_jax.core.columns import ID_NAME
from unsup_jax.io.atomic import write_atomically
from unsup_jax.io.numbers import NUMBER, UNIT
from unsup_jax.io.tables import FORMULA_START, ExtendedTable, Table, TableLike, as_table

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 2**20 - 1, 2**14, 2**15 - 1
NULLS = ["", "NA", "NaN", "nan", "null", "NULL"]  # what programs write for a missing number
WHOLE = r"(0|-?[1-9]\d{0,14})"  # a spreadsheet keeps 15 digits
DECIMAL = rf"({WHOLE}|-0)(\.\d+|(\.\d+)?[eE][-+]\d+)"


def write_table(path: str | Path, table: TableLike, *, numbers: Collection[str] = ()) -> None:
    """Write a table, atomically, with its cells as they are.

    In Parquet and xlsx, a column of text becomes one of numbers if that loses no character.

    Args:
        path: Its end picks the format: .parquet, .xlsx, .tsv, else CSV; .gz compresses text.
            `-` is standard output.
        table: A data frame, a dict of columns, a Table or what its `with_columns` returns.
        numbers: A Table's columns of measurements, in which `1,50` becomes the number 1.5 too.
    """
    write_pieces(path, [table], numbers=numbers)


def write_pieces(
    path: str | Path, pieces: Iterable[TableLike], *, numbers: Collection[str] = ()
) -> None:
    """Write each piece of a table as it comes, so that memory does not grow.

    Args:
        path: As in `write_table`, which also describes `numbers`. See `takes_pieces`.
        pieces: Tables with the same columns.
    """
    with nullcontext(sys.stdout.buffer) if str(path) == "-" else write_atomically(path) as file:
        for number, piece in enumerate(pieces):
            if number and not takes_pieces(path):
                raise ValueError(f"{path}: only text can be written in pieces")
            file.write(_laid_out(path, piece, numbers, header=number == 0).getbuffer())
            file.flush()


def takes_pieces(path: str | Path) -> bool:
    """Whether the format is text. In the others, a column's type depends on all its cells.

    Args:
        path: A table's name.

    Returns:
        Whether `write_pieces` can write it a piece at a time.
    """
    return table_suffix(path) not in (".parquet", ".xlsx")


def _laid_out(
    path: str | Path, table: TableLike, numbers: Collection[str], header: bool
) -> BytesIO:
    frame = table if isinstance(table, pl.DataFrame) else as_table(table).cells
    suffix = table_suffix(path)
    if suffix != ".parquet" and (nested := frame.select(cs.nested() | cs.binary()).columns):
        raise ValueError(f"the column {nested[0]!r} holds lists or bytes: write Parquet")
    source = getattr(table, "table", None) if isinstance(table, ExtendedTable) else table
    if suffix in (".parquet", ".xlsx"):
        if not (isinstance(source, Table) and source.is_typed):
            frame = _with_numbers(frame)
        if isinstance(source, Table):
            frame = frame.with_columns(_measurements(source, frame, numbers))
    # Laid out in memory, because each library has its own errors for a full disk or a closed pipe.
    content = BytesIO()
    if suffix == ".parquet":
        frame.write_parquet(content)
    elif suffix == ".xlsx":
        _write_sheet(content, frame)
    else:
        _write_text(content, frame, Path(path).name.lower(), header)
    return content


def table_suffix(path: str | Path) -> str:
    """The end of a table's name. A format that is not written is an error.

    Args:
        path: A table's name.

    Returns:
        Its last suffix in lower case, such as ".csv".
    """
    name = Path(path).name.lower()
    if re.search(r"\.(np[yz]|jsonl?|xls|ods|feather|zip|bz2|xz|zst|(parquet|xlsx)\.gz)$", name):
        raise ValueError(f"{path}: a table is written as .csv, .tsv, .gz, .parquet or .xlsx")
    return Path(name).suffix


def _write_text(file: BinaryIO, frame: pl.DataFrame, name: str, header: bool) -> None:
    frame = frame.with_columns(cs.duration().dt.to_string())
    frame = frame.with_columns(_inert(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)))
    frame.columns = pl.DataFrame([frame.columns]).select(_inert(pl.first())).to_series().to_list()
    frame.write_csv(
        file,
        include_header=header,
        separator="\t" if name.removesuffix(".gz").endswith(".tsv") else ",",
        compression="gzip" if name.endswith(".gz") else "uncompressed",
        check_extension=False,
    )


def _inert(cells: pl.Expr) -> pl.Expr:
    """With an apostrophe before text that a spreadsheet would take for a formula."""
    is_harmless = cells.str.contains(rf"^({NUMBER.pattern}|-+|-(?i:inf))\s*$")
    is_formula = cells.str.contains(f"^{FORMULA_START}.") & ~is_harmless
    return pl.when(is_formula).then("'" + cells).otherwise(cells).name.keep()


def _with_numbers(frame: pl.DataFrame) -> pl.DataFrame:
    """With text columns as numbers where no zero, sign or digit is lost by that."""
    text = cs.string()
    if not (names := frame.select(text).columns):
        return frame
    present = frame.select(pl.when(~text.is_in(NULLS)).then(text))
    is_whole = text.str.contains(f"^{WHOLE}$")
    respelt = text.cast(pl.Float64, strict=False).cast(pl.String)
    is_exact = (text == respelt) | text.str.contains(r"[eE]|^.{0,16}[1-9]$")
    wholes, decimals = (
        present.select(kind.all() & (text.count() > 0)).row(0)
        for kind in (is_whole, is_whole | (text.str.contains(f"^{DECIMAL}$") & is_exact))
    )
    return frame.with_columns(
        present[name].cast(pl.Int64 if whole else pl.Float64)
        for name, whole, decimal in zip(names, wholes, decimals, strict=True)
        if whole or (decimal and not ID_NAME.fullmatch(name))
    )


def _measurements(table: Table, frame: pl.DataFrame, names: Collection[str]) -> list[pl.Series]:
    """The values of those columns that are still text, unless a sign such as $ would be lost."""
    found = {name for name in map(table.find, names) if name and frame[name].dtype == pl.String}
    return [
        pl.Series(name, table.numbers([name], allow_missing=True)[:, 0], nan_to_null=True)
        for name in found
        if not frame[name].str.contains(UNIT).any()
    ]


def _write_sheet(file: BinaryIO, frame: pl.DataFrame) -> None:
    import xlsxwriter

    _check_sheet(frame)
    options = {"in_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        # Left to itself, xlsxwriter turns some text into formulas and links.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        shown = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
        styles = {dtype: book.add_format({"num_format": form}) for dtype, form in shown.items()}
        for index, column in enumerate(frame):
            cells = chain([column.name], _for_a_sheet(column.alias("")))
            sheet.write_column(0, index, cells, styles.get(column.dtype.base_type()))


def _for_a_sheet(column: pl.Series) -> pl.Series:
    """As text where a sheet's numbers would change it: past 15 digits, or dates before 1900."""
    dtype = column.dtype
    if dtype.is_float():
        return column.cast(pl.String).cast(pl.Float64).fill_nan(None)  # float32's 0.1 stays 0.1
    if dtype == pl.Duration:
        return column.dt.to_string()
    if dtype in (pl.Date, pl.Datetime):
        fits = (column.dt.year() > 1900).all()
    else:
        digits = column.cast(pl.String).str.count_matches(r"\d") if dtype.is_numeric() else None
        fits = dtype in (pl.Boolean, pl.Time) or (digits is not None and (digits <= 15).all())
    return column if fits else column.cast(pl.String)


def _check_sheet(frame: pl.DataFrame) -> None:
    """xlsxwriter drops what does not fit, and only returns a code."""
    for noun, count, most in (
        ("rows", frame.height, SHEET_ROWS),
        ("columns", frame.width, SHEET_COLUMNS),
    ):
        if count > most:
            raise ValueError(f"a sheet holds {most:,} {noun}, not {count:,}: write a CSV")
    for name, column in [("header", pl.Series(frame.columns)), *frame.to_dict().items()]:
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            lengths = column.alias("").cast(pl.String).str.len_chars().fill_null(0).to_numpy()
            if lengths.max(initial=0) > CELL_CHARACTERS:
                raise ValueError(
                    f"a sheet's cell holds {CELL_CHARACTERS:,} characters, but row "
                    f"{lengths.argmax() + 1}, column {name!r} has {lengths.max():,}: write a CSV"
                )
