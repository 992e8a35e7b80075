"""Entry: the baselines that take no steps, and the item graph that SciPy lays out for them."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.collaborative import graph
from unsup_jax.collaborative.algebra import sum_by
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.graph import TIE_BREAK, Graph
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.stages import stage
from unsup_jax.collaborative.task import (
    LEAST_REGULARIZATION,
    Settings,
    as_model,
    noise_level,
    prepare,
)
from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.ratings.matrix import Ratings
from unsup_jax.ratings.seen import Seen

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NEIGHBOURS = 200
_SHRINKAGE = 10.0
_EASE_MULTIPLE = 0.3  # of the largest eigenvalue that noise would give
_LINKS_AT_ONCE = 2**22


def fit(ratings: Ratings, settings: Settings) -> Model:
    """Popularity, item neighbours or EASE."""
    task, links, regularization = prepare(ratings, settings), None, settings.regularization
    if settings.method == "neighbours":
        regularization = _SHRINKAGE if regularization is None else regularization
        links = _cosines(picked(task.ratings), settings.neighbours or _NEIGHBOURS, regularization)
    elif settings.method == "ease":
        if regularization is None:
            regularization = _EASE_MULTIPLE * _noise_level(task.statistics.counts) ** 2
        links = _ease(task.ratings, regularization)
    factors, loss = _popularity(task.ratings, has_graph=links is not None)
    model = as_model(task, factors, loss, None).replace(graph=links, average_user=None)
    return model.replace(regularization=loss + (0 if regularization is None else regularization))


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


def strongest_links(
    x: "csr_array", user_weights: np.ndarray, count: int, strength: Callable[..., np.ndarray]
) -> tuple[Any, Any]:
    """For each item its `count` other items of highest `strength(shared, items, others)`.

    `shared` is the summed weight of the users who picked both, and is returned beside the items.
    Rows are ascending and padded at the front with links of weight 0. Few rows exist at a time.
    """
    size, by_item = x.shape[1], (x * user_weights[:, None]).T.tocsr()
    work = np.minimum(x.T @ np.diff(x.indptr), size).cumsum()
    edges = np.unique([0, *work.searchsorted(np.arange(0, work[-1], _LINKS_AT_ONCE)), size])
    count = min(count, size)
    neighbours, weights = np.zeros((size, count), np.int32), np.zeros((size, count), x.dtype)

    def fill(span: tuple[int, int]) -> None:
        block = by_item[slice(*span)] @ x
        items = np.arange(*span, dtype=np.int32).repeat(np.diff(block.indptr))
        block.data[items == block.indices] = 0
        strengths = strength(block.data, items, block.indices)
        for item, start, end in zip(range(*span), block.indptr, block.indptr[1:], strict=False):
            kept = np.arange(start, end)
            if len(kept) > count:
                kept = start + strengths[start:end].argpartition(-count)[-count:]
            kept = kept[block.indices[kept].argsort()]
            neighbours[item, count - len(kept) :] = block.indices[kept]
            weights[item, count - len(kept) :] = block.data[kept]

    with jax.core.eval_context():
        parallel.map_threads(fill, pairwise(edges))
    return neighbours, weights


def _cosines(x: "csr_array", count: int, shrinkage: float) -> Graph:
    if isinstance(shrinkage, jax.core.Tracer):
        raise ValueError("regularization picks the neighbours, so it must be static, not traced")
    roots = np.sqrt(np.maximum(x.sum(0), 1))

    def cosine(shared: np.ndarray, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        return shared / (roots[items] * roots[others] + shrinkage)

    neighbours, shared = strongest_links(x, np.ones(x.shape[0], x.dtype), count, cosine)
    weights = cosine(shared, np.arange(len(roots))[:, None], neighbours)
    return Graph(as_seen(x), neighbours, in_default_float(weights))


def _ease(ratings: Ratings, regularization: Array) -> Graph:
    users, items = ratings.shape
    checks.require_memory(
        20 * items**2, f'ease on {items:,} items (unlike method="blend" or "neighbours")'
    )
    x = picked(ratings)
    solver, matrix = (graph.ease_of_few_users, x) if users < items else (graph.ease, x.T @ x)
    with jax.default_matmul_precision("highest"):
        weights = _solved(solver, matrix.toarray(), regularization)
    return Graph(as_seen(x), None, weights)


@partial(jax.jit, static_argnums=0)
def _solved(solver: Callable[..., Array], matrix: Array, regularization: Array) -> Array:
    return solver(matrix, jnp.maximum(regularization, LEAST_REGULARIZATION))


@stage
def _popularity(ratings: Ratings, *, has_graph: bool) -> tuple[Factors, Array]:
    """Each item's number of users as its bias, beside vectors of 0, and a loss of 0."""
    counts = sum_by(ratings.items, jnp.sign(ratings.values), ratings.shape[1])
    users, items = (jnp.zeros((size, 1), counts.dtype) for size in ratings.shape)
    biases = TIE_BREAK * counts / counts.max() if has_graph else counts
    return Factors(users, items, item_bias=biases), jnp.zeros((), counts.dtype)


_noise_level = stage(noise_level)
