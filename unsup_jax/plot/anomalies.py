"""Figures for anomaly detection."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import unsup_jax as uj
from unsup_jax.anomaly.model import Encoded
from unsup_jax.anomaly.scoring import Input, encoded
from unsup_jax.plot.figures import literal, new_figure

GRID = 120
MOST_POINTS = 20_000
MOST_FEATURES = 6
ORDINARY, FLAGGED = "tab:blue", "tab:red"


def epsilon_contour(
    model: "uj.anomaly.Model",
    x: Input,
    names: Sequence[str] | None = None,
    columns: tuple[int, int] | None = None,
) -> Figure:
    """The rows, the flagged ones marked, inside the ε contour; beside them, the scores.

    Of more than two columns it shows two, by default those most to blame. The contour is then that
    of the same method fitted on those two alone, so a flagged row may lie inside it.

    Args:
        model: from `uj.anomaly.fit`.
        x: (rows, columns), or a data frame.
        names: of the columns of numbers.
        columns: the places of the two to show.

    Returns:
        The figure.
    """
    scores = uj.anomaly.score(model, x)
    x, names = _matrix_and_names(model, x, names)
    flagged = np.asarray(model.flags(scores))
    figure, axes = new_figure(1, 1 + (x.shape[1] > 1), squeeze=False)
    if x.shape[1] > 1:
        pair = list(columns or _most_to_blame(model, x[np.argsort(scores)[:100]]))
        _contour(axes[0, 0], model, x, pair, flagged)
        axes[0, 0].set(xlabel=literal(names[pair[0]]), ylabel=literal(names[pair[1]]))

    ranks = np.unique(np.geomspace(1, len(x), 2000).round().astype(int))
    axis = axes[0, -1]
    axis.plot(ranks, np.sort(scores)[ranks - 1], color=ORDINARY)
    axis.axhline(model.log_epsilon, color=FLAGGED, linestyle="--", label="log ε")
    axis.set_yscale("symlog", linthresh=max(abs(float(model.log_epsilon)), 10))
    axis.set(xscale="log", xlabel="rank, from the least likely", ylabel="log-density")
    axis.set_title(f"{flagged.sum():,} of {len(x):,} rows flagged")
    axis.legend(frameon=False)
    return figure


def f1_curve(log_densities: ArrayLike, labels: ArrayLike) -> Figure:
    """F1, precision and recall against log ε, with the best threshold marked.

    Args:
        log_densities: (rows,).
        labels: (rows,), 1 for an anomaly.

    Returns:
        The figure.
    """
    best = uj.anomaly.select_threshold(log_densities, labels)
    ranked, curve = uj.metrics.threshold_curve(labels, -np.asarray(log_densities))
    figure, axis = new_figure()
    for name, width in [("F1", 2.2), ("precision", 1), ("recall", 1)]:
        axis.step(-ranked, getattr(curve, name.lower()), where="post", label=name, linewidth=width)
    axis.axvline(best.log_epsilon, color=FLAGGED, linestyle="--", label="chosen ε")
    axis.set_xscale("symlog", linthresh=max(abs(float(best.log_epsilon)), 10))
    axis.set(xlabel="log ε", title=f"F1 is {best.f1:.3f} on the rows that chose ε")
    axis.legend(frameon=False)
    return figure


def transformed_features(
    model: "uj.anomaly.Model", x: Input, names: Sequence[str] | None = None
) -> Figure:
    """Histograms of the most skewed columns before and after the model's transform.

    Args:
        model: from `uj.anomaly.fit`.
        x: (rows, columns), or a data frame.
        names: of the columns of numbers.

    Returns:
        The figure.
    """
    after = uj.anomaly.features(model, x)
    x, names = _matrix_and_names(model, x, names)
    complete = np.isfinite(x).all(axis=1)
    before, after = x[complete], after[complete]
    errors = before - before.mean(0)
    skews = np.abs((errors**3).mean(0)) / np.maximum(errors.std(0) ** 3, np.finfo(float).tiny)
    shown = np.argsort(-skews)[:MOST_FEATURES]
    figure, axes = new_figure(2, len(shown), panel=(2.6, 2.2), squeeze=False)
    for (upper, lower), column in zip(axes.T, shown, strict=True):
        upper.hist(before[:, column], 40, color="tab:gray")
        lower.hist(after[:, column], 40, color=ORDINARY)
        upper.set_title(literal(names[column]))
    axes[0, 0].set_ylabel("as given")
    axes[1, 0].set_ylabel(model.transform or "standardised")
    return figure


def _matrix_and_names(
    model: "uj.anomaly.Model", x: Input, names: Sequence[str] | None
) -> tuple[np.ndarray, Sequence[str]]:
    """Of a data frame, the columns of numbers."""
    if isinstance(rows := encoded(model, x), Encoded):
        return rows.x[:, : len(rows.columns.numbers)], names or rows.columns.numbers
    matrix = np.asarray(x, float)
    unnamed = [f"column {column}" for column in range(matrix.shape[1])]
    return matrix, [str(name) for name in names or getattr(x, "columns", unnamed)]


def _most_to_blame(model: "uj.anomaly.Model", rows: np.ndarray) -> list[int]:
    explanation = uj.anomaly.explain(model, rows)
    contributions = explanation.contributions
    if model.columns and explanation.names:
        contributions = contributions[:, np.isin(explanation.names, model.columns.numbers)]
    shares = contributions / (contributions.sum(1, keepdims=True) + 1)
    return sorted(np.argsort(-shares.sum(0))[:2])


def _contour(
    axis: Axes, model: "uj.anomaly.Model", x: np.ndarray, pair: list[int], flagged: np.ndarray
) -> None:
    ordinary = x[~flagged][:: len(x) // MOST_POINTS + 1, pair]
    axis.scatter(
        ordinary[:, 0],
        ordinary[:, 1],
        s=6,
        color=ORDINARY,
        alpha=0.4,
        linewidths=0,
        label="ordinary",
    )
    odd = x[flagged][:MOST_POINTS, pair]
    axis.scatter(odd[:, 0], odd[:, 1], s=22, color=FLAGGED, marker="x", label="flagged")
    axis.legend()
    axis.margins(0.15)
    left, right, bottom, top = axis.axis()
    across, up = np.meshgrid(np.linspace(left, right, GRID), np.linspace(bottom, top, GRID))
    grid = np.c_[across.ravel(), up.ravel()]
    if model.n_features == 2:
        axis.set_title("the ε contour")
        grid = grid[:, pair]
    else:
        axis.set_title("the ε contour of a fit on these two columns")
        both = x[:, pair][np.isfinite(x[:, pair]).all(axis=1)]
        if len(both) < 2:
            return
        rate = np.clip(flagged.mean(), 1 / len(x), 0.5)
        options = {"method": model.method, "transform": model.transform, "false_alarm_rate": rate}
        model = uj.anomaly.fit(jax.random.key(0), both, **options)
    scores = uj.anomaly.score(model, grid).reshape(GRID, GRID)
    axis.contour(across, up, scores, [model.log_epsilon], colors="k", linestyles="-")
