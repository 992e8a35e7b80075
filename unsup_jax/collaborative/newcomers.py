"""A new user, fitted to a few ratings while the items stay as they are.

It is the regression of `rows`, for one row, which is small enough to solve directly. Each function
returns the parts of a model that change.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from unsup_jax.collaborative import als, bpr
from unsup_jax.collaborative.algebra import beside, cholesky, inverse, look_up, solve
from unsup_jax.collaborative.factors import bias_of
from unsup_jax.collaborative.feedback import Observations, observe, quadratic_bound
from unsup_jax.collaborative.gibbs import STRANGERS_SCALE
from unsup_jax.collaborative.model import Draws, Model
from unsup_jax.collaborative.priors import outlying_offset, pattern_features
from unsup_jax.collaborative.rows import as_regressors
from unsup_jax.collaborative.stages import stage
from unsup_jax.core.record import Record
from unsup_jax.ratings.seen import Seen

_BINARY_ROUNDS = 20

Changes = dict[str, dict[str, Any]]
"""For each part of a model, its new fields."""


class History(Record):
    """The newcomer's ratings, padded."""

    items: Array
    values: Array
    counted: Array  # 0 for padding, else 1


@stage
def by_picks(model: Model, history: History) -> Changes:
    """For implicit feedback."""
    items, projection = model.factors.items, model.projection
    x, is_picked = look_up(items, history.items), jnp.sign(history.values)

    def by_als(rank: int) -> Array:
        precision = als.precision(items[:, :rank], model.regularization, "implicit")
        return _solve(model, _observe(model, history), x[:, :rank], precision)

    if model.method == "bpr":
        items = beside(items, model.factors.item_bias)
        w = bpr.fit_user(items, look_up(items, history.items), is_picked, model.regularization)
    elif projection is not None:
        rank, damping = projection.als_rank, jnp.maximum(is_picked.sum(), 1) ** -projection.damping
        w = damping * is_picked * look_up(projection.item_scale, history.items) @ x[:, rank:]
        w = jnp.concat([projection.als_weight * by_als(rank), w]) if rank else w
    else:
        w = by_als(model.rank)
    changes: Changes = {"factors": {"users": w[None]}}
    if model.graph is not None:
        ends = jnp.array([0, is_picked.sum()], jnp.int32)
        changes["graph"] = {"picks": Seen(ends, history.items[jnp.argsort(-is_picked)])}
    if model.peers is not None:
        changes["peers"] = model.peers.find(history.items, is_picked)
    return changes


@stage
def by_regression(model: Model, history: History) -> Changes:
    scale, factors, feedback = model.scale, model.factors, model.feedback
    x, observed = look_up(factors.items, history.items), _observe(model, history)
    root = jnp.sqrt(scale.unit)
    table, offsets = beside(x / root, 1), bias_of(factors.item_bias, history.items) / scale.unit
    precision = als.precision(table, model.regularization / scale.unit, feedback)
    w = _solve(model, observed, table, precision, offsets)[None]
    return {
        "factors": {"users": w[:, :-1] * root, "user_bias": w[:, -1] * scale.unit},
        "interest": {"users": _interest(model, history)},
    }


@stage
def by_sampling(model: Model, history: History, noise: Array) -> Changes:
    """The user in each of the model's draws. `noise` is normal, (draws, rank + 4 + ratings)."""
    assert model.draws is not None
    unit, x, interest = model.scale.unit, model.factors.items, _interest(model, history)
    w = _sample(model, model.draws, history, interest, noise)
    tastes = _times(model.draws.items, beside(w[:, :-1], 0)).mean(0) * unit
    # The items' factors have orthogonal columns, so this vector comes closest to those tastes.
    vector = tastes @ x / jnp.maximum(jnp.sum(x**2, 0), 1e-12)
    return {
        "factors": {"users": vector[None], "user_bias": w[:, -1:].mean(0) * unit},
        "interest": {"users": interest},
        "draws": {"users": w[:, None], "trust": jnp.full_like(w[:, :1], STRANGERS_SCALE)},
    }


def _observe(model: Model, history: History) -> Observations:
    standard = (history.values - model.scale.mean) / model.scale.unit
    observed = observe(model.feedback, standard, model.scale.typical_count, model.confidence)
    return jax.tree.map(lambda leaf: leaf * history.counted, observed)


def _interest(model: Model, history: History) -> Array:
    assert model.interest is not None
    total = history.counted[None] @ look_up(model.interest.items, history.items)
    return total / jnp.sqrt(jnp.maximum(history.counted.sum(), 1))


def _sample(model: Model, draws: Draws, history: History, interest: Array, noise: Array) -> Array:
    prior, count = draws.user_prior, history.counted.sum(keepdims=True)
    outlier_noise, prior_noise, noise = jnp.split(noise, [3, model.rank + 4], axis=1)
    features = pattern_features(count, interest)[0]
    centres = jnp.where(count, features @ prior.coefficients[:, : len(features)], prior.stranger)
    table, offsets = as_regressors(look_up(draws.items, history.items, axis=1))
    observed = _observe(model, history)
    observed = observed.replace(weights=observed.weights * draws.noise_precision[:, None])

    scores = _times(table, centres) + offsets
    a, b = quadratic_bound(model.feedback, observed, scores)
    typical = _times(table.mT, a) / jnp.maximum(a.sum(1, keepdims=True), 1e-9)
    variance = (typical * _times(prior.covariance, typical)).sum(1)  # of the mean residual
    outlying = outlying_offset((b - a * scores).sum(1), a.sum(1), variance, outlier_noise.T)
    centres = beside(centres[:, :-1], centres[:, -1] + outlying)
    centres += _times(cholesky(prior.covariance), prior_noise)
    return _solve(model, observed, table, inverse(prior.covariance), offsets, centres, noise)


def _solve(
    model: Model,
    observed: Observations,
    table: Array,
    precision: Array,
    offsets: ArrayLike = 0,
    centres: Array | None = None,
    noise: ArrayLike = 0,
) -> Array:
    """The regression's solution, or one for each draw along a first axis."""
    centres = jnp.zeros_like(precision[0]) if centres is None else centres

    def improve(_: Array, w: Array) -> Array:
        a, b = quadratic_bound(model.feedback, observed, _times(table, w) + offsets)
        system = precision + (table.mT * a[..., None, :]) @ table
        pull = _times(precision, centres) + _times(table.mT, b + jnp.sqrt(a) * noise - a * offsets)
        return solve(system, pull[..., None])[..., 0]

    return jax.lax.fori_loop(
        0, _BINARY_ROUNDS if model.feedback == "binary" else 1, improve, centres
    )


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]
