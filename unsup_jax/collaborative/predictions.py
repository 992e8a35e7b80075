"""Predictions for flat arrays of pairs, with their uncertainty.

With `fallback`, an index out of range stands for a user or an item that has no ratings.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import look_up
from unsup_jax.collaborative.factors import Factors, bias_of
from unsup_jax.collaborative.gibbs import STRANGERS_SCALE
from unsup_jax.collaborative.model import Draws, Model, Prior, Scale
from unsup_jax.collaborative.rows import as_regressors


def prediction(model: Model, users: Array, items: Array, fallback: bool) -> Array:
    chex.assert_equal_shape([users, items])
    if model.draws is not None:
        return _mean(model, _outcomes(model, *_drawn_vectors(model.draws, users, items, fallback)))
    factors, missing = model.factors, 0 if fallback else jnp.nan
    w, x = factors.users.take(users, 0, mode="clip"), factors.items.take(items, 0, mode="clip")
    known = (items >= 0) & (items < model.shape[1])
    if model.average_user is None:
        known &= (users >= 0) & (users < model.shape[0])
    else:
        w = user_vectors(model, users, missing)
    scores = jnp.where(known, _dot(w, x), missing) + factors.mean
    scores += bias_of(factors.user_bias, users, missing)
    scores += bias_of(factors.item_bias, items, missing)
    for graph in model.graphs:
        scores += graph.pair_scores(users, items)
    if model.feedback == "explicit":
        return scores.clip(model.scale.low, model.scale.high)
    return jax.nn.sigmoid(scores) if model.feedback == "binary" else scores


def moments(model: Model, users: Array, items: Array, fallback: bool) -> tuple[Array, Array]:
    """The prediction, and its standard deviation."""
    draws = model.draws
    assert draws is not None
    w, x = _drawn_vectors(draws, users, items, fallback)
    outcomes, variances = _outcomes(model, w, x), jnp.zeros_like(w[..., 0])
    if fallback:  # A stranger sits at the prior's centre, so its spread is added here.
        variances += (users == model.shape[0]) * _spread(draws.user_prior, x)
        variances += (items == model.shape[1]) * _spread(draws.item_prior, w)
    if model.feedback == "binary":
        variances *= (outcomes * (1 - outcomes)) ** 2
    else:
        scales = look_up(draws.trust, users, STRANGERS_SCALE, axis=1)
        variances += 1 / (draws.noise_precision[:, None] * scales)
    return _mean(model, outcomes), jnp.sqrt(outcomes.var(0) + variances.mean(0)) * model.scale.unit


def mean_of_draws(draws: Draws, scale: Scale) -> Factors:
    """Factors of rank draws × rank, whose score is the draws' mean. The last rows are strangers."""

    def side_by_side(table: Array, prior: Prior) -> tuple[Array, Array]:
        rows = jnp.concat([table[..., :-1].swapaxes(0, 1), prior.stranger[None, :, :-1]])
        biases = jnp.append(table[..., -1].mean(0), prior.stranger[:, -1].mean())
        return rows.reshape(len(rows), -1), biases * scale.unit

    w, b = side_by_side(draws.users, draws.user_prior)
    x, c = side_by_side(draws.items, draws.item_prior)
    return Factors(w * (scale.unit / len(draws.users)), x, b, c, scale.mean)


def user_vectors(model: Model, users: Array, missing: Array | float) -> Array:
    """The users' vectors. In an implicit model, one who has picked nothing gets the average's."""
    vectors = look_up(model.factors.users, users, missing)
    if model.average_user is None:
        return vectors
    return jnp.where((vectors == 0).all(-1, keepdims=True), model.average_user, vectors)


def _drawn_vectors(draws: Draws, users: Array, items: Array, fallback: bool) -> list[Array]:
    """The pairs' w and x in each draw: (draws, pairs, rank + 1)."""
    sides = [(draws.users, users, draws.user_prior), (draws.items, items, draws.item_prior)]
    return [
        look_up(table, indices, prior.stranger[:, None] if fallback else jnp.nan, axis=1)
        for table, indices, prior in sides
    ]


def _outcomes(model: Model, w: Array, x: Array) -> Array:
    """What each draw predicts: a rating in standard units, or a probability."""
    b, c = w[..., -1], x[..., -1]
    scores = _dot(w, x) - b * c + b + c  # to leave the biases out of the product would copy both
    return jax.nn.sigmoid(scores) if model.feedback == "binary" else scores


def _mean(model: Model, outcomes: Array) -> Array:
    scale = model.scale
    return (outcomes.mean(0) * scale.unit + scale.mean).clip(scale.low, scale.high)


def _spread(prior: Prior, others: Array) -> Array:
    """The variance of the score between each of `others` and a vector from the prior."""
    table, _ = as_regressors(others)
    return _dot(table @ prior.covariance, table)


def _dot(left: Array, right: Array) -> Array:
    return jnp.einsum("...k,...k->...", left, right)
