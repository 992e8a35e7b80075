"""The best few of many scores."""

import math
import random

import chex
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.ratings.seen import Seen


def best_items(
    scores: Array, n: int, seen: Seen | None, users: Array | None, candidates: Array | None
) -> tuple[Array, Array]:
    """Each row's `n` best items and their scores: -1 and -inf where too few are allowed.

    Maxima vectorise and selection does not. So the items are dealt into groups, and only the n
    groups of highest maximum are searched, which hold the best n. Groups and their members are
    taken in a fixed shuffled order, which decides among equal scores.

    Args:
        scores: (rows, items). NaN never wins.
        n: at most the number of items.
        seen, users: the items that are not allowed, and (rows,) whose they are.
        candidates: (rows, c), the only items that are allowed, padded with -1.

    Returns:
        Items and scores, both (rows, n), best first.
    """
    chex.assert_rank(scores, 2)
    rows, count = scores.shape
    size = math.isqrt(count // 10) + 1  # so a list of ten has as many groups as members to search
    groups = count // size + 1  # so the last column, which is item -1, is padding
    # Fused with the padding, the scores' own arithmetic would not vectorise.
    scores = lax.optimization_barrier(jnp.where(scores == scores, scores, -jnp.inf))
    scores = jnp.pad(scores, [(0, 0), (0, groups * size - count)], constant_values=-jnp.inf)
    if candidates is not None:
        places = jnp.arange(rows)[:, None], candidates
        scores = jnp.full_like(scores, -jnp.inf).at[places].set(scores[places])
    if seen is not None and users is not None and len(seen.items):
        scores = seen.hide(users, scores)

    order = _shuffled(groups)
    maxima = scores.reshape(rows, size, groups).max(1)[:, order]
    best_groups = order[lax.top_k(maxima, min(n, groups))[1]]
    members = (best_groups[..., None] + groups * _shuffled(size)).reshape(rows, -1)
    scores, best = lax.top_k(jnp.take_along_axis(scores, members, 1), n)
    return jnp.where(scores > -jnp.inf, jnp.take_along_axis(members, best, 1), -1), scores


def _shuffled(count: int) -> Array:
    return jnp.array(random.Random(0).sample(range(count), count), jnp.int32)
