"""Predictions with their uncertainty, top-n lists and similar items.

An index out of range is an error in a plain call, and gives NaN or an empty list in a traced one.
With `fallback=True` it stands for a user or an item that has no ratings.
"""

from functools import partial
from statistics import NormalDist
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax import checks, ranking
from unsup_jax.collaborative.factors import einsum, look_up
from unsup_jax.collaborative.gibbs import STRANGERS_TRUST
from unsup_jax.collaborative.model import Draws, Model, Prior
from unsup_jax.collaborative.task import as_regressors
from unsup_jax.ranking import TopN

Order = Literal["appeal", "prediction"]
Likeness = Literal["audience", "distance"]

_PAIRS_AT_ONCE = 4096
_POPULARITY_SHARE = 0.1  # added to a user's interest, so that no item is ruled out
_RELIABLE_COUNT = 5.0  # about the ratings at which an item is half believed


def predict(model: Model, users: Any, items: Any, *, fallback: bool = False) -> Any:
    """For each pair, a rating within the training range, a probability, or an implicit score."""
    return _for_pairs(model, users, items, fallback)[0]


def uncertainty(model: Model, users: Any, items: Any, *, fallback: bool = False) -> Any:
    """The standard deviation of the rating that a user would give, or of the probability of a 1."""
    _require_draws(model)
    return _for_pairs(model, users, items, fallback)[1]


def interval(
    model: Model, users: Any, items: Any, level: float = 0.9, *, fallback: bool = False
) -> tuple[Any, Any]:
    """(low, high), which hold the rating, or the probability of a 1, with probability `level`."""
    _require_draws(model)
    if not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, but is {level}")
    mean, deviation = _for_pairs(model, users, items, fallback)
    reach = NormalDist().inv_cdf((1 + level) / 2) * deviation
    low, high = model.scale.low, model.scale.high
    return (mean - reach).clip(low, high), (mean + reach).clip(low, high)


def recommend(
    model: Model,
    users: Any,
    n: int = 10,
    *,
    by: Order = "appeal",
    exclude_seen: bool = True,
    fallback: bool = False,
) -> TopN:
    """The best `n` items for one user or an array of users.

    Sorting `by="prediction"` alone favours obscure items. "appeal" is how likely the user is to
    pick an item, times e for each standard deviation by which they would rate it higher.
    """
    checks.require_choice(by, "by", get_args(Order))
    if exclude_seen and model.seen is None:
        raise ValueError(
            "several processes held this model's ratings, so it does not know what a user has "
            "seen: use model.replace(seen=ratings.seen) with these users' ratings, "
            "or exclude_seen=False"
        )
    users = _indices(users, "users", model.shape[0], fallback)
    appeal = by == "appeal" and model.interest is not None
    queries = ranking.in_batches(
        partial(_queries, appeal=appeal, fallback=fallback),
        (_light(model),),
        (users.ravel(),),
        _PAIRS_AT_ONCE,
    )
    queries = jax.tree.map(lambda part: part.reshape(*users.shape, part.shape[-1]), queries)
    return ranking.top_n(
        queries,
        _catalogue(_light(model), appeal),
        n,
        seen=model.seen if exclude_seen else None,
        users=users,
        score=_appeal if appeal else ranking.dot,
    )


def similar(model: Model, items: Any, n: int = 10, *, by: Likeness = "audience") -> TopN:
    """The `n` items most like one item, or like each of an array, without the item itself.

    "audience" is a cosine over who rates two items and how, lowered for items with few ratings.
    "distance" is the textbook's order: its scores are −|x − x′|².
    """
    checks.require_choice(by, "by", get_args(Likeness))
    count = model.shape[1]
    items = ranking.as_indices(items, "items", count)
    queries, catalogue = _likeness(_light(model), by)
    traced = checks.is_traced(queries, items)
    queries = look_up(queries, items) if traced else np.asarray(queries)[items]
    itself = ranking.Seen(np.arange(count + 1, dtype=np.int32), np.arange(count, dtype=np.int32))
    return ranking.top_n(queries, catalogue, n, seen=itself, users=items)


def _for_pairs(model: Model, users: Any, items: Any, fallback: bool) -> tuple[Any, Any]:
    users = _indices(users, "users", model.shape[0], fallback)
    items = _indices(items, "items", model.shape[1], fallback)
    xp: Any = jnp if checks.is_traced(users, items) else np
    try:
        users, items = xp.broadcast_arrays(users, items)
    except ValueError:
        raise ValueError(f"users has shape {users.shape}, but items has {items.shape}") from None
    results = ranking.in_batches(
        partial(_moments, fallback=fallback),
        (model,),
        (users.ravel(), items.ravel()),
        _PAIRS_AT_ONCE,
    )
    return jax.tree.map(lambda result: result.reshape(users.shape), results)


