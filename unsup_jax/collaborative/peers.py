"""A user graph: a user's score for an item is the summed weight of their peers who picked it.

Two users' likeness is the squared cosine of their picks, in which rare items count for more. The
square lets a few close peers outweigh many loose ones, which no linear model of the picks can do.
"""

import chex
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.collaborative.algebra import add_at, einsum, look_up, sum_by, take
from unsup_jax.core.record import Record
from unsup_jax.ratings.seen import Seen

_PICKS_AT_ONCE = 2**15


class Peers(Record, saved_as="collaborative.Peers"):
    """User u's peer `others[u, k]` adds `weights[u, k] * item_scale` to each of its picks."""

    picks: Seen  # of everybody who can be a peer
    others: Array  # (users, peers), padded with -1
    weights: Array  # (users, peers)
    item_scale: Array  # (items,)
    rarity: Array  # (items,): what a shared pick adds to the cosine's numerator

    def add_to(self, scores: Array, users: Array) -> Array:
        """`scores` (users, items) plus those of the graph."""
        others, weights = self._of(users)

        def add(total: Array, links: Array, items: Array) -> Array:
            rows = jnp.minimum(links // others.shape[1], len(users) - 1)
            terms = look_up(weights.ravel(), links, 0) * take(self.item_scale, items)
            return add_at(total, rows * scores.shape[1] + items, terms)

        total = self.picks.fold(others.ravel(), _PICKS_AT_ONCE, add, scores.ravel())
        return total.reshape(scores.shape)

    def pair_scores(self, users: Array, items: Array) -> Array:
        """Of one item for each user."""
        chex.assert_equal_shape([users, items])
        others, weights = self._of(users)
        picked = self.picks.contains(others.ravel(), items.repeat(others.shape[1])[:, None])
        total = einsum("uk,uk->u", weights, picked.reshape(others.shape).astype(weights.dtype))
        return total * look_up(self.item_scale, items, 0)

    def find(self, items: Array, is_picked: Array) -> dict[str, Array]:
        """The `others` and `weights` of a graph whose only user picked these items."""
        own = sum_by(items, is_picked, len(self.rarity)) * self.rarity
        starts, picks = self.picks.starts, self.picks.items
        owners = jnp.repeat(
            jnp.arange(len(starts) - 1), jnp.diff(starts), total_repeat_length=len(picks)
        )
        shared, totals = (
            sum_by(owners, take(each, picks), len(starts) - 1) for each in (own, self.rarity)
        )
        weights, others = lax.top_k(likeness(shared, own.sum(), totals), self.others.shape[1])
        return {"others": jnp.where(weights > 0, others, -1)[None], "weights": weights[None]}

    def _of(self, users: Array) -> tuple[Array, Array]:
        return look_up(self.others, users, -1), look_up(self.weights, users, 0)


def likeness(shared: Array, own: Array, theirs: Array) -> Array:
    """From the summed rarity of the picks that two users share, and of each one's."""
    return shared**2 / (own * theirs + 1e-12)
