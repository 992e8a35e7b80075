"""An item graph: a user's score for an item is the sum of its links from the items they picked."""

from collections.abc import Callable

import chex
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.collaborative.algebra import solve, sum_by, take
from unsup_jax.core.record import Record
from unsup_jax.ratings.seen import Seen

TIE_BREAK = 1e-6  # what the most popular item gains, which orders those that nothing else does
_PICKS_FOR_EACH_ROW = 8  # that one pass adds up


class Graph(Record, saved_as="collaborative.Graph"):
    """Item j adds `weights[j, k]` to the score of item `neighbours[j, k]`."""

    picks: Seen  # the pairs with a count above 0
    neighbours: Array | None  # (items, links), ascending in each row; None for all items
    weights: Array  # (items, links)
    damping: Array | float = 0.0  # a user's sum is divided by this power of their number of picks

    def scores(self, users: Array) -> Array:
        """Of every item for each user: (users, items)."""
        count, neighbours = len(self.weights), self.neighbours

        def add(total: Array, rows: Array, picks: Array, counted: Array) -> Array:
            places, links = rows * count + picks, counted
            if neighbours is not None:
                places = (rows[:, None] * count + take(neighbours, picks)).ravel()
                links = (take(self.weights, picks) * counted[:, None]).ravel()
            options = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
            return total.at[places].add(links, **options)  # type: ignore[arg-type]

        zeros = jnp.zeros(len(users) * count, self.weights.dtype)
        total = self._fold(users, _PICKS_FOR_EACH_ROW * max(len(users), 16), add, zeros)
        total = total.reshape(len(users), count)
        return total @ self.weights if neighbours is None else total

    def pair_scores(self, users: Array, items: Array) -> Array:
        """Of one item for each user."""
        chex.assert_equal_shape([users, items])

        def add(total: Array, rows: Array, picks: Array, counted: Array) -> Array:
            links = self._link(picks, take(items, rows).clip(0, len(self.weights) - 1))
            return total + sum_by(rows, links * counted, len(users))

        total = self._fold(users, 2**15, add, jnp.zeros(len(users), self.weights.dtype))
        return total * (items < len(self.weights))

    def _link(self, sources: Array, targets: Array) -> Array:
        """The weight from each source to its target, found by bisection."""
        width = self.weights.shape[1]
        if self.neighbours is None:
            return self.weights[sources, targets]
        places, neighbours = sources * width, self.neighbours.ravel()
        while width > 1:
            width, ahead = width - width // 2, places + width // 2
            places = jnp.where(take(neighbours, ahead) <= targets, ahead, places)
        return take(self.weights.ravel(), places) * (take(neighbours, places) == targets)

    def _fold(self, users: Array, size: int, add: Callable[..., Array], total: Array) -> Array:
        """`total = add(total, rows, picks, counted)` over the users' picks, `size` at a time."""
        starts, ends = self.picks.span(users)
        lasts = jnp.cumsum(ends - starts)
        shares = jnp.maximum(ends - starts, 1).astype(total.dtype) ** -self.damping

        def add_some(number: Array, total: Array) -> Array:
            places = number * size + jnp.arange(size)
            boundaries = (lasts - number * size).clip(0, size)
            rows = sum_by(boundaries, jnp.ones_like(shares), size + 1)[:-1].cumsum()
            rows = jnp.minimum(rows.astype(jnp.int32), len(users) - 1)
            picks = self.picks.items.take(places + take(ends - lasts, rows), mode="clip")
            return add(total, rows, picks, take(shares, rows) * (places < lasts[-1]))

        return lax.fori_loop(0, -(-lasts[-1] // size), add_some, total)


def ease(gram: Array, regularization: Array) -> Array:
    """Steck's B, which minimises |X − X B|² + λ |B|² with a zero diagonal, from XᵀX."""
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    return _with_zero_diagonal(solve(gram + regularization * identity, identity))


def ease_of_few_users(x: Array, regularization: Array) -> Array:
    """`ease` from X itself, by Woodbury's identity: the system has one row for each user."""
    system = x @ x.T + regularization * jnp.eye(len(x), dtype=x.dtype)
    return _with_zero_diagonal(jnp.eye(x.shape[1], dtype=x.dtype) - x.T @ solve(system, x))


def _with_zero_diagonal(precision: Array) -> Array:
    return jnp.eye(len(precision), dtype=precision.dtype) - precision / precision.diagonal()
