"""Entry: top-n lists in bounded memory, and how good they are."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from chex import ArrayTree
from jax import Array
from numpy.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.record import Record, static
from unsup_jax.ratings.matrix import Ratings
from unsup_jax.ratings.quality import Quality, coverage, quality
from unsup_jax.ratings.seen import Seen
from unsup_jax.ratings.selection import best_items

__all__ = ["Quality", "Seen", "TopN", "dot", "evaluate", "neighbours", "top_n"]

Score = Callable[..., Array]
"""From a batch of queries and the item vectors to scores of shape (batch, items)."""

_SCORES_ON_HOST, _LISTS_ON_HOST = 2**19, 256  # NumPy takes a few milliseconds for these
_LISTS_AT_ONCE = 2**12  # that are judged


class TopN(Record):
    """Lists of items, best first. Where one runs short, items are -1 and scores are -inf."""

    items: Array  # (..., n)
    scores: Array  # (..., n)
    asked: int = static(default=0)  # the length that was asked for, if every list ran short

    @property
    def valid(self) -> Array:
        return self.items >= 0

    def lists(self) -> list[list[int]]:
        """One Python list for each user, without padding."""
        return [row[row >= 0].tolist() for row in np.atleast_2d(self.items)]


def dot(queries: Array, item_vectors: Array) -> Array:
    """The default score of `top_n`.

    Args:
        queries, item_vectors: (batch, d) and (items, d).

    Returns:
        Their dot products, (batch, items).
    """
    return queries @ item_vectors.T


def top_n(
    queries: ArrayTree,
    item_vectors: ArrayTree,
    n: int,
    *,
    seen: Seen | None = None,
    users: ArrayLike | None = None,
    score: Score = dot,
    count: int | None = None,
    candidates: ArrayLike | None = None,
    batch_size: int | None = None,
) -> TopN:
    """The `n` items whose vectors have the largest dot product with each query vector.

    A query of NaN gets an empty list. Ties fall in a fixed shuffled order, since low indices tend
    to be popular items.

    Args:
        queries: (..., d), or with another `score` a pytree of arrays that start with (...).
        item_vectors: (items, d), or with another `score` any pytree.
        n: the length of a list.
        seen: the items to leave out.
        users: (...), whose items in `seen` each list leaves out. One out of range has seen nothing.
        score: a `jnp` function from a batch of queries and `item_vectors` to (batch, items).
        count: the number of items, if it is not the length of the first array in `item_vectors`.
        candidates: (..., c) or (c,), the only items that a list may hold. -1 is padding.
        batch_size: how many lists are scored at once. By default the schedule decides.

    Returns:
        Items and scores (..., n). An eager call drops the columns that are padding in every list.
    """
    count = count or len(jax.tree.leaves(item_vectors)[0])
    shape = np.shape(jax.tree.leaves(queries)[0])[:-1]
    if users is not None and score is not dot:
        shape = np.shape(users)
    asked, n = n, min(checks.require_count(n, "n"), count)
    if seen is not None and (given := users if users is None else np.shape(users)) != shape:
        raise ValueError(f"users must have the shape {shape} of the queries, not {given}")
    if seen is not None and not isinstance(users, jax.Array):
        users = np.asarray(users).clip(-1, len(seen.starts)).astype(np.int32)
    rows = jax.tree.map(
        lambda part: part.reshape(math.prod(shape), *part.shape[len(shape) :]),
        (queries, None if seen is None else users, _candidates(candidates, shape, count)),
    )
    if not parallel.on_cpu() and isinstance(jax.tree.leaves(queries)[0], jax.Array):
        rows = jax.device_put(rows)
    size = batch_size or _batch_size(item_vectors, count)
    on_host = min(max(_SCORES_ON_HOST // count, 1), _LISTS_ON_HOST)
    items, scores = parallel.serve(
        _top_n, (item_vectors, seen), rows, size, host_rows=on_host, n=n, score=score
    )
    if not parallel.is_traced(items):
        n = int((items >= 0).sum(1).max(initial=0))
    items, scores = (part[:, :n].reshape(*shape, n) for part in (items, scores))
    return TopN(items, scores, 0 if n == asked else int(asked))


def neighbours(queries: Array, item_vectors: Array, items: ArrayLike, n: int) -> TopN:
    """For some items, the others whose vectors have the largest dot product with their query.

    Args:
        queries, item_vectors: (all items, d) each.
        items: (...), the indices to find neighbours for.
        n: the length of a list.

    Returns:
        Items and scores (..., n), as from `top_n`.
    """
    items = checks.as_indices(items, "items", len(item_vectors))
    return top_n(items, (queries, item_vectors), n, users=items, score=_likeness)


def evaluate(
    lists: TopN | ArrayLike,
    test: Ratings,
    users: ArrayLike | None = None,
    *,
    k: int | Sequence[int] | None = None,
    per_user: bool = False,
) -> Quality:
    """Judge lists by held-out pairs, all of which count as relevant.

    To count only good ratings, pass `test.select(test.values >= 4)`.

    Args:
        lists: (users, n) items, best first, padded with -1. A repeated item counts once.
        test: the held-out ratings.
        users: (users,), whose lists they are. By default row j is that of user j.
        k: where to cut the lists off, by default at their end. A sequence gives every metric a
            last axis with an entry for each.
        per_user: whether to give each list's metrics, along a first axis, with NaN for a user
            who has no held-out items. `coverage` is always that of all lists.

    Returns:
        Precision, recall, NDCG, MRR, MAP and hit rate, as means over the users who have held-out
        items, and the coverage of the catalogue.
    """
    items = lists.items if isinstance(lists, TopN) else checks.as_numbers(lists, "lists")
    count = test.shape[0]
    users = np.arange(count) if users is None else checks.as_indices(users, "users", count)
    if items.ndim != 2 or users.shape != items.shape[:1]:
        raise ValueError(f"expected a list for each of {users.size} users, not shape {items.shape}")
    length = max(items.shape[1], lists.asked if isinstance(lists, TopN) else 0)
    cutoffs = tuple(
        checks.require_count(each, "k") for each in np.ravel(length if k is None else k)
    )
    if max(cutoffs) > length:
        raise ValueError(f"k is {max(cutoffs)}, but the lists hold only {length} items")
    items = items[:, : max(cutoffs)].astype(np.int32)

    scores = parallel.serve(
        quality, (test.seen,), (items, users), _LISTS_AT_ONCE, host_rows=len(users), cutoffs=cutoffs
    )
    if not per_user:
        scores = jax.tree.map(lambda each: each.astype(float).mean(0, where=each == each), scores)
    covered = parallel.on_host(coverage, items, count=test.shape[1], cutoffs=cutoffs)
    scores = scores.replace(coverage=covered)
    return scores if k is not None and np.ndim(k) else jax.tree.map(lambda each: each.T[0], scores)


def _top_n(
    item_vectors: ArrayTree,
    seen: Seen | None,
    queries: ArrayTree,
    users: Array | None,
    candidates: Array | None,
    *,
    n: int,
    score: Score,
) -> tuple[Array, Array]:
    return best_items(score(queries, item_vectors), n, seen, users, candidates)


def _likeness(items: Array, tables: tuple[Array, Array]) -> Array:
    queries, item_vectors = tables
    scores = dot(jnp.take(queries, items, axis=0, mode="fill"), item_vectors)
    return scores.at[jnp.arange(len(items)), items].set(-jnp.inf, mode="drop")


def _candidates(
    candidates: ArrayLike | None, shape: tuple[int, ...], count: int
) -> ArrayLike | None:
    if candidates is None:
        return None
    given = checks.as_numbers(candidates, "candidates")
    if given.ndim == 0 or given.shape[:-1] not in ((), shape):
        raise ValueError(
            f"candidates must have the shape (c,) or {shape} + (c,), not {given.shape}"
        )
    is_padding = given == -1
    indices = checks.as_indices(given + is_padding, "candidates", count) - is_padding
    broadcast = jnp.broadcast_to if isinstance(indices, jax.Array) else np.broadcast_to
    return broadcast(indices, (*shape, given.shape[-1]))


def _batch_size(item_vectors: ArrayTree, count: int) -> int:
    """A CPU's scores should stay in cache, unless reading long item vectors costs more."""
    tables = [leaf for leaf in jax.tree.leaves(item_vectors) if np.shape(leaf)[:1] == (count,)]
    width = sum(map(np.size, tables)) // count
    in_cache = max(2**19 // count, min(width // 2, 48), 16)
    return parallel.by_schedule(cpu=in_cache, accelerator=min(max(2**28 // count, 16), 2**14))
