"""The one way in which figures are made and saved."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from unsup_jax.io.atomic import write_atomically


def new_figure(
    rows: int = 1, columns: int = 1, *, panel: tuple[float, float] = (5.6, 4.2), **options: Any
) -> tuple[Figure, Any]:
    """A grid of axes in the style of this package's figures.

    Args:
        rows: Of the grid.
        columns: Of the grid.
        panel: The width and height of each, in inches.
        options: For `Figure.subplots`.

    Returns:
        The figure, and its axes: one, or an array of them.
    """
    figure = Figure((panel[0] * columns, panel[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(path: str | Path, figure: Figure) -> None:
    """Write a figure atomically.

    Args:
        path: Its end picks the format; without one it is PNG.
        figure: Any matplotlib figure.
    """
    with write_atomically(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower() or "png", dpi=130)


def literal(text: str) -> str:
    """A user's text, such as a column's name, in which `$` starts no formula."""
    return text.replace("$", r"\$")
