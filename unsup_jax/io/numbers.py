"""Numbers as people spell them. Each column shows its own decimal mark."""

import re
from collections import defaultdict

import numpy as np
import polars as pl
import polars.selectors as cs

MISSING = ["", "na", "n/a", "nan", "null", "none", "<na>", "?", "-", "#n/a", "#div/0!", "#value!"]
UNIT = r"(?:[A-Z]{0,2}[$€£¥₹₽₩₺₪₫฿¢%％]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł|Kč)"
# The outline of any number, which Python and polars both read. `_readings` has the last word.
NUMBER = re.compile(
    rf"[-+−(]?(?:{UNIT}\s?[-−(]?)?[.,]?\d(?:[\d.,．]|[\s'’]\d{{3}})*(?:[eE][-+]?\d+)?"
    rf"[-)]?(?:\s?{UNIT}\)?)?"
)
TWO_WAYS = re.compile(r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*$")  # as 1.070 and 1,070 can be read
SAMPLE_ROWS = 32

_LEDGER_NEGATIVE = r"^(?:\((.+)\)|(.+)-)$"  # (1.5) or 1.5-
_WITH_POINT = r"^[-+]?(\d*|[1-9]\d{0,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$"
_SHOWS = {
    mark: re.compile(
        rf"(?m)^ *[-+]?(?![1-9]\d{{0,2}}[{mark}]\d{{3}} *$)\d*[{mark}]\d+([eE][-+]?\d+)? *$"
    )
    for mark in ".,"
}


def read_numbers(cells: pl.DataFrame, decimal: str | None, usual: str) -> pl.DataFrame:
    """The cells in float64. Null where one is no number, or could be read in two ways.

    `decimal` is the mark that the user named, and `usual` the one that goes with the separator.
    """
    names, cells = cells.columns, by_position(cells)
    sample = cells.select(cs.string().gather_every(cells.height // SAMPLE_ROWS + 1))
    samples = {column.name: "\n".join(filter(None, column.to_list())) for column in sample}
    marks = {
        name: decimal or next((mark for mark in ".," if _SHOWS[mark].search(sample)), None)
        for name, sample in samples.items()
    }
    alike = defaultdict(list)  # one expression for each kind of column is quicker than one each
    for i, (name, dtype) in enumerate(cells.schema.items()):
        alike[dtype, marks.get(name), " " in samples.get(name, "")].append(i)
    values = cells.with_columns(_plain(pl.nth(places), *kind) for kind, places in alike.items())
    values = _with_spelt_numbers(cells, values.fill_nan(None), marks, decimal, usual)
    values.columns = names
    return values


def by_position(frame: pl.DataFrame) -> pl.DataFrame:
    """With columns called 0, 1, ..., since polars takes a name such as `*` for a pattern."""
    frame = frame.clone()
    frame.columns = [str(i) for i in range(frame.width)]
    return frame


def is_missing(cells: pl.Series) -> pl.Series:
    """Which cells are empty or hold a mark such as NA."""
    is_mark = pl.first().str.contains(rf"(?i)^\s*({'|'.join(map(pl.escape_regex, MISSING))})\s*$")
    return cells.to_frame().select(is_mark.fill_null(True)).to_series()


def _plain(column: pl.Expr, dtype: pl.DataType, mark: str | None, is_padded: bool) -> pl.Expr:
    """The quick way, for the likes of 1234.5. Until a column shows its mark, it reads integers."""
    if dtype.is_numeric() or dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if dtype != pl.String:
        return pl.when(column.is_null()).then(pl.lit(None, pl.Float64)).name.keep()
    if is_padded:
        column = column.str.strip_chars(" ")
    if mark is None:
        column = column.cast(pl.Int64, strict=False)
    if mark == ",":
        has_point = column.cast(pl.Binary).bin.contains(b".")
        swapped = column.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return pl.when(~has_point).then(swapped)
    return column.cast(pl.Float64, strict=False)


def _spelt_numbers(cells: pl.DataFrame, plain: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """For each column, the `row` and both readings of the numbers that the quick way left."""
    cell, place = pl.col("cell"), pl.col("place")
    found = (  # end to end, so that many columns cost no more calls than one
        pl.LazyFrame({"cell": pl.concat(cells), "plain": pl.concat(plain)})
        .with_row_index("place")
        .filter(pl.col("plain").is_null())
        .filter(cell.str.contains(rf"^\s*({NUMBER.pattern}|(?i:true|false|[-+]?inf(inity)?))\s*$"))
        .select(cell, column=place // cells.height, row=place % cells.height)
        .collect()
    )
    if found.is_empty():
        return {}
    found = found.join(_readings(found["cell"].unique()), on="cell")
    unit = pl.col("unit")  # a euro among dollars is not of the same quantity
    found = found.filter((unit == unit.drop_nulls().mode().min().over("column")).fill_null(True))
    names = cells.columns
    return {names[i]: part for (i,), part in found.partition_by("column", as_dict=True).items()}


def _readings(cells: pl.Series) -> pl.DataFrame:
    """Each cell's `unit`, and its value if the decimal mark is `.` and if it is `,`."""
    cell = pl.col("cell")
    bare = cell.str.normalize("NFKC").str.replace(UNIT, "").str.replace("−", "-").str.strip_chars()
    bare = bare.str.replace(_LEDGER_NEGATIVE, "-${1}${2}").str.replace(r"^([-+]) ", "$1")
    bare = bare.str.to_lowercase().replace({"true": "1", "false": "0"})

    def read(text: pl.Expr) -> pl.Expr:
        ungrouped = text.str.replace_all("[, '’]", "")
        text = pl.when(text.str.contains(_WITH_POINT)).then(ungrouped).otherwise(text)
        return text.cast(pl.Float64, strict=False)

    frame = cells.to_frame().with_columns(bare=bare, unit=cell.str.extract(UNIT, 0))
    swapped = pl.col("bare").str.replace_many([".", ","], [",", "."])
    return frame.with_columns(read(pl.col("bare")).alias("."), read(swapped).alias(","))


def _with_spelt_numbers(
    cells: pl.DataFrame,
    values: pl.DataFrame,
    marks: dict[str, str | None],
    decimal: str | None,
    usual: str,
) -> pl.DataFrame:
    """`values` with what is certain filled in first, and then the likes of 1.070 and 1,070."""
    unread = [name for name in marks if values[name].null_count() > cells[name].null_count()]
    if not unread or not (spelt := _spelt_numbers(cells[unread], values[unread])):
        return values
    shown = {name: {mark} if mark else set() for name, mark in marks.items()}
    columns, doubtful = {}, {}
    for name, part in spelt.items():
        rows, point, comma = (part[key].to_numpy() for key in ("row", ".", ","))
        if decimal == ".":
            comma = np.full_like(point, np.nan)
        for sign, own, other in (".", point, comma), (",", comma, point):
            if (np.isnan(other) & ~np.isnan(own)).any():
                shown[name].add(sign)
        two_ways = (point < comma) | (point > comma)
        columns[name] = values[name].to_numpy(writable=True)
        columns[name][rows] = np.where(two_ways, np.nan, np.fmax(point, comma))
        if len(shown[name]) == 2 and not decimal:  # so the quick way has trusted one too soon
            columns[name][cells[name].str.contains(TWO_WAYS.pattern).fill_null(False)] = np.nan
        elif two_ways.any():
            doubtful[name] = part.filter(two_ways)

    values = values.with_columns(pl.Series(n, c, nan_to_null=True) for n, c in columns.items())
    numeric = [name for name in shown if 2 * values[name].count() >= values.height]
    others = set().union(*(shown[name] for name in numeric))
    for name, part in doubtful.items():
        own_mark = decimal or next(iter(shown[name]), None)
        if mark := own_mark or _likely_mark(part["bare"], columns[name], others, usual):
            columns[name][part["row"].to_numpy()] = part[mark].to_numpy()
    return values.with_columns(pl.Series(n, columns[n], nan_to_null=True) for n in doubtful)


def _likely_mark(
    doubtful: pl.Series, whole: np.ndarray, others: set[str], usual: str
) -> str | None:
    """The decimal mark of a column with nothing but integers and the likes of 1.070.

    No single sign is trusted against another: the separator's `usual` mark, the marks that `others`
    show, and integers beside 1.070, which a writer of decimals would have padded to 900.000.
    """
    written, opposite = ".," if "." in doubtful[0] else ",."
    if doubtful.str.contains(opposite, literal=True).any():
        return None
    sizes = np.abs(whole)
    is_padded = doubtful.str.ends_with("0").any() and (sizes > 0).any()
    has_hundreds = ((sizes >= 100) & (sizes < 1000)).any()
    counts = is_padded or (has_hundreds and not (written == usual and written in others))
    is_customary = written == usual and others != {opposite}
    if not counts and (is_customary or others == {written} == {"."}):
        return written
    if opposite == usual and written not in others and (counts or others):
        return opposite
    return None