@partial(jax.jit, static_argnames="fallback")
def _moments(model: Model, users: jax.Array, items: jax.Array, fallback: bool) -> tuple[Any, Any]:
    """The prediction, and its standard deviation if the model has draws."""
    scale, binary = model.scale, model.feedback == "binary"
    if model.draws is None:
        factors = model.factors
        w, x = _user_vectors(model, users, fallback), _rows(factors.items, items, 0, fallback)
        scores = einsum("pk,pk->p", w, x) + factors.mean
        scores += _rows(factors.user_bias, users, 0, fallback)
        scores += _rows(factors.item_bias, items, 0, fallback)
        if model.feedback == "explicit":
            return scores.clip(scale.low, scale.high), None
        return jax.nn.sigmoid(scores) if binary else scores, None

    def one_draw(draw: Draws) -> tuple[jax.Array, jax.Array]:
        w = _rows(draw.users, users, draw.user_prior.stranger, fallback)
        x = _rows(draw.items, items, draw.item_prior.stranger, fallback)
        (w_table, _), (x_table, offsets) = as_regressors(w), as_regressors(x)
        scores = einsum("pk,pk->p", w, x_table) + offsets
        variance: Any = 0.0
        if fallback:  # A stranger sits at the prior's centre, so its spread is added here.
            variance = _strangeness(users, len(draw.users), draw.user_prior, x_table)
            variance += _strangeness(items, len(draw.items), draw.item_prior, w_table)
        if binary:
            probability = jax.nn.sigmoid(scores)
            return probability, variance * (probability * (1 - probability)) ** 2
        trust = _rows(draw.trust, users, STRANGERS_TRUST, fallback)
        return scores, variance + 1 / (draw.noise_precision * trust)

    means, variances = jax.lax.map(one_draw, model.draws)
    mean = (means.mean(0) * scale.unit + scale.mean).clip(scale.low, scale.high)
    return mean, jnp.sqrt(means.var(0) + variances.mean(0)) * scale.unit


def _strangeness(indices: jax.Array, count: int, prior: Prior, others: jax.Array) -> jax.Array:
    """The variance that the prior gives each score whose index is unknown."""
    variance = einsum("pk,kj,pj->p", others, prior.covariance, others)
    return jnp.where((indices < 0) | (indices >= count), variance, 0)


def _rows(table: jax.Array, indices: jax.Array, stranger: Any, fallback: bool) -> jax.Array:
    rows = look_up(table, indices)
    if jnp.ndim(table) == 0:
        return jnp.full(indices.shape, rows)
    return jnp.where(jnp.isnan(rows), stranger, rows) if fallback else rows


def _user_vectors(model: Model, users: jax.Array, fallback: bool) -> jax.Array:
    vectors = _rows(model.factors.users, users, 0, fallback)
    if model.average_user is None:
        return vectors
    return jnp.where((vectors == 0).all(1, keepdims=True), model.average_user, vectors)


@partial(jax.jit, static_argnames=["appeal", "fallback"])
def _queries(model: Model, users: jax.Array, appeal: bool, fallback: bool) -> Any:
    factors = model.factors
    vectors = _user_vectors(model, users, fallback)
    bias = _rows(factors.user_bias, users, 0, fallback) + factors.mean
    if not appeal:
        return jnp.column_stack([vectors, jnp.ones(len(users)), bias])
    assert model.interest is not None
    interest = _rows(model.interest.users, users, 0, fallback) * model.interest.signal
    return jnp.column_stack([vectors, jnp.ones(len(users))]) / model.scale.unit, interest


@partial(jax.jit, static_argnames="appeal")
def _catalogue(model: Model, appeal: bool) -> Any:
    items, counts = model.factors.items, model.item_counts
    taste = jnp.column_stack([items, jnp.broadcast_to(model.factors.item_bias, counts.shape)])
    if not appeal:
        return jnp.column_stack([taste, jnp.ones_like(counts)])
    assert model.interest is not None
    popularity = (counts + 1) / jnp.linalg.norm(counts + 1)
    return taste * _reliability(counts), model.interest.items, _POPULARITY_SHARE * popularity


def _appeal(queries: tuple[jax.Array, ...], catalogue: tuple[jax.Array, ...]) -> jax.Array:
    liking, interest = map(ranking.dot, queries, catalogue)
    return (jnp.maximum(interest, 0) + catalogue[2]) * jnp.exp(liking)


@partial(jax.jit, static_argnames="by")
def _likeness(model: Model, by: Likeness) -> tuple[jax.Array, jax.Array]:
    """Query and item vectors whose dot product is the likeness."""
    x = model.factors.items
    if by == "distance":
        squares, ones = jnp.sum(x**2, 1), jnp.ones(len(x))
        return jnp.column_stack([2 * x, ones, squares]), jnp.column_stack([x, -squares, -ones])
    parts = [x]
    if model.interest is not None:
        parts.append(model.interest.items * jnp.sqrt(model.interest.signal))
    units = _unit(jnp.hstack([_unit(part) for part in parts]))
    return units, units * _reliability(model.item_counts)


def _reliability(counts: jax.Array) -> jax.Array:
    """How far to believe each item's vector, from 0 to 1."""
    return (counts[:, None] + 1) / (counts[:, None] + 1 + _RELIABLE_COUNT)


def _unit(vectors: jax.Array) -> jax.Array:
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)


def _light(model: Model) -> Model:
    """The model without its draws, which lists do not need."""
    return model.replace(draws=None)


def _indices(indices: Any, name: str, count: int, fallback: bool) -> Any:
    if fallback and not isinstance(indices, jax.core.Tracer):
        indices = checks.as_numbers(indices, name)
        indices = np.where((indices < 0) | (indices >= count), np.int64(count), indices)
    return ranking.as_indices(indices, name, count + fallback)


def _require_draws(model: Model) -> None:
    if model.draws is None:
        raise ValueError(
            f'only method="bayes" knows its uncertainty, and this model is {model.method}'
        )
