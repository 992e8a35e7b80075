"""Entry: the baselines that take no steps."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.collaborative import graph
from unsup_jax.collaborative.algebra import sum_by
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.graph import TIE_BREAK, Graph
from unsup_jax.collaborative.links import as_seen, picked, strongest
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

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NEIGHBOURS = 200
_SHRINKAGE = 10.0
_EASE_MULTIPLE = 0.3  # of the largest eigenvalue that noise would give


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


def _cosines(x: "csr_array", count: int, shrinkage: float) -> Graph:
    if isinstance(shrinkage, jax.core.Tracer):
        raise ValueError("regularization picks the neighbours, so it must be static, not traced")
    roots = np.sqrt(np.maximum(x.sum(0), 1))

    def cosine(shared: np.ndarray, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        return shared / (roots[items] * roots[others] + shrinkage)

    neighbours, shared = strongest(x.T.tocsr(), np.ones(x.shape[0], x.dtype), count, cosine)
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
