"""The model ŷ(u, m) = w_u · x_m + biases, and its cost on sparse ratings."""

from functools import partial
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.collaborative.feedback import (
    CONFIDENCE,
    Feedback,
    loss,
    observe,
    typical_count,
    user_weights,
)
from unsup_jax.core import checks
from unsup_jax.core.record import Record
from unsup_jax.parallel.arrays import as_arrays, look_up, namespace
from unsup_jax.ratings.matrix import Ratings, as_ratings

einsum = partial(jnp.einsum, precision="highest")

_PAIRS_AT_ONCE = 2**16


class Factors(Record, saved_as="collaborative.Factors"):
    """A vector for each user and each item. `Factors(users, items)` has no biases."""

    users: Any  # (users, rank)
    items: Any  # (items, rank)
    user_bias: Any = 0.0  # (users,), or one number for all
    item_bias: Any = 0.0  # (items,), or one number for all
    mean: Any = 0.0  # added to every score


def score(factors: Factors, users: Any, items: Any) -> Any:
    """ŷ for pairs of indices: a rating, a logit or an implicit score. NaN if out of range."""
    users, items = checks.as_numbers(users, "users"), checks.as_numbers(items, "items")
    factors, users, items = as_arrays((_as_factors(factors), users, items))
    vectors = (look_up(factors.users, users) * look_up(factors.items, items)).sum(-1)
    biases = bias_of(factors.user_bias, users) + bias_of(factors.item_bias, items)
    return vectors + biases + factors.mean


def cost(
    factors: Factors,
    ratings: Ratings,
    regularization: Any,
    *,
    feedback: Feedback = "explicit",
    bias_regularization: Any = 0.0,
    confidence: Any = CONFIDENCE,
) -> jax.Array:
    """½ Σ (ŷ − y)² over the observed ratings + (λ/2)(Σ|w_u|² + Σ|x_m|²).

    `factors` is `Factors(users, items)`, built from arrays of shape (users, rank) and
    (items, rank), or a fitted model's `.factors`. Binary feedback has the cross-entropy of
    sigmoid(ŷ) in place of the squared error. Implicit feedback sums over every pair, without
    forming them, and has no biases.
    """
    checks.require_choice(feedback, "feedback", get_args(Feedback))
    ratings = as_ratings(ratings)
    factors = _as_factors(factors)
    _require_shapes(factors, *ratings.shape)
    return _cost(factors, ratings, regularization, bias_regularization, confidence, feedback)


def bias_of(biases: Any, indices: Any, missing: float = np.nan) -> Any:
    """The bias at each index, where one number may serve all."""
    if biases.ndim == 0:
        return namespace(biases, indices).broadcast_to(biases, indices.shape)
    return look_up(biases, indices, missing)


@partial(jax.jit, static_argnames="feedback")
def _cost(
    factors: Factors,
    ratings: Ratings,
    regularization: Any,
    bias_regularization: Any,
    confidence: Any,
    feedback: Feedback,
) -> jax.Array:
    observed = observe(feedback, ratings.values, typical_count(ratings), confidence)
    losses = loss(feedback, observed, _scores(factors, ratings))
    users, items = factors.users, factors.items
    unobserved: Any = 0.0
    if feedback == "implicit":
        weights = user_weights(jnp.diff(ratings.seen.starts))
        losses *= weights[ratings.users]
        users *= jnp.sqrt(weights)[:, None]
        unobserved = jnp.sum(einsum("uk,uj->kj", users, users) * einsum("mk,mj->kj", items, items))
    penalty = regularization * (jnp.sum(users**2) + jnp.sum(items**2))
    penalty += bias_regularization * (jnp.sum(factors.user_bias**2) + jnp.sum(factors.item_bias**2))
    return losses.sum() + (unobserved + penalty) / 2


def _scores(factors: Factors, ratings: Ratings) -> jax.Array:
    """ŷ for every rating. Neither this nor its gradient holds ratings × rank numbers at once."""
    chunks = -(-len(ratings) // _PAIRS_AT_ONCE)
    padding = (0, -len(ratings) % chunks)
    pairs = [jnp.pad(side, padding).reshape(chunks, -1) for side in (ratings.users, ratings.items)]
    scores = jax.lax.map(jax.checkpoint(lambda pair: score(factors, *pair)), pairs)
    return scores.ravel()[: len(ratings)]


def _as_factors(factors: Any) -> Factors:
    if not isinstance(factors, Factors):
        raise ValueError(
            f"factors must be uj.collaborative.Factors(users, items), not {type(factors).__name__}"
        )
    return Factors(*(checks.as_numbers(leaf, name) for name, leaf in vars(factors).items()))


def _require_shapes(factors: Factors, users: int, items: int) -> None:
    rank = factors.users.shape[-1:]
    expected = {
        "users": [(users, *rank)],
        "items": [(items, *rank)],
        "user_bias": [(users,), ()],
        "item_bias": [(items,), ()],
    }
    for name, shapes in expected.items():
        if (shape := np.shape(getattr(factors, name))) not in shapes:
            raise ValueError(
                f"factors.{name} has shape {shape}, but ratings by {users} users of {items} items "
                f"need {shapes[0]}"
            )
