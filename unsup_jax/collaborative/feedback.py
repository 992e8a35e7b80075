"""The three kinds of feedback: what each asks of a score, and what a miss costs."""

import math
from typing import Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import uniform
from unsup_jax.core.record import Record

Feedback = Literal["explicit", "binary", "implicit"]

CONFIDENCE = 1.0
_SERIES_TERMS = 3


class Observations(Record):
    """What the scores of the observed pairs are fitted to."""

    targets: Array  # (ratings,)
    weights: Array  # (ratings,)


def allowed(values: Array, feedback: Feedback) -> Array:
    """Whether each value is one that this kind of feedback can have."""
    if feedback == "binary":
        return (values == 0) | (values == 1)
    return (values >= 0 if feedback == "implicit" else values > -math.inf) & (values < math.inf)


def observe(feedback: Feedback, values: Array, typical: Array, confidence: Array) -> Observations:
    """Targets and weights for `values`. A count with log(1 + count) `typical` gets `confidence`."""
    if feedback == "implicit":
        return Observations(jnp.sign(values), confidence / typical * jnp.log1p(values))
    return Observations(values, jnp.ones_like(values))


def user_weights(counts: Array) -> Array:
    """Each user's weight in the implicit cost, so that a few heavy users do not shape each item."""
    return jnp.sqrt(counts.sum() / jnp.sign(counts).sum() / jnp.maximum(counts, 1))


def losses(feedback: Feedback, observed: Observations, scores: Array) -> Array:
    """The loss of each observed pair. A pair whose target and weight are 0 costs nothing."""
    targets, weights = observed.targets, observed.weights
    chex.assert_equal_shape([targets, weights, scores])
    if feedback == "binary":
        return weights * (jax.nn.softplus(scores) - targets * scores)
    if feedback == "implicit":  # beyond the ½ score² that every pair pays, observed or not
        return ((1 + weights) * (scores - targets) ** 2 - scores**2) / 2
    return weights * (scores - targets) ** 2 / 2


def quadratic_bound(
    feedback: Feedback, observed: Observations, scores: Array, key: Array | None = None
) -> tuple[Array, Array]:
    """(a, b) such that ½ a s² − b s stands in for the loss of a score s.

    For the squared losses it is the loss. For cross-entropy it is Jaakkola and Jordan's bound at
    `scores`, or with a key a Pólya-gamma draw, under which a Gibbs step is a Gaussian one.
    """
    targets, weights = observed.targets, observed.weights
    if feedback == "binary":
        return weights * _polya_gamma(scores, key), weights * (targets - 0.5)
    if feedback == "implicit":
        return weights, (1 + weights) * targets
    return weights, weights * targets


def _polya_gamma(scores: Array, key: Array | None) -> Array:
    """The mean of PG(1, score), or a draw: its series' first terms, and the mean of the rest."""
    size = jnp.maximum(abs(scores), 1e-3)
    mean = jnp.tanh(size / 2) / (2 * size)
    if key is None:
        return mean
    draws = -jnp.log(uniform(key, (_SERIES_TERMS, *scores.shape)))
    return mean + sum(
        (draw - 1) / (2 * (math.pi * (k + 0.5)) ** 2 + size**2 / 2) for k, draw in enumerate(draws)
    )
