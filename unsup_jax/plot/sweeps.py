"""How a metric depends on each axis of a sweep."""

from typing import Any

import polars as pl
from matplotlib.figure import Figure

import unsup_jax as uj
from unsup_jax.plot.figures import literal, new_figure

MOST_LABELLED_LINES = 10


def sweep(result: "uj.sweeps.Sweep", metric: str) -> Figure:
    """A panel for each axis: every setting's mean and 95% interval, and a cross for failures.

    Settings that differ only on the panel's axis are joined by a line.
    """
    summary = result.summary(metric)
    names = summary.columns[1 : 1 + len(result.axes)]
    names = [name for name in names if summary[name].n_unique() > 1] or ["setting"]
    figure, panels = new_figure(1, len(names), sharey=True, squeeze=False)
    for axes, name in zip(panels[0], names, strict=True):
        _panel(axes, summary, name, [other for other in names if other != name])
    panels[0, 0].set_ylabel(metric, parse_math=False)
    return figure


def _panel(axes: Any, summary: pl.DataFrame, name: str, others: list[str]) -> None:
    values = summary[name]
    if values.dtype.is_numeric() and not values.has_nulls():
        summary = summary.with_columns(_place=values)
        low, high = values.to_numpy().min(), values.to_numpy().max()
        axes.set_xscale("log" if 0 < 20 * low < high else "linear")
    else:
        labels = values.unique(maintain_order=True).to_list()
        summary = summary.with_columns(_place=pl.Series([labels.index(each) for each in values]))
        axes.set_xticks(range(len(labels)), map(str, labels), parse_math=False)
    axes.set_xlabel(name, parse_math=False)

    lines = summary.partition_by(others) if others else [summary]
    labelled = 1 < len(lines) <= min(MOST_LABELLED_LINES, len(summary) - 1)
    for line in lines:
        line = line.sort("_place")
        label = ", ".join(f"{other} = {_short(line[other][0])}" for other in others)
        style = {"label": label} if labelled else {"color": "C0"}
        (drawn,) = axes.plot(line["_place"], line["mean"], "o-", markersize=4, **style)
        axes.vlines(*line["_place", "mean_low", "mean_high"], drawn.get_color(), alpha=0.6)
    if len(failed := summary.filter(pl.col("failed") > 0)):
        top = axes.get_xaxis_transform()
        axes.plot(failed["_place"], [0.98] * len(failed), "kx", transform=top, label="failed runs")
    if labelled or len(failed):
        axes.legend(frameon=False, fontsize="small")


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else literal(str(value))
