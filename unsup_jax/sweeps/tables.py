"""Tables of results, set as Markdown or LaTeX."""

import math
import re
from collections.abc import Iterable, Sequence

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, this and a star would be options of the line break
    "*": "{*}",
} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


def label(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def estimate(value: float | None, low: float | None, high: float | None, failed: int) -> str:
    """A value and its interval, with as many digits as the interval's width justifies."""
    if value is None:
        return "failed"
    note = f", {failed} failed" if failed else ""
    if low is None or high is None or not 0 < high - low < math.inf:
        return f"{value:.4g}{note}"
    last = math.floor(math.log10(high - low)) - 1
    digits = math.floor(math.log10(max(abs(low), abs(high)))) - last
    form = f".{max(-last, 0)}f" if -6 <= last <= 6 else f".{digits}e"
    return f"{value:{form}} ({low:{form}} to {high:{form}}){note}"


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""

    def line(cells: Iterable[str]) -> str:
        escaped = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(c.split())) for c in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join([line(rows[0]), "|" + "---|" * len(rows[0]), *map(line, rows[1:])])


def latex(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. The rules are those of the booktabs package."""

    def line(cells: Iterable[str]) -> str:
        escaped = (" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells)
        return " & ".join(escaped) + r" \\"

    top = [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\toprule", line(rows[0]), r"\midrule"]
    return "\n".join([*top, *map(line, rows[1:]), r"\bottomrule", r"\end{tabular}"])
