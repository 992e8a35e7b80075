"""Predictions for pairs of a user and an item, with their uncertainty.

An index out of range is an error in a plain call, and gives NaN in a traced one. With
`fallback=True` it stands for a user or an item that has no ratings.
"""

from statistics import NormalDist
from typing import Any

import numpy as np

from unsup_jax.collaborative.factors import bias_of
from unsup_jax.collaborative.gibbs import STRANGERS_TRUST
from unsup_jax.collaborative.model import Draws, Model, Prior
from unsup_jax.collaborative.task import as_regressors
from unsup_jax.parallel.arrays import as_arrays, look_up, namespace
from unsup_jax.ratings.queries import for_pairs

_VECTORS_AT_ONCE = 2**15  # pairs × draws


def predict(model: Model, users: Any, items: Any, *, fallback: bool = False) -> Any:
    """For each pair, a rating within the training range, a probability, or an implicit score."""
    return for_pairs(_prediction, model, users, items, fallback, _batch_size(model))


def uncertainty(model: Model, users: Any, items: Any, *, fallback: bool = False) -> Any:
    """The standard deviation of the rating that a user would give, or of the probability of a 1."""
    _require_draws(model)
    return for_pairs(_moments, model, users, items, fallback, _batch_size(model))[1]


def interval(
    model: Model, users: Any, items: Any, level: float = 0.9, *, fallback: bool = False
) -> tuple[Any, Any]:
    """(low, high), which hold the rating, or the probability of a 1, with probability `level`."""
    _require_draws(model)
    if not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, but is {level}")
    mean, deviation = for_pairs(_moments, model, users, items, fallback, _batch_size(model))
    reach = NormalDist().inv_cdf((1 + level) / 2) * deviation
    mean, reach, low, high = as_arrays((mean, reach, model.scale.low, model.scale.high))
    return (mean - reach).clip(low, high), (mean + reach).clip(low, high)


def user_vectors(model: Model, users: Any, missing: float) -> Any:
    """The users' vectors. In an implicit model, one who has picked nothing gets the average's."""
    vectors = look_up(model.factors.users, users, missing)
    if model.average_user is None:
        return vectors
    is_new = (vectors == 0).all(-1, keepdims=True)
    return namespace(vectors).where(is_new, model.average_user, vectors)


def _prediction(model: Model, users: Any, items: Any, fallback: bool) -> Any:
    if model.draws is not None:
        return _mean(model, _outcomes(model, *_drawn_vectors(model.draws, users, items, fallback)))
    factors, missing = model.factors, 0 if fallback else np.nan
    w, x = user_vectors(model, users, missing), look_up(factors.items, items, missing)
    scores = _dot(w, x) + factors.mean
    scores += bias_of(factors.user_bias, users, missing) + bias_of(
        factors.item_bias, items, missing
    )
    if model.feedback == "explicit":
        return scores.clip(model.scale.low, model.scale.high)
    return _sigmoid(scores) if model.feedback == "binary" else scores


def _moments(model: Model, users: Any, items: Any, fallback: bool) -> tuple[Any, Any]:
    """The prediction, and its standard deviation."""
    draws, xp = model.draws, namespace(users)
    assert draws is not None
    w, x = _drawn_vectors(draws, users, items, fallback)
    outcomes, variances = _outcomes(model, w, x), xp.zeros_like(w[..., 0])
    if fallback:  # A stranger sits at the prior's centre, so its spread is added here.
        variances += (users == model.shape[0]) * _spread(draws.user_prior, x)
        variances += (items == model.shape[1]) * _spread(draws.item_prior, w)
    if model.feedback == "binary":
        variances *= (outcomes * (1 - outcomes)) ** 2
    else:
        trust = look_up(draws.trust, users, STRANGERS_TRUST, axis=1)
        variances += 1 / (draws.noise_precision[:, None] * trust)
    return _mean(model, outcomes), xp.sqrt(outcomes.var(0) + variances.mean(0)) * model.scale.unit


def _drawn_vectors(draws: Draws, users: Any, items: Any, fallback: bool) -> list[Any]:
    """The pairs' w and x in each draw: (draws, pairs, rank + 1)."""
    sides = [(draws.users, users, draws.user_prior), (draws.items, items, draws.item_prior)]
    return [
        look_up(table, indices, prior.stranger[:, None] if fallback else np.nan, axis=1)
        for table, indices, prior in sides
    ]


def _outcomes(model: Model, w: Any, x: Any) -> Any:
    """What each draw predicts: a rating in standard units, or a probability."""
    scores = _dot(w[..., :-1], x[..., :-1]) + w[..., -1] + x[..., -1]
    return _sigmoid(scores) if model.feedback == "binary" else scores


def _mean(model: Model, outcomes: Any) -> Any:
    scale = model.scale
    return (outcomes.mean(0) * scale.unit + scale.mean).clip(scale.low, scale.high)


def _spread(prior: Prior, others: Any) -> Any:
    """The variance of the score between each of `others` and a vector from the prior."""
    table, _ = as_regressors(others)
    return _dot(table @ prior.covariance, table)


def _dot(left: Any, right: Any) -> Any:
    return namespace(left).einsum("...k,...k->...", left, right)


def _sigmoid(scores: Any) -> Any:
    xp = namespace(scores)
    return xp.exp(-xp.logaddexp(0, -scores))


def _batch_size(model: Model) -> int:
    return _VECTORS_AT_ONCE // (1 if model.draws is None else min(len(model.draws.users), 512))


def _require_draws(model: Model) -> None:
    if model.draws is None:
        raise ValueError(
            f'only method="bayes" knows its uncertainty, and this model is {model.method}'
        )
