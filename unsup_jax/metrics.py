"""Scores for detectors and predictors. Each takes the truth first and the prediction second.

A plain call computes in float64 with NumPy and compiles nothing; a traced one runs the same code
with `jax.numpy`. Label 1 is the positive class, and a higher score means more likely positive.
"""

from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np

from unsup_jax.core import checks
from unsup_jax.core.record import Record


class Counts(Record, saved_as="metrics.Counts"):
    """The four outcomes of a yes-or-no decision. A ratio with nothing to count is 0."""

    true_positives: Any
    false_positives: Any
    false_negatives: Any
    true_negatives: Any

    @property
    def precision(self) -> Any:
        return _share(self.true_positives, self.false_positives)

    @property
    def recall(self) -> Any:
        return _share(self.true_positives, self.false_negatives)

    @property
    def f1(self) -> Any:
        return _share(2.0 * self.true_positives, self.false_positives + self.false_negatives)

    @property
    def false_alarm_rate(self) -> Any:
        return _share(self.false_positives, self.true_negatives)

    @property
    def summary(self) -> dict[str, Any]:
        return vars(self) | {"precision": self.precision, "recall": self.recall, "f1": self.f1}


def counts(labels: Any, flagged: Any) -> Counts:
    """How the 0/1 decisions `flagged` fare against the 0/1 `labels`."""
    _, labels, flagged = _paired(labels, flagged, "labels", "flagged")
    positive, flagged = _as_binary(labels, "labels"), _as_binary(flagged, "flagged")
    return Counts(
        true_positives=(positive & flagged).sum(),
        false_positives=(~positive & flagged).sum(),
        false_negatives=(positive & ~flagged).sum(),
        true_negatives=(~positive & ~flagged).sum(),
    )


def precision(labels: Any, flagged: Any) -> Any:
    """The share of flagged rows that are positive."""
    return counts(labels, flagged).precision


def recall(labels: Any, flagged: Any) -> Any:
    """The share of positive rows that are flagged."""
    return counts(labels, flagged).recall


def f1(labels: Any, flagged: Any) -> Any:
    """The harmonic mean of precision and recall."""
    return counts(labels, flagged).f1


def threshold_curve(labels: Any, scores: Any) -> tuple[Any, Counts]:
    """The scores from high to low and, for each, the counts of flagging all at or above it.

    Tied scores repeat one entry, because no threshold can split them.
    """
    xp, labels, scores = _paired(labels, scores, "labels", "scores")
    order = xp.argsort(-scores)
    ranked, positive = scores[order], _as_binary(labels, "labels")[order]
    flagged = xp.searchsorted(-ranked, -ranked, side="right")
    found = xp.cumsum(positive)[flagged - 1]
    missed = positive.sum() - found
    return ranked, Counts(found, flagged - found, missed, len(ranked) - flagged - missed)


def roc_auc(labels: Any, scores: Any) -> Any:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    curve = _two_class_curve(labels, scores, "ROC-AUC")
    recall_before = curve.recall - _rise(curve.recall)
    return (_rise(curve.false_alarm_rate) * (recall_before + curve.recall)).sum() / 2


def average_precision(labels: Any, scores: Any) -> Any:
    """The precision at each positive row's score, averaged over those rows."""
    curve = _two_class_curve(labels, scores, "average precision")
    return (_rise(curve.recall) * curve.precision).sum()


def rmse(actual: Any, predicted: Any) -> Any:
    """The root of the mean squared error."""
    xp, actual, predicted = _paired(actual, predicted, "actual", "predicted")
    return xp.sqrt(xp.square(actual - predicted).mean())


def mae(actual: Any, predicted: Any) -> Any:
    """The mean absolute error."""
    xp, actual, predicted = _paired(actual, predicted, "actual", "predicted")
    return xp.abs(actual - predicted).mean()


def _paired(first: Any, second: Any, *names: str) -> tuple[ModuleType, Any, Any]:
    """The array module to use, and both arguments as float vectors of one length."""
    xp = jnp if checks.is_traced(first, second) else np
    first, second = (
        xp.asarray(checks.as_numbers(values, name), dtype=float)
        for values, name in zip((first, second), names, strict=True)
    )
    if first.ndim != 1 or first.shape != second.shape or first.size == 0:
        raise ValueError(
            f"{' and '.join(names)} must be non-empty vectors of one length, "
            f"but have shapes {first.shape} and {second.shape}"
        )
    if xp is np:
        for values, name in zip((first, second), names, strict=True):
            if (missing := np.isnan(values)).any():
                raise ValueError(f"{name} holds NaN at row {missing.argmax()}")
    return xp, first, second


def _as_binary(values: Any, name: str) -> Any:
    if isinstance(values, np.ndarray) and (other := (values != 0) & (values != 1)).any():
        row = other.argmax()
        raise ValueError(f"{name} must be 0 or 1, but row {row} holds {values[row]:g}")
    return values == 1


def _two_class_curve(labels: Any, scores: Any, metric: str) -> Counts:
    """The curve's counts. With one class only, a plain call refuses and a traced one gives NaN."""
    _, curve = threshold_curve(labels, scores)
    one_class = (curve.true_positives[-1] == 0) | (curve.false_positives[-1] == 0)
    if checks.is_traced(one_class):
        return curve.replace(true_positives=jnp.where(one_class, jnp.nan, curve.true_positives))
    if one_class:
        raise ValueError(f"{metric} needs labels of both kinds, 0 and 1")
    return curve


def _share(part: Any, rest: Any) -> Any:
    whole = part + rest
    return part / (whole + (whole == 0))


def _rise(curve: Any) -> Any:
    return curve.__array_namespace__().diff(curve, prepend=0.0)
