"""The three kinds of feedback: what each asks of a score, and what a miss costs."""

import math
from typing import Any, Literal

import jax
import numpy as np

from unsup_jax.collaborative.shares import total
from unsup_jax.core import checks
from unsup_jax.core.record import Record
from unsup_jax.parallel.arrays import namespace
from unsup_jax.ratings.matrix import Ratings

Feedback = Literal["explicit", "binary", "implicit"]

CONFIDENCE = 1.0
_SERIES_TERMS = 3


class Observations(Record):
    """What the scores of the observed pairs are fitted to."""

    targets: Any  # (ratings,)
    weights: Any  # (ratings,)


def allowed(values: Any, feedback: Feedback) -> Any:
    """Whether each value is one that this kind of feedback can have."""
    if feedback == "binary":
        return (values == 0) | (values == 1)
    return values >= (0 if feedback == "implicit" else -math.inf)


def require_allowed(values: np.ndarray, feedback: Feedback) -> None:
    checks.require_finite(values, "values")
    if len(others := values[~allowed(values, feedback)]):
        rule = "only 0 and 1" if feedback == "binary" else "counts of 0 or more"
        raise ValueError(f"{feedback} feedback takes {rule}, but a value is {others[0]:g}")


def observe(feedback: Feedback, values: Any, typical: Any, confidence: Any) -> Observations:
    """Targets and weights for `values`. An implicit count of size `typical` gets `confidence`."""
    xp = namespace(values)
    if feedback == "implicit":
        return Observations(xp.sign(values), confidence / typical * xp.log1p(values))
    return Observations(values, xp.ones_like(values))


def typical_count(ratings: Ratings) -> Any:
    """The mean of log(1 + count) over counts above 0, against which each count is weighed."""
    xp = namespace(values := ratings.values)
    return total(ratings, xp.log1p(values)) / total(ratings, xp.sign(values))


def user_weights(counts: Any) -> Any:
    """Each user's weight in the implicit cost, so that a few heavy users do not shape each item."""
    xp = namespace(counts)
    return xp.sqrt(counts.sum() / xp.sign(counts).sum() / xp.maximum(counts, 1))


def loss(feedback: Feedback, observed: Observations, scores: jax.Array) -> jax.Array:
    """The loss of each observed pair. A pair whose target and weight are 0 costs nothing."""
    targets, weights = observed.targets, observed.weights
    if feedback == "binary":
        return weights * (jax.nn.softplus(scores) - targets * scores)
    if feedback == "implicit":  # beyond the ½ score² that every pair pays, observed or not
        return ((1 + weights) * (scores - targets) ** 2 - scores**2) / 2
    return weights * (scores - targets) ** 2 / 2


def parabola(
    feedback: Feedback, observed: Observations, scores: Any, key: jax.Array | None = None
) -> tuple[Any, Any]:
    """(a, b) such that ½ a s² − b s stands in for the loss of a score s.

    For the squared losses it is the loss. For cross-entropy it is the upper bound that touches at
    `scores`, or with a key a Pólya-gamma draw, under which a Gibbs step is a Gaussian one.
    """
    targets, weights = observed.targets, observed.weights
    if feedback == "binary":
        return weights * _polya_gamma(scores, key), weights * (targets - 0.5)
    if feedback == "implicit":
        return weights, (1 + weights) * targets
    return weights, weights * targets


def _polya_gamma(scores: Any, key: jax.Array | None) -> Any:
    """The mean of PG(1, score), or a draw: its series' first terms, and the mean of the rest."""
    xp = namespace(scores)
    size = xp.maximum(abs(scores), 1e-3)
    mean = xp.tanh(size / 2) / (2 * size)
    if key is None:
        return mean
    draws = jax.random.exponential(key, (_SERIES_TERMS * scores.size,)).reshape(-1, *scores.shape)
    return mean + sum(
        (draw - 1) / (2 * (math.pi * (k + 0.5)) ** 2 + size**2 / 2) for k, draw in enumerate(draws)
    )
