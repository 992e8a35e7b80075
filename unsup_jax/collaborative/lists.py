"""The scores that order a list, for a batch of users or items against every item."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import beside, look_up
from unsup_jax.collaborative.factors import Factors, bias_of
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.predictions import user_vectors

_RELIABLE_COUNT = 5.0  # about the ratings at which an item is half believed


def by_prediction(users: Array, catalogue: tuple[Model, Array]) -> Array:
    """ŷ. The model comes with what stands in for a user who is out of range: 0 or NaN."""
    model, missing = catalogue
    offsets = bias_of(model.factors.user_bias, users, missing) + model.factors.mean
    scores = _tastes(model, users, missing) + offsets[:, None]
    for graph in model.graphs:
        scores = graph.add_to(scores, users)
    return scores


def by_appeal(users: Array, catalogue: tuple[Model, Array]) -> Array:
    """How likely a user is to pick an item, raised where they would rate it highly."""
    model, missing = catalogue
    interest, counts = model.interest, model.item_counts
    assert interest is not None
    # Interest adds up over a user's ratings, so popularity counts most where they are few.
    evidence = jnp.sqrt(_ratings_of(model, users).astype(counts.dtype))[..., None]
    picks = look_up(interest.users, users, missing) * interest.signal * evidence @ interest.items.T
    popularity = (counts + 1) * (interest.popularity / jnp.linalg.norm(counts + 1))
    liking = _reliability(counts) * (interest.liking / model.scale.unit)
    return (jnp.maximum(picks, 0) + popularity) * jnp.exp(_tastes(model, users, missing) * liking)


def by_function(users: Array, catalogue: tuple[Callable[..., Array], Array, Array]) -> Array:
    """The user's own function of one pair, which comes with the number of users and every item."""
    function, count, items = catalogue
    scores = jax.vmap(jax.vmap(function, (None, 0)), (0, None))(users, items)
    if scores.ndim != 2:
        raise ValueError(f"a scoring function must give one number, not shape {scores.shape[2:]}")
    return jnp.where(users[:, None] < count, scores.astype(float), jnp.nan)


def pair_score(factors: Factors, user: Array, item: Array) -> Array:
    """`score` of one pair, in a form that `vmap` turns into one product."""
    product = look_up(factors.users, user) @ look_up(factors.items, item)
    return (
        product + bias_of(factors.user_bias, user) + bias_of(factors.item_bias, item) + factors.mean
    )


def audience_vectors(model: Model) -> tuple[Array, Array]:
    """Queries and vectors whose product is a cosine, lowered for items with few ratings."""
    parts = [model.factors.items]
    if model.projection is not None:
        parts = jnp.split(model.factors.items, [model.projection.als_rank], axis=1)
    if model.interest is not None:
        parts.append(model.interest.items * jnp.sqrt(model.interest.signal))
    units = _unit(jnp.hstack([_unit(part) for part in parts]))
    return units, units * _reliability(model.item_counts)[:, None]


def distance_vectors(model: Model) -> tuple[Array, Array]:
    """Queries and vectors whose product is −|x − x′|²."""
    x = model.factors.items
    squares = jnp.sum(x**2, 1)
    return beside(2 * x, 1, squares), beside(x, -squares, -1)


def _tastes(model: Model, users: Array, missing: Array) -> Array:
    return user_vectors(model, users, missing) @ model.factors.items.T + model.factors.item_bias


def _ratings_of(model: Model, users: Array) -> Array:
    """How many ratings each user gave, or the mean number if the model keeps no record."""
    if model.seen is None:
        return model.item_counts.sum() / model.shape[0]
    starts, ends = model.seen.span(users)
    return ends - starts


def _reliability(counts: Array) -> Array:
    """How far to believe each item's vector, from 0 to 1."""
    return (counts + 1) / (counts + 1 + _RELIABLE_COUNT)


def _unit(vectors: Array) -> Array:
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)
