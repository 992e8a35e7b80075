"""The model ŷ(u, m) = w_u · x_m + biases, and its cost on sparse ratings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from unsup_jax.collaborative.algebra import einsum, look_up
from unsup_jax.collaborative.feedback import Feedback, losses, observe, user_weights
from unsup_jax.core.record import Record
from unsup_jax.parallel import map_chunks
from unsup_jax.ratings.matrix import Ratings

Loss = Callable[[Array, Array], Array]
"""From one pair's ŷ and value to its cost."""

_PAIRS_AT_ONCE = 2**16


class Factors(Record, saved_as="collaborative.Factors"):
    """A vector for each user and each item. `Factors(users, items)` has no biases."""

    users: Array  # (users, rank)
    items: Array  # (items, rank)
    user_bias: Any = 0.0  # (users,), or one number for all
    item_bias: Any = 0.0  # (items,), or one number for all
    mean: Any = 0.0  # added to every score


def bias_of(biases: Array, indices: Array, missing: ArrayLike = jnp.nan) -> Array:
    """The bias at each index, where one number may serve all."""
    if jnp.ndim(biases) == 0:
        return jnp.broadcast_to(biases, indices.shape)
    return look_up(biases, indices, missing)


def pair_scores(factors: Factors, users: Array, items: Array) -> Array:
    """ŷ."""
    chex.assert_rank([factors.users, factors.items], 2)
    vectors = (look_up(factors.users, users) * look_up(factors.items, items)).sum(-1)
    biases = bias_of(factors.user_bias, users) + bias_of(factors.item_bias, items)
    return vectors + biases + factors.mean


def total_cost(
    factors: Factors,
    ratings: Ratings,
    regularization: Array,
    bias_regularization: Array,
    confidence: Array,
    loss: Loss | None,
    feedback: Feedback,
) -> Array:
    """The loss on the ratings, or for implicit feedback on every pair, plus the penalties."""
    # Neither the scores nor their gradient hold ratings × rank numbers at once.
    in_chunks = jax.checkpoint(partial(pair_scores, factors))
    scores = map_chunks(in_chunks, _PAIRS_AT_ONCE, ratings.users, ratings.items)
    values, users, items = ratings.values, factors.users, factors.items
    observed = observe(feedback, values, jnp.log1p(values).mean(where=values > 0), confidence)
    total = losses(feedback, observed, scores) if loss is None else jax.vmap(loss)(scores, values)
    penalty = bias_regularization * (jnp.sum(factors.user_bias**2) + jnp.sum(factors.item_bias**2))
    if feedback == "implicit":
        weights = user_weights(jnp.diff(ratings.seen.starts))
        total *= weights[ratings.users]
        users *= jnp.sqrt(weights)[:, None]
        penalty += jnp.sum(einsum("uk,uj->kj", users, users) * einsum("mk,mj->kj", items, items))
    return total.sum() + (penalty + regularization * (jnp.sum(users**2) + jnp.sum(items**2))) / 2
