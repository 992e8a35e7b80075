"""An item graph: a user's score for an item is the sum of its links from the items they picked."""

import chex
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import add_at, look_up, solve, sum_by, take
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

    def add_to(self, scores: Array, users: Array) -> Array:
        """`scores` (users, items) plus those of the graph."""
        shares, size = self._shares(users), _PICKS_FOR_EACH_ROW * max(len(users), 16)
        neighbours = self.neighbours

        def mark(picked: Array, rows: Array, picks: Array) -> Array:
            return picked.at[rows, picks].set(look_up(shares, rows), mode="drop")

        if neighbours is None:
            return (
                scores + self.picks.fold(users, size, mark, jnp.zeros_like(scores)) @ self.weights
            )

        def add(total: Array, rows: Array, picks: Array) -> Array:
            firsts = jnp.minimum(rows, len(users) - 1)[:, None] * scores.shape[1]
            links = take(self.weights, picks) * look_up(shares, rows, 0)[:, None]
            return add_at(total, (firsts + take(neighbours, picks)).ravel(), links.ravel())

        return self.picks.fold(users, size, add, scores.ravel()).reshape(scores.shape)

    def pair_scores(self, users: Array, items: Array) -> Array:
        """Of one item for each user."""
        chex.assert_equal_shape([users, items])
        targets = items.clip(0, len(self.weights) - 1)

        def add(total: Array, rows: Array, picks: Array) -> Array:
            links = self._link(picks, targets.take(rows, mode="clip"))
            return total + sum_by(rows, links, len(total))

        total = self.picks.fold(users, 2**15, add, jnp.zeros(len(users) + 1, self.weights.dtype))
        return total[:-1] * self._shares(users) * (items == targets)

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

    def _shares(self, users: Array) -> Array:
        starts, ends = self.picks.span(users)
        return jnp.maximum(ends - starts, 1).astype(self.weights.dtype) ** -self.damping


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
