"""Figures of recommenders."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from unsup_jax.plot.figures import new_figure


def recommender_training(model: Any) -> Figure:
    """Draw a recommender's learning curve.

    Args:
        model: a collaborative model, or a two-tower model, whose members each get a curve.

    Returns:
        The figure.
    """
    figure, axes = new_figure()
    steps = np.arange(1, model.history.shape[-1] + 1)
    if model.saved_as == "two_tower.Model":
        training = axes.plot(steps, np.transpose(model.training_history), color="C0")
        validation = axes.plot(steps, np.transpose(model.history), color="C1")
        axes.legend([training[0], validation[0]], ["training", "validation"])
        axes.set(
            xlabel="round", ylabel="loss" if callable(loss := model.config.loss) else f"{loss} loss"
        )
    else:
        axes.plot(steps, model.history)
        losses = {"bayes": "training loss", "blend": "1 − NDCG on held-out picks"}
        axes.set(xlabel="step", ylabel=losses.get(model.method, "cost"))
    return figure
