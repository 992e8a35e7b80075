"""Top-n lists in bounded memory, and how good they are."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from unsup_jax.core import checks
from unsup_jax.core.record import Record
from unsup_jax.parallel.arrays import as_arrays, in_batches, look_up, loop, namespace, put

if TYPE_CHECKING:
    from unsup_jax.ratings.matrix import Ratings

_SCORES_AT_ONCE = 2**20
_SEEN_AT_ONCE = 64


class Seen(Record, saved_as="ranking.Seen"):
    """The items that each user has rated: user u's are `items[starts[u] : starts[u + 1]]`."""

    starts: Any  # (users + 1,)
    items: Any  # (ratings,)

    def span(self, users: Any) -> tuple[Any, Any]:
        """Where each user's items start and end. One who is out of range has none."""
        return look_up(self.starts[:-1], users, 0), look_up(self.starts[1:], users, 0)


class TopN(Record):
    """Lists of items, best first. Where one runs short, items are -1 and scores are -inf."""

    items: Any  # (..., n)
    scores: Any  # (..., n)

    @property
    def valid(self) -> Any:
        return self.items >= 0

    def lists(self) -> list[list[int]]:
        """One Python list for each user, without padding."""
        return [row[row >= 0].tolist() for row in np.atleast_2d(self.items)]


class Quality(Record):
    """Means over the users who have held-out items."""

    precision: Any
    recall: Any
    ndcg: Any


def dot(queries: Any, item_vectors: Any) -> Any:
    """The dot product of each query with each item."""
    return queries @ item_vectors.T


