"""Features made from ratings: how much someone rated, how high, and what they favoured.

Written for a user and the items that they rated; an item and its users work the same way.
A history is a sum with one term for each rating, so training can take out the rating that it is
about to predict. No other term of the history depends on that rating.
"""

import chex
import jax.numpy as jnp
from jax import Array

from unsup_jax.parallel import fold_chunks

PRIOR_RATINGS = 4.0  # every mean is shrunk toward 0 as if by this many more ratings


def describe(features: Array, index: Array, deviations: Array) -> Array:
    """What a history records about each item: its bias, its popularity and its features.

    `index` holds the item of each rating. Ratings whose index is out of range are left out.
    """
    chex.assert_equal_shape([index, deviations])
    zeros = jnp.zeros(len(features), deviations.dtype)
    counts = zeros.at[index].add(1, mode="drop")
    bias = zeros.at[index].add(deviations, mode="drop") / (counts + PRIOR_RATINGS)
    popularity = jnp.log1p(counts)
    popularity -= jnp.average(popularity, weights=counts)
    return jnp.column_stack([bias, popularity, features])


def with_unrated(descriptions: Array, features: Array) -> Array:
    """`descriptions`, followed by those of new items: no bias, and the least popularity."""
    bias = jnp.zeros(len(features), features.dtype)
    added = jnp.column_stack([bias, bias + descriptions[:, 1].min(), features])
    return jnp.vstack([descriptions, added])


def terms(deviations: Array, rated: Array) -> Array:
    """Each rating's term in a history, given its item's description: (ratings, 3, columns + 1)."""
    chex.assert_equal_shape_prefix([deviations, rated], 1)
    x = jnp.column_stack([jnp.ones_like(deviations), rated])
    residuals = deviations - rated[:, 0]
    return jnp.stack([x, x * residuals[:, None], x * x], axis=1)


def add_up(
    count: int, users: Array, items: Array, deviations: Array, descriptions: Array, chunk: int
) -> Array:
    """The summed `terms` of each of `count` users, from about `chunk` numbers at a time.

    Ratings of a user out of range are left out.
    """

    def add(sums: Array, _: Array, fresh: Array, users: Array, items: Array, y: Array) -> Array:
        owners = jnp.where(fresh, users, count)
        return sums.at[owners].add(terms(y, descriptions[items]), mode="drop")

    width = descriptions.shape[1] + 1
    zeros = jnp.zeros((count, 3, width), deviations.dtype)
    return fold_chunks(add, zeros, max(chunk // width, 1), users, items, deviations)


def summarize(sums: Array) -> Array:
    """A tower's input from summed `terms`: count, bias, and each column's mean and slope.

    An empty history gives zeros. The constants bring the four parts to a like size.
    """
    chex.assert_shape(sums, (None, 3, None))
    total, product, square = jnp.unstack(sums, axis=1)
    count = total[:, :1]
    bias = product[:, :1] / (count + PRIOR_RATINGS)
    means = total[:, 1:] / (count + PRIOR_RATINGS)
    slopes = (product - bias * total)[:, 1:] / (square[:, 1:] + 4 * PRIOR_RATINGS)
    return jnp.hstack([jnp.log1p(count) / 4, 2 * bias, means, 2 * slopes])
