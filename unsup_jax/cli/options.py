"""The options that commands share."""

import csv
import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

import unsup_jax as uj

InputFile = Annotated[
    Path,
    Parameter(
        allow_leading_hyphen=True,
        help="A table: CSV, TSV, Parquet, xlsx or .npy, gzipped or not; - is standard input.",
    ),
]
ModelOption = Annotated[Path | None, Parameter(help="Save the model here.")]
OutOption = Annotated[
    Path | None,
    Parameter(
        allow_leading_hyphen=True,
        help="Write the rows here: .csv, .tsv, .csv.gz, .parquet, .xlsx; - is standard output.",
    ),
]
PlotOption = Annotated[Path | None, Parameter(help="Draw a figure here: .png, .svg or .pdf.")]
SeedOption = Annotated[
    int, Parameter(validator=Number(gte=0, lt=2**32), help="The seed of every random choice.")
]
JsonOption = Annotated[bool, Parameter(help="Print the result as JSON.")]
ColumnsOption = Annotated[
    str | None,
    Parameter(help="The columns to use, as A,B. Default: the numeric ones, except ids and labels."),
]

FIGURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


@Parameter(name="*", group="Reading (detected unless given)")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """Take `reading: Reading = DETECT` as a parameter, and call `reading.table(path)`."""

    separator: Annotated[str | None, Parameter(help=r"Between cells; \t is a tab.")] = None
    decimal: Annotated[Literal[".", ","] | None, Parameter(help="The decimal mark.")] = None
    header: Annotated[
        bool | None, Parameter(negative="--no-header", help="The first row names the columns.")
    ] = None
    skip: Annotated[int, Parameter(validator=Number(gte=0), help="Lines above the table.")] = 0
    encoding: Annotated[str | None, Parameter(help="Such as cp1250.")] = None
    sheet: Annotated[str | None, Parameter(help="The sheet of a workbook.")] = None

    def table(self, path: Path) -> "uj.io.Table":
        return uj.io.read_table(path, **self._options)

    def pieces(self, path: Path) -> Iterator["uj.io.Table"]:
        return uj.io.read_pieces(path, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        return vars(self) | {"separator": self.separator and self.separator.replace(r"\t", "\t")}


DETECT = Reading()


def column_names(columns: str | None) -> list[str] | None:
    """The names in `A,B`. As in a CSV file, quotes protect a name that holds a comma."""
    return None if columns is None else next(csv.reader([columns], skipinitialspace=True))


def check_outputs(inputs: Iterable[Path | None], **outputs: Path | None) -> None:
    """Before any work, refuse an output that cannot be written or would replace a file in use.

    Outputs go by the names of their options: `check_outputs([file], model=model, out=out)`.
    """
    taken = {path: "an input" for path in inputs if path}
    for name, path in outputs.items():
        option = "--" + name.replace("_", "-")
        if path is None or (name == "out" and str(path) == "-"):
            continue
        folder = path.resolve().parent
        if path.is_dir():
            raise ValueError(f"{option} {path} is a folder")
        if not folder.is_dir():
            raise FileNotFoundError(f"{option} {path}: there is no folder {folder}")
        if not os.access(path if path.exists() else folder, os.W_OK):
            raise PermissionError(f"{option} {path} may not be written")
        if name in ("plot", "elbow") and path.suffix.lower() not in FIGURE_FORMATS:
            raise ValueError(f"{option} {path} must end in one of {', '.join(FIGURE_FORMATS)}")
        if name in ("out", "runs"):
            uj.io.table_suffix(path)
        for other, role in taken.items():
            if same_file(path, other):
                raise ValueError(f"{option} {path} would replace {role}: choose another name")
        taken[path] = f"the file of {option}"


def same_file(path: Path, other: Path) -> bool:
    """Whether two names lead to one file, which need not exist yet. A device counts as none."""
    if not path.is_file():
        return not path.exists() and path.resolve() == other.resolve()
    if str(other) == "-":  # as in `< data.csv`
        return os.path.samestat(path.stat(), os.fstat(0))
    return other.exists() and path.samefile(other)
