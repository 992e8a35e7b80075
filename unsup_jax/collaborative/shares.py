"""Entry: ratings that are spread over processes, none of which holds them all.

The tiles are packed as one process would pack them, and each process takes an equal number. It
keeps the ratings of those tiles' users and items, so the row solver needs nothing from the others.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.core.record import static
from unsup_jax.ratings import tiling
from unsup_jax.ratings.matrix import Ratings, last_of_each_pair, total_of_each_pair

Sums = TypeVar("Sums")

_RATINGS_AT_ONCE = 2**16  # that each process sends in one exchange


class Share(Ratings):
    """The ratings that one process's tiles need. Its length is that of all processes' ratings."""

    counted: (
        np.ndarray
    )  # (ratings,): two processes may need a rating, but only its user's counts it
    length: int = static()

    def __len__(self) -> int:
        return self.length


def join(ratings: Ratings, implicit: bool = False) -> Share:
    """This process's share of the ratings that all pass, taken as one list in process order."""
    height, width = np.max(parallel.gather(np.array(ratings.shape)), 0).tolist()
    times = np.zeros(len(ratings)) if ratings.times is None else ratings.times

    # First a user's ratings meet in one process, which drops repeated pairs and counts the rest.
    dealt = np.arange(height) % jax.process_count() == jax.process_index()
    users, items, values, times = _pass_around(
        (ratings.users, ratings.items, ratings.values, times), lambda users, _: dealt[users]
    )
    kept = last_of_each_pair(users, items, times)
    if implicit:
        values = total_of_each_pair(users, items, values).astype(values.dtype)
    users, items, values = users[kept], items[kept], values[kept]
    counts = parallel.total(
        (np.bincount(users, minlength=height), np.bincount(items, minlength=width))
    )

    (user_packing, own_users), (item_packing, own_items) = map(_own_tiles, counts)
    users, items, values = _pass_around(
        (users, items, values), lambda users, items: own_users[users] | own_items[items]
    )
    by_user, by_item = tiling.order_pairs(users, items)
    return Share(
        users=users,  # type: ignore[arg-type]
        items=items,  # type: ignore[arg-type]
        values=values,  # type: ignore[arg-type]
        times=None,
        seen=None,  # type: ignore[arg-type]
        by_user=_lay_out(user_packing, own_users, users, by_user),
        by_item=_lay_out(item_packing, own_items, items, by_item),
        shape=(height, width),
        counted=own_users[users].astype(values.dtype),
        length=int(counts[0].sum()),
    )


def add_up(sums: Callable[..., Sums], ratings: Ratings, *arrays: Any, **static: Any) -> Sums:
    """`sums(ratings, counted, ...)` over all processes. Each rating's terms count that often."""
    if not isinstance(ratings, Share):
        return sums(ratings, np.ones((), ratings.values.dtype), *arrays, **static)
    own = sums(ratings, ratings.counted, *arrays, **static)
    return jax.tree.map(lambda total, part: total.astype(part.dtype), parallel.total(own), own)


def value_range(ratings: Ratings) -> tuple[Any, Any]:
    """The lowest and the highest rating of any process."""
    low, high = ratings.values.min(initial=np.inf), ratings.values.max(initial=-np.inf)
    if isinstance(ratings, Share):
        lows, highs = np.transpose(parallel.gather((low, high)))
        return lows.min(), highs.max()
    return low, high


def _pass_around(columns: tuple[Any, ...], wanted: Callable[[Any, Any], Any]) -> list[np.ndarray]:
    """Every process's ratings go by, a block at a time. Keep those `wanted(users, items)`."""
    kept: list[list] = [[] for _ in range(jax.process_count())]
    for start in range(0, max(parallel.gather(len(columns[0]))), _RATINGS_AT_ONCE):
        blocks = parallel.gather([column[start : start + _RATINGS_AT_ONCE] for column in columns])
        for pieces, block in zip(kept, blocks, strict=True):
            keep = wanted(*block[:2])
            pieces.append([column[keep] for column in block])
    in_order = [piece for pieces in kept for piece in pieces]
    return [np.concatenate(column) for column in zip(*in_order, strict=True)]


def _own_tiles(counts: np.ndarray) -> tuple[tiling.Packing, np.ndarray]:
    """This process's tiles, and whether each row is in one. Empty tiles make the numbers equal."""
    packing = tiling.pack(counts.astype(int))
    padding = [(0, -len(packing.rows) % jax.process_count()), (0, 0)]
    rows: Any = np.pad(packing.rows, padding, constant_values=len(counts))
    rows = parallel.share(rows)
    return packing.replace(rows=rows), np.isin(np.arange(len(counts)), rows)


def _lay_out(
    packing: tiling.Packing, own: np.ndarray, rows: np.ndarray, order: np.ndarray
) -> tiling.Tiles:
    """Tiles of the ratings whose row is this process's own."""
    order = order[own[rows[order]]]
    return tiling.fill(packing, order, np.bincount(rows[order], minlength=len(own)))
