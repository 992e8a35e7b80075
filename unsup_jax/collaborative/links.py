"""Entry: the graphs of items and of users, which SciPy lays out from who picked what."""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.ratings.matrix import Ratings
from unsup_jax.ratings.seen import Seen

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LINKS_AT_ONCE = 2**21
_PAIRS_FOR_EACH_PICK, _FEWEST_PAIRS = 100, 2**27  # that `affordable` allows


def picked(ratings: Ratings) -> "csr_array":
    """The users × items matrix with a 1 for each count above 0."""
    from scipy.sparse import csr_array  # slow to import, and only these fits need it

    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(ratings)):
        raise ValueError("an item graph is laid out on the host: close over the ratings in jit")
    users, items, values = map(np.asarray, (ratings.users, ratings.items, ratings.values))
    kept = values > 0
    return csr_array((np.sign(values[kept]), (users[kept], items[kept])), ratings.shape)


def as_seen(x: "csr_array") -> Seen:
    return Seen(x.indptr.astype(np.int32), x.indices.astype(np.int32))


def affordable(counts: np.ndarray) -> np.ndarray:
    """Which users or items may link their picks. The work is a count's square, so the largest go.

    They say least, too: a link through somebody who picked everything is no sign of likeness.
    """
    order, kept = counts.argsort(kind="stable"), np.empty(len(counts), bool)
    budget = max(_PAIRS_FOR_EACH_PICK * counts.sum(dtype=float), _FEWEST_PAIRS)
    kept[order] = (counts[order].astype(float) ** 2).cumsum() <= budget
    return kept


def strongest(
    x: "csr_array",
    weights: np.ndarray,
    count: int,
    strength: Callable[..., np.ndarray],
    rows: np.ndarray | None = None,
) -> tuple[Any, Any]:
    """For each row of `x`, its `count` other rows of highest `strength(shared, rows, others)`.

    `shared` is the summed `weights` of the columns that both have, and is returned beside the
    others. They are ascending, and padded at the front with links of weight 0, which are all that
    a row gets if it is not among `rows`. Few rows exist at a time.
    """
    size, count = x.shape[0], min(count, x.shape[0])
    rows = np.arange(size, dtype=np.int32) if rows is None else rows
    left, right = (x[rows] * weights).tocsr(), x.T.tocsr()
    left.eliminate_zeros()
    work = np.minimum(left.sign() @ np.diff(right.indptr), size).cumsum(dtype=float)
    edges = np.unique([0, *work.searchsorted(np.arange(0, work[-1], _LINKS_AT_ONCE)), len(rows)])
    others, shared = np.zeros((size, count), np.int32), np.zeros((size, count), x.dtype)

    def fill(span: tuple[int, int]) -> None:
        block, own = left[slice(*span)] @ right, rows[slice(*span)]
        sources = own.repeat(np.diff(block.indptr))
        block.data[sources == block.indices] = 0
        strengths = strength(block.data, sources, block.indices)
        for row, start, end in zip(own, block.indptr, block.indptr[1:], strict=False):
            kept = np.arange(start, end)
            if len(kept) > count:
                kept = start + strengths[start:end].argpartition(-count)[-count:]
            kept = kept[block.indices[kept].argsort()]
            others[row, count - len(kept) :] = block.indices[kept]
            shared[row, count - len(kept) :] = block.data[kept]

    with jax.core.eval_context():
        parallel.map_threads(fill, pairwise(edges))
    return others, shared
