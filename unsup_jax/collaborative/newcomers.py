"""A new user, fitted to a few ratings while the items stay as they are.

It is the regression of `rows`, for one row, which is small enough to solve directly.
"""

from typing import Any

import jax
import numpy as np

from unsup_jax.collaborative import als
from unsup_jax.collaborative.factors import bias_of
from unsup_jax.collaborative.feedback import Observations, observe, parabola, require_allowed
from unsup_jax.collaborative.gibbs import STRANGERS_TRUST
from unsup_jax.collaborative.model import Draws, Model
from unsup_jax.collaborative.priors import outlying_offset, pattern_features
from unsup_jax.collaborative.task import as_regressors
from unsup_jax.core import checks
from unsup_jax.parallel.arrays import as_arrays, linalg, look_up, loop, namespace
from unsup_jax.ratings.queries import newcomers_ratings

_BINARY_ROUNDS = 20


def fold_in(model: Model, items: Any, values: Any = None) -> Model:
    """A model whose only user, index 0, gave `items` these `values`.

    Without values the user liked the items: each gets the highest rating, or a count of 1. The
    result serves like any other model: `recommend(fold_in(model, items, values), 0)`.
    """
    liked = model.scale.high if model.feedback == "explicit" else 1
    seen, values = newcomers_ratings(items, values, model.shape[1], liked)
    if not checks.is_traced(values):
        require_allowed(values, model.feedback)
    with jax.default_matmul_precision("highest"):
        return _fold_in(*as_arrays((model.replace(seen=seen), seen.items, values)))


def _fold_in(model: Model, items: Any, values: Any) -> Model:
    scale, factors, feedback, xp = model.scale, model.factors, model.feedback, namespace(values)
    standard = (values - scale.mean) / scale.unit
    observed = observe(feedback, standard, scale.typical_count, model.confidence)
    x = look_up(factors.items, items)
    if model.interest is None:
        precision = als.precision(factors.items.T @ factors.items, model.regularization, feedback)
        w = _solve(model, observed, x, precision)
        return model.replace(factors=factors.replace(users=w[None]))

    interest = look_up(model.interest.items, items).sum(0)[None] / max(len(items), 1) ** 0.5
    model = model.replace(interest=model.interest.replace(users=interest))
    if model.draws is None:
        root = xp.sqrt(scale.unit)
        table = xp.column_stack([x / root, xp.ones_like(values)])
        precision = als.precision(table.T @ table, model.regularization / scale.unit, feedback)
        w = _solve(
            model, observed, table, precision, bias_of(factors.item_bias, items) / scale.unit
        )
        vector, bias = w[:-1] * root, w[-1] * scale.unit
    else:
        w = _sample(model, model.draws, items, observed, interest)
        trust = xp.full_like(w[:, :1], STRANGERS_TRUST)
        tastes = (model.draws.items[..., :-1] @ w[:, :-1, None]).mean((0, 2)) * scale.unit
        # The items' factors have orthogonal columns, so this vector comes closest to those tastes.
        vector = tastes @ factors.items / xp.maximum(xp.sum(factors.items**2, 0), 1e-12)
        bias = w[:, -1].mean() * scale.unit
        model = model.replace(draws=model.draws.replace(users=w[:, None], trust=trust))
    return model.replace(factors=factors.replace(users=vector[None], user_bias=bias[None]))


def _sample(model: Model, draws: Draws, items: Any, observed: Observations, interest: Any) -> Any:
    """The new user's vector in each of the model's draws."""
    xp, prior = namespace(interest), draws.user_prior
    centres = prior.stranger
    if len(items):
        features = pattern_features(xp.full(1, len(items), interest.dtype), interest)[0]
        centres = features @ prior.coefficients[:, : len(features)]
    table, offsets = as_regressors(look_up(draws.items, items, axis=1))
    random = np.random.default_rng(0)
    prior_noise, noise = (random.standard_normal(a.shape, np.float32) for a in (centres, offsets))
    observed = observed.replace(weights=observed.weights * draws.noise_precision[:, None])
    scores = _times(table, centres) + offsets
    a, b = parabola(model.feedback, observed, scores)
    typical = _times(table.mT, a) / xp.maximum(a.sum(1, keepdims=True), 1e-9)
    variance = (typical * _times(prior.covariance, typical)).sum(1)
    normal = random.standard_normal((3, len(centres)), np.float32)
    offset = outlying_offset((b - a * scores).sum(1), a.sum(1), variance, normal)
    centres = xp.column_stack([centres[:, :-1], centres[:, -1] + offset])
    centres = centres + _times(linalg("cholesky", prior.covariance), prior_noise)
    return _solve(model, observed, table, linalg("inv", prior.covariance), offsets, centres, noise)


def _solve(
    model: Model,
    observed: Observations,
    table: Any,
    precision: Any,
    offsets: Any = 0,
    centres: Any = None,
    noise: Any = 0,
) -> Any:
    """The regression's solution, or one for each draw along a first axis."""
    xp = namespace(table)
    centres = xp.zeros_like(precision[0]) if centres is None else centres

    def improve(_: Any, w: Any) -> Any:
        a, b = parabola(model.feedback, observed, _times(table, w) + offsets)
        system = precision + (table.mT * a[..., None, :]) @ table
        pull = _times(precision, centres) + _times(table.mT, b + xp.sqrt(a) * noise - a * offsets)
        return linalg("solve", system, pull[..., None])[..., 0]

    return loop(_BINARY_ROUNDS if model.feedback == "binary" else 1, improve, centres)


def _times(matrices: Any, vectors: Any) -> Any:
    return (matrices @ vectors[..., None])[..., 0]
