"""Entry: choosing a threshold, and among fitted models, with labelled rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import metrics
from unsup_jax.anomaly.data import Values
from unsup_jax.anomaly.model import Model
from unsup_jax.anomaly.scoring import Input, score
from unsup_jax.core import checks
from unsup_jax.core.record import Record

FOLDS = 5


class Threshold(Record, saved_as="anomaly.Threshold"):
    """A threshold, and how it does on the rows that chose it, which flatters it."""

    log_epsilon: Values
    counts: metrics.Counts

    @property
    def precision(self) -> Array:
        return self.counts.precision

    @property
    def recall(self) -> Array:
        return self.counts.recall

    @property
    def f1(self) -> Array:
        return self.counts.f1


def select_threshold(log_densities: ArrayLike, labels: ArrayLike) -> Threshold:
    """The threshold with the best F1. It never splits a tie.

    Args:
        log_densities: (rows,), from `log_density` or `score`.
        labels: (rows,), 1 for an anomaly. If there is none, a traced ε is NaN.

    Returns:
        The `Threshold`.
    """
    ranked, curve = metrics.threshold_curve(
        labels, -1.0 * checks.as_numbers(log_densities, "scores")
    )
    xp, anomalies = ranked.__array_namespace__(), curve.true_positives[-1]
    if xp is np and not anomalies:
        raise ValueError("the validation rows hold no anomaly (label 1), so F1 cannot choose ε")
    counts = jax.tree.map(lambda column: column[curve.f1.argmax()], curve)

    values = xp.append(-ranked, 1 - ranked[-1])
    flagged = counts.true_positives + counts.false_positives
    below, above, top = values[flagged - 1], values[flagged], values[-1] + 1
    # Anomalies lie orders of magnitude deep, so halve the gap in the logarithm of the depth.
    middle = top - xp.sqrt(top - below) * xp.sqrt(top - above)
    log_epsilon = xp.maximum(xp.minimum(middle, above), xp.nextafter(below, xp.inf))
    return Threshold(
        log_epsilon if xp is np else jnp.where(anomalies, log_epsilon, jnp.nan), counts
    )


@dataclass(frozen=True)
class Choice:
    model: Model  # the winner, with its threshold set
    candidates: list[Model]
    average_precisions: list[float]  # of every candidate
    threshold: Threshold  # whose F1 is that of the rows that chose it, and so too high
    cross_validated: metrics.Counts | None  # a fair estimate; it needs two anomalies or more


def choose(models: Iterable[Model], x: Input, labels: ArrayLike) -> Choice:
    """The model with the best average precision, the earliest of equals, at its best F1.

    Args:
        models: such as `fit_candidates` gives. The call must be eager.
        x: validation rows, as in `log_density`.
        labels: (rows,), 1 for an anomaly.

    Returns:
        The `Choice`.
    """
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
