"""Scores for detectors and predictors. Each takes the truth first and the prediction second.

An eager call computes in float64 with NumPy and compiles nothing; a traced one runs the same code
with `jax.numpy`. Label 1 is the positive class, and a higher score means more likely positive.
"""

from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax.core import checks
from unsup_jax.core.record import Record


class Counts(Record, saved_as="metrics.Counts"):
    """The four outcomes of a yes-or-no decision. A ratio with nothing to count is 0."""

    true_positives: Array
    false_positives: Array
    false_negatives: Array
    true_negatives: Array

    @property
    def precision(self) -> Array:
        return _share(self.true_positives, self.false_positives)

    @property
    def recall(self) -> Array:
        return _share(self.true_positives, self.false_negatives)

    @property
    def f1(self) -> Array:
        return _share(2.0 * self.true_positives, self.false_positives + self.false_negatives)

    @property
    def false_alarm_rate(self) -> Array:
        return _share(self.false_positives, self.true_negatives)

    @property
    def summary(self) -> dict[str, Array]:
        return vars(self) | {"precision": self.precision, "recall": self.recall, "f1": self.f1}


def counts(labels: ArrayLike, flagged: ArrayLike) -> Counts:
    """How the 0/1 decisions `flagged` fare against the 0/1 `labels`.

    Args:
        labels: (rows,), 0 or 1.
        flagged: (rows,), 0 or 1.

    Returns:
        The `Counts`.
    """
    _, labels, flagged = _paired(labels, flagged, "labels", "flagged")
    positive, flagged = _as_binary(labels, "labels"), _as_binary(flagged, "flagged")
    return Counts(
        true_positives=(positive & flagged).sum(),
        false_positives=(~positive & flagged).sum(),
        false_negatives=(positive & ~flagged).sum(),
        true_negatives=(~positive & ~flagged).sum(),
    )


def precision(labels: ArrayLike, flagged: ArrayLike) -> Array:
    """The share of flagged rows that are positive.

    Args:
        labels: (rows,), 0 or 1.
        flagged: (rows,), 0 or 1.

    Returns:
        A number from 0 to 1.
    """
    return counts(labels, flagged).precision


def recall(labels: ArrayLike, flagged: ArrayLike) -> Array:
    """The share of positive rows that are flagged.

    Args:
        labels: (rows,), 0 or 1.
        flagged: (rows,), 0 or 1.

    Returns:
        A number from 0 to 1.
    """
    return counts(labels, flagged).recall


def f1(labels: ArrayLike, flagged: ArrayLike) -> Array:
    """The harmonic mean of precision and recall.

    Args:
        labels: (rows,), 0 or 1.
        flagged: (rows,), 0 or 1.

    Returns:
        A number from 0 to 1.
    """
    return counts(labels, flagged).f1


def threshold_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[Array, Counts]:
    """The scores from high to low and, for each, the counts of flagging all at or above it.

    Tied scores repeat one entry, because no threshold can split them.

    Args:
        labels: (rows,), 0 or 1.
        scores: (rows,), higher where a row is likelier to be positive.

    Returns:
        The ordered scores (rows,), and `Counts` whose fields are (rows,).
    """
    xp, labels, scores = _paired(labels, scores, "labels", "scores")
    order = xp.argsort(-scores)
    ranked, positive = scores[order], _as_binary(labels, "labels")[order]
    flagged = xp.searchsorted(-ranked, -ranked, side="right")
    found = xp.cumsum(positive)[flagged - 1]
    missed = positive.sum() - found
    return ranked, Counts(found, flagged - found, missed, len(ranked) - flagged - missed)


def roc_auc(labels: ArrayLike, scores: ArrayLike) -> Array:
    """The chance that a positive row outscores a negative one; a tie counts half.

    Args:
        labels: (rows,), 0 or 1.
        scores: (rows,), higher where a row is likelier to be positive.

    Returns:
        A number from 0 to 1.
    """
    curve = _two_class_curve(labels, scores, "ROC-AUC")
    recall_before = curve.recall - _rise(curve.recall)
    return (_rise(curve.false_alarm_rate) * (recall_before + curve.recall)).sum() / 2


def average_precision(labels: ArrayLike, scores: ArrayLike) -> Array:
    """The precision at each positive row's score, averaged over those rows.

    Args:
        labels: (rows,), 0 or 1.
        scores: (rows,), higher where a row is likelier to be positive.

    Returns:
        A number from 0 to 1.
    """
    curve = _two_class_curve(labels, scores, "average precision")
    return (_rise(curve.recall) * curve.precision).sum()


def rmse(actual: ArrayLike, predicted: ArrayLike) -> Array:
    """The root of the mean squared error.

    Args:
        actual: (rows,).
        predicted: (rows,).

    Returns:
        A number, in their units.
    """
    xp, actual, predicted = _paired(actual, predicted, "actual", "predicted")
    return xp.sqrt(xp.square(actual - predicted).mean())


def mae(actual: ArrayLike, predicted: ArrayLike) -> Array:
    """The mean absolute error.

    Args:
        actual: (rows,).
        predicted: (rows,).

    Returns:
        A number, in their units.
    """
    xp, actual, predicted = _paired(actual, predicted, "actual", "predicted")
    return xp.abs(actual - predicted).mean()


def _paired(first: ArrayLike, second: ArrayLike, *names: str) -> tuple[ModuleType, Array, Array]:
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


def _as_binary(values: Array, name: str) -> Array:
    if isinstance(values, np.ndarray) and (other := (values != 0) & (values != 1)).any():
        row = other.argmax()
        raise ValueError(f"{name} must be 0 or 1, but row {row} holds {values[row]:g}")
    return values == 1


def _two_class_curve(labels: ArrayLike, scores: ArrayLike, metric: str) -> Counts:
    """The curve's counts. With one class only, an eager call refuses and a traced one gives NaN."""
    _, curve = threshold_curve(labels, scores)
    one_class = (curve.true_positives[-1] == 0) | (curve.false_positives[-1] == 0)
    if checks.is_traced(one_class):
        return curve.replace(true_positives=jnp.where(one_class, jnp.nan, curve.true_positives))
    if one_class:
        raise ValueError(f"{metric} needs labels of both kinds, 0 and 1")
    return curve


def _share(part: Array, rest: Array) -> Array:
    whole = part + rest
    return part / (whole + (whole == 0))


def _rise(curve: Array) -> Array:
    return curve.__array_namespace__().diff(curve, prepend=0.0)