def top_n(
    queries: Any,
    item_vectors: Any,
    n: int,
    *,
    seen: Seen | None = None,
    users: Any = None,
    score: Callable[[Any, Any], Any] = dot,
    count: int | None = None,
    candidates: Any = None,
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
        score: from a batch of queries and `item_vectors` to scores of shape (batch, items).
        count: the number of items, if it is not the length of the first array in `item_vectors`.
        candidates: (..., c) or (c,), the only items that a list may hold. -1 is padding.

    Returns:
        Items and scores (..., n). An eager call drops the columns that are padding in every list.
    """
    queries, item_vectors = as_arrays((queries, item_vectors))
    count = count or len(jax.tree.leaves(item_vectors)[0])
    shape = jax.tree.leaves(queries)[0].shape[:-1]
    if users is not None and score is not dot:
        shape = np.shape(users)
    n = min(checks.require_count(n, "n"), count)
    if seen is not None and np.shape(users) != shape:
        raise ValueError(f"users must have the shape {shape} of the queries, not {np.shape(users)}")
    if candidates is not None:
        candidates = checks.as_numbers(candidates, "candidates")
        xp = namespace(candidates)
        checks.as_indices(xp.where(candidates == -1, 0, candidates), "candidates", count)
        candidates = xp.broadcast_to(candidates.astype(np.int32), (*shape, candidates.shape[-1]))
    rows = jax.tree.map(
        lambda part: part.reshape(math.prod(shape), *part.shape[len(shape) :]),
        as_arrays(
            (
                queries,
                None if seen is None else np.asarray(users) if isinstance(users, list) else users,
                candidates,
            )
        ),
    )
    size = max(_SCORES_AT_ONCE // count, 16)
    items, scores = in_batches(_top_n, (item_vectors, seen), rows, size, n=n, score=score)
    if not checks.is_traced(items):
        n = (items >= 0).sum(1).max(initial=0)
    return TopN(items[:, :n].reshape(*shape, n), scores[:, :n].reshape(*shape, n))


def neighbours(queries: Any, item_vectors: Any, items: Any, n: int) -> TopN:
    """`top_n` for `queries[items]`, where each list leaves out the item that it is for."""
    count = len(item_vectors)
    items = checks.as_indices(items, "items", count)
    itself = Seen(np.arange(count + 1, dtype=np.int32), np.arange(count, dtype=np.int32))
    return top_n(look_up(as_arrays(queries), items), item_vectors, n, seen=itself, users=items)


def evaluate(lists: TopN | Any, test: "Ratings", users: Any = None) -> Quality:
    """Precision, recall and NDCG at k of lists (users, k), where each pair in `test` is relevant.

    Row j is the list of `users[j]`, by default of user j. To count only good ratings as relevant,
    pass `test.select(test.values >= 4)`.
    """
    items = lists.items if isinstance(lists, TopN) else checks.as_numbers(lists, "lists")
    count = test.shape[0]
    users = np.arange(count) if users is None else checks.as_indices(users, "users", count)
    if items.ndim != 2 or users.shape != items.shape[:1]:
        raise ValueError(f"expected a list for each of {users.size} users, not shape {items.shape}")
    items, users, held_out = as_arrays((items, users, test.seen))
    xp = namespace(items)
    starts, ends = held_out.span(users)
    hits = _among(items, held_out.items, starts, ends) & _is_first(items)
    relevant = xp.maximum(ends - starts, 1)
    discounts = 1 / xp.log2(xp.arange(items.shape[1]) + 2.0)
    ideal = xp.sum(discounts * (xp.arange(items.shape[1]) < relevant[:, None]), 1)
    each = Quality(hits.mean(1), hits.sum(1) / relevant, xp.sum(discounts * hits, 1) / ideal)
    return jax.tree.map(lambda values: values.mean(where=ends > starts), each)


def _group_size(count: int) -> int:
    """The size at which a list of ten has about as many groups as members to choose from."""
    return math.isqrt(count // 10) + 1


@lru_cache(maxsize=16)
def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count).astype(np.int32)


def _top_n(
    item_vectors: Any,
    seen: Seen | None,
    queries: Any,
    users: Any,
    candidates: Any,
    n: int,
    score: Callable[[Any, Any], Any],
) -> tuple[Any, Any]:
    scores = score(queries, item_vectors)
    xp = namespace(*jax.tree.leaves(queries))
    count = scores.shape[1]
    size = _group_size(count)
    groups = count // size + 1  # so that there is a padding column
    scores = xp.fmax(xp.asarray(scores), -np.inf)  # NaN loses
    scores = xp.pad(scores, [(0, 0), (0, groups * size - count)], constant_values=-np.inf)
    if candidates is not None:
        places = (xp.arange(len(scores))[:, None], candidates)
        scores = put(xp.full_like(scores, -np.inf), places, scores[places])
    if seen is not None and len(seen.items):
        scores = _hide(scores, seen, users)

    # Maxima vectorise and selection does not. The best n lie in the n groups of highest maximum.
    order = xp.asarray(_shuffled(groups))
    best_groups = order[_best(scores.reshape(-1, size, groups).max(1)[:, order], min(n, groups))]
    members = (best_groups[..., None] + groups * _shuffled(size)).reshape(-1, min(n, groups) * size)
    columns = xp.take_along_axis(members, _best(xp.take_along_axis(scores, members, 1), n), 1)
    scores = xp.take_along_axis(scores, columns, 1)
    return xp.where(scores > -np.inf, columns, -1), scores


def _best(scores: Any, n: int) -> Any:
    """The columns of each row's `n` highest scores; the first among equals."""
    if namespace(scores) is np:
        return np.argsort(-scores, kind="stable")[:, :n]
    return jax.lax.top_k(scores, n)[1]


def _hide(scores: Any, seen: Seen, users: Any) -> Any:
    """`scores` with -inf at the places of each user's seen items, which go a few at a time."""
    xp = namespace(scores)
    (starts, ends), padding = seen.span(users), scores.shape[1] - 1

    def hide(number: Any, scores: Any) -> Any:
        positions = starts[:, None] + number * _SEEN_AT_ONCE + xp.arange(_SEEN_AT_ONCE)
        columns = xp.minimum(seen.items.take(positions, mode="clip"), padding)
        columns = xp.where(positions < ends[:, None], columns, padding)
        return put(scores, (xp.arange(len(scores))[:, None], columns), -np.inf)

    return loop(-(-(ends - starts).max(initial=0) // _SEEN_AT_ONCE), hide, scores)


def _is_first(items: Any) -> Any:
    """Whether each item of each list has not stood in it before."""
    xp = namespace(items)
    order = xp.argsort(items, axis=1, stable=True)
    is_new = xp.diff(xp.take_along_axis(items, order, 1), axis=1, prepend=-2) != 0
    return xp.take_along_axis(is_new, xp.argsort(order, axis=1), 1)


def _among(items: Any, ascending: Any, starts: Any, ends: Any) -> Any:
    """Whether each of row j's items is in `ascending[starts[j] : ends[j]]`, by bisection."""
    xp, steps = namespace(items), len(ascending).bit_length()

    def advance(number: Any, last: Any) -> Any:
        ahead = xp.minimum(last + (1 << (steps - 1 - number)), ends[:, None] - 1)
        return xp.where(ascending[ahead] <= items, ahead, last).astype(last.dtype)

    last = loop(steps, advance, xp.broadcast_to(starts[:, None], items.shape))
    return (ascending.take(last, mode="clip") == items) & (ends > starts)[:, None]
