"""Who rates what, whatever the rating: a truncated SVD of the pattern of observed pairs.

It tells the sampler something about taste, and tells a list which items a user would look at.
"""

from typing import Any

import jax

from unsup_jax.collaborative.algebra import eigh, orthonormal
from unsup_jax.collaborative.noise import Noise
from unsup_jax.collaborative.rows import Tile, take
from unsup_jax.collaborative.shares import row_totals
from unsup_jax.collaborative.sides import Side
from unsup_jax.core.record import Record
from unsup_jax.parallel.arrays import loop, namespace
from unsup_jax.ratings.matrix import Ratings

_RANK = 16
_ITERATIONS = 3


class Interest(Record, saved_as="collaborative.Interest"):
    """Each user's row of the pattern, scaled to length 1, is about `users @ items.T`."""

    users: Any  # (users, rank): the sum of the rated items' vectors, over √(their number)
    items: Any  # (items, rank), with orthonormal columns
    signal: Any  # (rank,): from 1 for a clear component to 0 for one that chance explains


def find(noise: Noise, ratings: Ratings, sides: tuple[Side, Side], user_counts: Any) -> Interest:
    """Subspace iteration from a random start."""
    xp = namespace(user_counts)
    by_user, by_item = sides
    scale = xp.maximum(user_counts, 1)[:, None] ** -0.5

    def iterate(_: Any, found: tuple[Any, Any]) -> tuple[Any, Any]:
        items = orthonormal(by_item.map(_sum_columns, orthonormal(found[0]) * scale))
        return by_user.map(_sum_columns, items) * scale, items

    start = (noise.normal(ratings.shape[0], _RANK), xp.zeros((ratings.shape[1], _RANK)))
    users, items = loop(_ITERATIONS, iterate, start)
    powers, rotation = eigh(users.T @ users)
    chance = noise_level(ratings, (scale[:, 0] ** 2)[ratings.users]) ** 2
    return Interest(users @ rotation, items @ rotation, 1 - chance / xp.maximum(powers, chance))


def noise_level(ratings: Ratings, squares: Any) -> Any:
    """About the largest singular value if the rated entries were noise with these mean squares.

    That is the length of a typical entry's row plus that of its column.
    """
    return sum((energy @ energy / energy.sum()) ** 0.5 for energy in row_totals(ratings, squares))


def _sum_columns(tile: Tile, vectors: jax.Array) -> jax.Array:
    return tile.combine(take(vectors, tile.columns), tile.observed.weights)
