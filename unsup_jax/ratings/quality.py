"""How good top-n lists are. The definitions are trec_eval's, with every held-out item relevant."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.record import Record
from unsup_jax.ratings.seen import Seen


class Quality(Record):
    """The metrics of lists that are cut off after k items."""

    precision: Array  # hits / k
    recall: Array  # hits / held-out items
    ndcg: Array  # Σ 1 / log₂(1 + a hit's rank), over that of a perfect list
    mrr: Array  # 1 / the first hit's rank
    map: Array  # Σ the precision at each hit / held-out items
    hit_rate: Array  # whether there is a hit
    coverage: Array | None = None  # the share of all items that some list holds


def quality(held_out: Seen, items: Array, users: Array, *, cutoffs: tuple[int, ...]) -> Quality:
    """Each list's metrics, as (users, cut-offs). They are NaN for a user without held-out items.

    Args:
        held_out: the relevant items.
        items: (users, n), where -1 is padding. An item that a list repeats counts once.
        users: (users,), whose lists they are.
        cutoffs: each k.

    Returns:
        Every metric but `coverage`.
    """
    chex.assert_rank([items, users], [2, 1])
    hits = (held_out.contains(users, items) & _is_first(items)).astype(float)
    starts, ends = held_out.span(users[:, None])
    relevant, k, ranks = ends - starts, jnp.array(cutoffs), jnp.arange(1.0, items.shape[1] + 1)

    def up_to_k(gains: Array) -> Array:
        return gains @ (ranks[:, None] <= k).astype(gains.dtype)

    found, so_far = up_to_k(hits), hits.cumsum(1)
    perfect = jnp.cumsum(1 / jnp.log2(jnp.arange(max(cutoffs)) + 2.0))
    each = Quality(
        precision=found / k,
        recall=found / relevant,
        ndcg=up_to_k(hits / jnp.log2(ranks + 1)) / perfect[jnp.minimum(relevant, k) - 1],
        mrr=up_to_k(hits * (so_far == 1) / ranks),
        map=up_to_k(hits * so_far / ranks) / relevant,
        hit_rate=jnp.minimum(found, 1),
    )
    return jax.tree.map(lambda values: jnp.where(relevant > 0, values, jnp.nan), each)


def coverage(items: Array, *, count: int, cutoffs: tuple[int, ...]) -> Array:
    """For each cut-off, the share of `count` items that some list of `items` (users, n) holds."""
    places = jnp.broadcast_to(jnp.arange(items.shape[1]), items.shape)
    never = jnp.full(count, max(cutoffs))
    earliest = never.at[items].min(places, mode="drop", wrap_negative_indices=False)
    return jnp.mean(earliest[:, None] < jnp.array(cutoffs), axis=0)


def _is_first(items: Array) -> Array:
    """Whether each item of each list has not stood in it before."""
    order = jnp.argsort(items, axis=1)
    is_new = jnp.diff(jnp.take_along_axis(items, order, 1), axis=1, prepend=-2) != 0
    return jnp.zeros_like(is_new).at[jnp.arange(len(items))[:, None], order].set(is_new)
