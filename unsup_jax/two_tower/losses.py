"""What training minimises, for a batch of pairs of vectors."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from unsup_jax.two_tower.scaling import RatingScale


def rating_loss(users: Array, items: Array, targets: Array) -> Array:
    """The mean squared error of cosines.

    Args:
        users, items: (batch, rank) unit vectors.
        targets: (batch,) ratings, mapped to [−1, 1].

    Returns:
        A scalar.
    """
    chex.assert_equal_shape([users, items])
    chex.assert_shape(targets, users.shape[:-1])
    return optax.squared_error(jnp.sum(users * items, axis=-1), targets).mean()


def contrastive_loss(
    users: Array,
    items: Array,
    item_ids: Array,
    item_shares: Array,
    temperature: float = 0.1,
    *,
    seen: Array | None = None,
) -> Array:
    """Cross-entropy of each user's item, with the batch's other items standing in for all items.

    An item turns up in batches in proportion to its share of all ratings, so as a negative it is
    weighted by the inverse of its expected count (the logQ correction); otherwise popular items
    would be pushed down. Copies of a row's own item are no negatives.

    Args:
        users, items: (batch, rank) unit vectors.
        item_ids: (batch,) indices.
        item_shares: (batch,) each item's share of all ratings.
        temperature: divides the cosines.
        seen: (batch, batch), true where a row's user has a column's item, which is no negative.

    Returns:
        A scalar.
    """
    chex.assert_equal_shape([users, items])
    chex.assert_shape([item_ids, item_shares], (len(users),))
    logits = users @ items.T / temperature
    positive = jnp.sum(users * items, axis=-1) / temperature
    expected_counts = item_shares * len(items)
    is_negative = item_ids[:, None] != item_ids[None, :]
    if seen is not None:
        is_negative &= ~seen
    candidates = jnp.where(is_negative, logits - jnp.log(expected_counts)[None, :], -jnp.inf)
    return jnp.mean(jax.nn.logsumexp(jnp.column_stack([positive, candidates]), axis=1) - positive)


def own_loss(
    cost: Callable[[Array, Array], Array],
    users: Array,
    items: Array,
    values: Array,
    scale: RatingScale,
) -> Array:
    """The mean of `cost(prediction, value)`, which sees one pair in the ratings' own units."""
    costs = jax.vmap(cost)(scale.from_cosine(jnp.sum(users * items, axis=-1)), values)
    if costs.shape != values.shape:
        raise ValueError(f"loss must give one number for one pair, not shape {costs.shape[1:]}")
    return costs.mean()
