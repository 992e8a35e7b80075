"""Figures of a sweep: a metric along each axis, learning curves and performance profiles."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unsup_jax.core import checks
from unsup_jax.plot.figures import literal, new_figure
from unsup_jax.sweeps import tables
from unsup_jax.sweeps.results import Curve, Direction, StatisticName, Sweep
from unsup_jax.sweeps.statistics import STATISTICS, share_interval, summarise

MOST_LABELLED_LINES = 10
THRESHOLDS = 400


def sweep(result: Sweep, metric: str) -> Figure:
    """A panel for each axis: every setting's mean and 95% interval, and a cross for failures.

    Settings that differ only on the panel's axis are joined by a line.

    Args:
        result: What `uj.sweep` returned.
        metric: The name of one of its metrics.

    Returns:
        The figure.
    """
    summary = result.summary(metric)
    names = summary.columns[1 : 1 + len(result.axes)]
    names = [name for name in names if summary[name].n_unique() > 1] or ["setting"]
    figure, panels = new_figure(1, len(names), sharey=True, squeeze=False)
    for axes, name in zip(panels[0], names, strict=True):
        _panel(axes, summary, name, [other for other in names if other != name])
    panels[0, 0].set_ylabel(metric, parse_math=False)
    return figure


def curves(
    result: Sweep, curve: Curve, x: Curve | None = None, statistic: StatisticName = "iqm"
) -> Figure:
    """A learning curve for each setting, with a band for its 95% interval at each point.

    Args:
        result: What `uj.sweep` returned.
        curve: A dotted path into a run's output, such as "history.loss", or a function of it.
        x: Likewise for the horizontal axis, such as "history.steps". By default points are counted.
        statistic: "iqm" for the interquartile mean over seeds, or "mean".

    Returns:
        The figure.
    """
    checks.require_choice(statistic, "statistic", STATISTICS)
    values = result.curves(curve)
    places = result.curves(x) if x else np.indices(values.shape)[-1] + 1
    figure, axes = new_figure()
    for label, seeds, steps in zip(_labels(result, result.axes), values, places, strict=True):
        found = summarise(seeds.T, 0.95)
        band = found[f"{statistic}_low"], found[f"{statistic}_high"]
        _line_with_band(axes, np.fmax.reduce(steps), found[statistic], band, label)
    axes.set_xlabel(x if isinstance(x, str) else "point", parse_math=False)
    axes.set_ylabel(
        f"{curve} ({statistic})" if isinstance(curve, str) else statistic, parse_math=False
    )
    return _with_legend(figure, axes)


def profiles(result: Sweep, metric: str, direction: Direction, over: str | None = None) -> Figure:
    """Performance profiles: the share of each setting's runs that score better than a threshold.

    A failed run beats no threshold. Bands are 95% intervals at each threshold.

    Args:
        result: What `uj.sweep` returned.
        metric: The name of one of its metrics.
        direction: "min" or "max", whichever is better.
        over: An axis, such as the task, whose runs are pooled. Put their scores on one scale.

    Returns:
        The figure.
    """
    checks.require_choice(direction, "direction", ("min", "max"))
    if over is not None:
        checks.require_choice(over, "over", result.axes)
    result.best(metric, direction)  # says so if every run failed
    scores, axis_names = result.scores(metric), [name for name in result.axes if name != over]
    thresholds = np.linspace(np.nanmin(scores), np.nanmax(scores), THRESHOLDS)
    labels = _labels(result, axis_names)
    figure, axes = new_figure()
    for label in dict.fromkeys(labels):
        runs = scores[np.equal(labels, label)].reshape(-1, 1)
        shares = (runs > thresholds if direction == "max" else runs < thresholds).mean(axis=0)
        _line_with_band(axes, thresholds, shares, share_interval(shares, len(runs)), label)
    axes.set_xlabel(metric, parse_math=False)
    axes.set_ylabel(f"share of runs {'above' if direction == 'max' else 'below'}")
    return _with_legend(figure, axes)


def _labels(result: Sweep, names: Sequence[str]) -> list[str]:
    rows = result.settings.iter_rows(named=True)
    return [
        literal(", ".join(f"{name} = {tables.label(row[name])}" for name in names)) for row in rows
    ]


def _line_with_band(
    axes: Axes, x: np.ndarray, y: np.ndarray, band: tuple[np.ndarray, np.ndarray], label: str
) -> None:
    (line,) = axes.plot(x, y, label=label)
    axes.fill_between(x, *band, color=line.get_color(), alpha=0.15, linewidth=0)


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    if 1 < len(axes.lines) <= MOST_LABELLED_LINES:
        axes.legend(frameon=False, fontsize="small")
    return figure


def _panel(axes: Axes, summary: pl.DataFrame, name: str, others: list[str]) -> None:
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
        shown, colour = (label, None) if labelled else (None, "C0")
        (drawn,) = axes.plot(
            line["_place"], line["mean"], "o-", markersize=4, label=shown, c=colour
        )
        places, low, high = line["_place", "mean_low", "mean_high"]
        axes.vlines(places, low, high, color=drawn.get_color(), alpha=0.6)
    if len(failed := summary.filter(pl.col("failed") > 0)):
        top = axes.get_xaxis_transform()
        axes.plot(failed["_place"], [0.98] * len(failed), "kx", transform=top, label="failed runs")
    if labelled or len(failed):
        axes.legend(frameon=False, fontsize="small")


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else literal(str(value))
