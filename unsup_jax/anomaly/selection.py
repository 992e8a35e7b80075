"""Choosing among fitted models, and their threshold, with labelled rows. For plain calls only."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unsup_jax import metrics
from unsup_jax.anomaly.model import Model
from unsup_jax.anomaly.scoring import score
from unsup_jax.anomaly.thresholds import Threshold, select_threshold
from unsup_jax.core import checks

FOLDS = 5


@dataclass(frozen=True)
class Choice:
    model: Model  # the winner, with its threshold set
    candidates: list[Model]
    average_precisions: list[float]  # of every candidate
    threshold: Threshold  # whose F1 is that of the rows that chose it, and so too high
    cross_validated: metrics.Counts | None  # a fair estimate; it needs two anomalies or more


def choose(models: Iterable[Model], x: Any, labels: Any) -> Choice:
    """The model with the best average precision, the earliest of equals, at its best F1."""
    labels = checks.as_numbers(labels, "labels")
    if not labels.any() or labels.all():
        lacking = "normal row (label 0)" if labels.any() else "anomaly (label 1)"
        raise ValueError(f"the validation rows hold no {lacking}, so F1 cannot choose ε")
    models = list(models)
    scores = np.stack([score(model, x) for model in models])
    index, threshold, precisions = _pick(scores, labels)
    model = models[index].replace(log_epsilon=threshold.log_epsilon)
    return Choice(model, models, precisions, threshold, _cross_validate(scores, labels))


def _pick(scores: np.ndarray, labels: np.ndarray) -> tuple[int, Threshold, list[float]]:
    precisions = [float(metrics.average_precision(labels, -row)) for row in scores]
    index = int(np.argmax(precisions))
    return index, select_threshold(scores[index], labels), precisions


def _cross_validate(scores: np.ndarray, labels: np.ndarray) -> metrics.Counts | None:
    """Judge each row by the model and threshold that the other folds choose."""
    if min(labels.sum(), len(labels) - labels.sum()) < 2:
        return None
    folds, flagged = np.empty(len(labels), int), np.empty(len(labels), bool)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % FOLDS
    for fold in range(FOLDS):
        held = folds == fold
        index, threshold, _ = _pick(scores[:, ~held], labels[~held])
        flagged[held] = scores[index, held] < threshold.log_epsilon
    return metrics.counts(labels, flagged)
