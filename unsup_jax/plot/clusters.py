"""Figures for k-means."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from unsup_jax import kmeans
from unsup_jax.plot.figures import new_figure

MOST_DRAWN = 20_000


def clusters(x: ArrayLike, model: kmeans.Model, names: Sequence[str] | None = None) -> Figure:
    """Rows coloured by cluster, with the centroids; past two columns, on the principal plane.

    Args:
        x: (rows, columns). At most 20,000 are drawn, and for cosines at length 1.
        model: A fit to such rows.
        names: The columns' names.

    Returns:
        The figure.
    """
    rows = np.asarray(x)
    rows = rows[:: len(rows) // MOST_DRAWN + 1].astype(np.float64)
    labels, centroids = kmeans.predict(model, rows), np.asarray(model.centroids)
    if model.metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    names = list(names or ["column 1", "column 2"])
    if rows.shape[1] == 1:
        rows, centroids = np.c_[rows, labels], np.c_[centroids, np.arange(len(centroids))]
        names = [names[0], "cluster"]
    elif rows.shape[1] > 2:
        mean = rows.mean(0)
        plane = np.linalg.eigh((rows - mean).T @ (rows - mean))[1][:, :-3:-1]
        rows, centroids = (rows - mean) @ plane, (centroids - mean) @ plane
        names = ["principal component 1", "principal component 2"]

    figure, axes = new_figure()
    axes.scatter(*rows.T, c=labels % 20, cmap="tab20", vmin=0, vmax=19, s=8, linewidths=0)
    axes.scatter(*centroids.T, c="black", marker="x", s=30)
    axes.set_title(f"{len(centroids)} clusters, distortion {float(model.distortion):.4g}")
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)
    return figure


def elbow(choice: kmeans.Choice) -> Figure:
    """Distortion and the criterion against k.

    Args:
        choice: What `choose_k` returns.

    Returns:
        A figure of two panels.
    """
    figure, (left, right) = new_figure(1, 2)
    left.plot(choice.ks, choice.distortions, marker=".")
    left.axvline(choice.elbow, color="grey", linestyle=":", label=f"elbow: {choice.elbow}")
    left.set(xlabel="k", ylabel="distortion")
    right.plot(choice.ks, choice.scores, marker=".")
    right.axvline(choice.k, color="black", linestyle="--", label=f"chosen: {choice.k}")
    right.set(xlabel="k", ylabel=choice.criterion)
    for axes in (left, right):
        axes.locator_params("x", integer=True)
        axes.legend(frameon=False)
    return figure


def restarts(model: kmeans.Model) -> Figure:
    """Each restart's distortion, and the best so far.

    Args:
        model: What `kmeans.fit` returns.

    Returns:
        The figure.
    """
    distortions = np.asarray(model.restart_distortions)
    numbers = np.arange(1, len(distortions) + 1)
    figure, axes = new_figure()
    axes.scatter(numbers, distortions, s=10, label="each restart")
    axes.step(numbers, np.minimum.accumulate(distortions), "k", where="post", label="best so far")
    axes.set(xlabel="restart", ylabel="distortion")
    axes.legend(frameon=False)
    return figure
