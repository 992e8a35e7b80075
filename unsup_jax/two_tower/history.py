"""Features made from ratings: how much someone rated, how high, and what they favoured.

Written for a user and the items that they rated; an item and its users work the same way.
A history is a sum with one term for each rating, so training can take out the rating that it is
about to predict. No other term of the history depends on that rating.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.parallel.arrays import namespace

PRIOR_RATINGS = 4.0  # every mean is shrunk toward 0 as if by this many more ratings
_NUMBERS_AT_ONCE = 2**16


def describe(features: jax.Array, index: jax.Array, deviations: jax.Array) -> jax.Array:
    """What a history records about each item: its bias, its popularity and its features.

    `index` holds the item of each rating. Ratings whose index is out of range are left out.
    """
    zeros = jnp.zeros(len(features), deviations.dtype)
    counts = zeros.at[index].add(1, mode="drop")
    bias = zeros.at[index].add(deviations, mode="drop") / (counts + PRIOR_RATINGS)
    popularity = jnp.log1p(counts)
    popularity -= jnp.average(popularity, weights=counts)
    return jnp.column_stack([bias, popularity, features])


def with_unrated(descriptions: Any, features: Any) -> Any:
    """`descriptions`, followed by those of new items: no bias, and the least popularity."""
    xp = namespace(descriptions, features)
    bias = xp.zeros(len(features), features.dtype)
    added = xp.column_stack([bias, bias + descriptions[:, 1].min(), features])
    return xp.vstack([descriptions, added])


def empty(count: int, item_features: int, dtype: Any) -> np.ndarray:
    """The summed `terms` of `count` users without ratings."""
    return np.zeros((count, 3, item_features + 3), dtype)


def terms(deviations: Any, rated: Any) -> Any:
    """Each rating's term in a history, given its item's description: (ratings, 3, columns + 1)."""
    xp = namespace(deviations, rated)
    x = xp.column_stack([xp.ones_like(deviations), rated])
    surprise = deviations - rated[:, 0]
    return xp.stack([x, x * surprise[:, None], x * x], axis=1)


def add_up(
    count: int, users: jax.Array, items: jax.Array, deviations: jax.Array, descriptions: jax.Array
) -> jax.Array:
    """The summed `terms` of each of `count` users. Ratings of a user out of range are left out."""
    width = descriptions.shape[1] + 1
    size = min(len(users), max(1, _NUMBERS_AT_ONCE // width))
    chunks = [
        jnp.pad(column, (0, -len(column) % size), constant_values=fill).reshape(-1, size)
        for column, fill in [(users, count), (items, 0), (deviations, 0)]
    ]

    def add(sums: jax.Array, chunk: list[jax.Array]) -> tuple[jax.Array, None]:
        users, items, deviations = chunk
        return sums.at[users].add(terms(deviations, descriptions[items]), mode="drop"), None

    return jax.lax.scan(add, jnp.zeros((count, 3, width), deviations.dtype), chunks)[0]


def summarize(sums: jax.Array) -> jax.Array:
    """A tower's input from summed `terms`: count, bias, and each column's mean and slope.

    An empty history gives zeros. The constants bring the four parts to a like size.
    """
    total, product, square = jnp.unstack(sums, axis=1)
    count = total[:, :1]
    bias = product[:, :1] / (count + PRIOR_RATINGS)
    means = total[:, 1:] / (count + PRIOR_RATINGS)
    slopes = (product - bias * total)[:, 1:] / (square[:, 1:] + 4 * PRIOR_RATINGS)
    return jnp.hstack([jnp.log1p(count) / 4, 2 * bias, means, 2 * slopes])
