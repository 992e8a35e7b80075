"""The items that each user has rated, and what lists and graphs ask of them."""

from collections.abc import Callable

import chex
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record

_HIDDEN_FOR_EACH_ROW, _FEWEST_HIDDEN = 64, 1024  # in one scatter


class Seen(Record, saved_as="ranking.Seen"):
    """User u's items are `items[starts[u] : starts[u + 1]]`."""

    starts: Array  # (users + 1,)
    items: Array  # (ratings,)

    def span(self, users: Array) -> tuple[Array, Array]:
        """Where each user's items start and end. One who is out of range has none."""
        known = (users >= 0) & (users < len(self.starts) - 1)
        starts, ends = (self.starts.take(users + step, mode="clip") * known for step in (0, 1))
        return starts, ends

    def fold(
        self, users: Array, size: int, add: Callable[[Array, Array, Array], Array], total: Array
    ) -> Array:
        """`total = add(total, rows, items)` over the users' items, `size` at a time.

        `rows` index `users`, and are `len(users)` for padding. The items are taken end to end, so
        the work follows their sum and not their maximum.
        """
        starts, ends = self.span(users)
        lasts = jnp.cumsum(ends - starts)

        def add_some(number: Array, total: Array) -> Array:
            boundaries = jnp.maximum(lasts - number * size, 0)
            rows = jnp.zeros(size, lasts.dtype).at[boundaries].add(1, mode="drop").cumsum()
            places = number * size + jnp.arange(size) + (ends - lasts).take(rows, mode="clip")
            return add(total, rows, self.items.take(places, mode="clip"))

        return lax.fori_loop(0, -(-lasts[-1] // size), add_some, total)

    def hide(self, users: Array, scores: Array) -> Array:
        """`scores` (users, items) with -inf at each user's items."""
        chex.assert_equal_shape_prefix([users, scores], 1)

        def hide_some(scores: Array, rows: Array, items: Array) -> Array:
            return scores.at[rows, items].set(-jnp.inf, mode="drop")

        size = max(_HIDDEN_FOR_EACH_ROW * len(users), _FEWEST_HIDDEN)
        return self.fold(users, size, hide_some, scores)

    def contains(self, users: Array, items: Array) -> Array:
        """Whether each of `items` (users, n) is its row's user's. Theirs must be ascending."""
        chex.assert_equal_shape_prefix([users, items], 1)
        starts, ends = self.span(users[:, None])

        def bisect(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = carry
            middle = low + lax.div(high - low, jnp.int32(2))
            is_reached = self.items.take(middle, mode="clip") <= items
            return jnp.where(is_reached, middle, low), jnp.where(is_reached, high, middle)

        bounds = jnp.broadcast_to(starts, items.shape), jnp.broadcast_to(ends, items.shape)
        last, _ = lax.while_loop(lambda carry: (carry[1] - carry[0] > 1).any(), bisect, bounds)
        return (self.items.take(last, mode="clip") == items) & (ends > starts)
