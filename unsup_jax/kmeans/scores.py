"""Entry: the criteria of criteria.py on the user's rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.kmeans import criteria
from unsup_jax.kmeans.centring import shifted
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import Matrix, as_data, as_weights, is_on_host
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.tiles import squared_distances


def silhouette_samples(x: Any, labels: Any, k: int | None = None) -> Any:
    """How much closer each row is to its own cluster than to the next. Time grows as n².

    Args:
        x: (n, d) dense rows.
        labels: (n,) each row's cluster.
        k: the number of clusters, which a traced call needs.

    Returns:
        (n,) from −1 to 1. A cluster of one scores 0.
    """
    x, labels = checks.as_matrix(x), checks.as_numbers(labels, "labels")
    if labels.shape != x.shape[:1]:
        raise ValueError(f"labels must have shape {x.shape[:1]}, but has {labels.shape}")
    block = min(len(x), 2**21 // len(x) + 8)
    starts = np.arange(0, len(x), block)
    if checks.is_traced(x, labels):
        score = partial(_silhouettes, x - x.mean(0), labels, block, checks.require_count(k, "k"))
        return lax.map(score, starts).ravel()[: len(x)]

    checks.require_finite(x)
    names, labels = np.unique(labels, return_inverse=True)
    if len(names) < 2:
        raise ValueError("the silhouette needs at least 2 clusters, but the labels hold 1")
    centred = x - np.median(x, axis=0).astype(np.float64)
    scaled = jax.device_put(shifted(centred / (np.abs(centred).max() or 1), 0.0))
    slots = max(64, 1 << len(names).bit_length())  # few shapes, so a new k seldom compiles
    score = partial(_silhouettes, scaled, jax.device_put(labels), block, slots)
    return np.concatenate(parallel.map_threads(score, starts))[: len(x)]


def silhouette(x: Any, labels: Any, k: int | None = None) -> Any:
    """The mean of `silhouette_samples`.

    Args:
        x: (n, d) dense rows.
        labels: (n,) each row's cluster.
        k: the number of clusters, which a traced call needs.

    Returns:
        A scalar from −1 to 1.
    """
    return silhouette_samples(x, labels, k).mean()


def calinski_harabasz(model: Model, x: Any, weights: Any = None) -> Any:
    """The variance between clusters over that within them, each for its degrees of freedom.

    Args:
        model: what `fit` returned.
        x: (n, d) the rows that it was fitted on.
        weights: (n,) and their weights.

    Returns:
        A scalar. One cluster, or one for each row, scores 0.
    """
    x = as_data(x)
    spread = total_distortion(x, as_weights(weights, x.shape[0]), model.metric)
    return parallel.precisely(_index, spread, model.distortion, model.active, x.shape[0])[()]


def total_distortion(x: Matrix, weights: Any, metric: Metric) -> Any:
    """The distortion of a single cluster."""
    xp: Any = np if is_on_host(x) and not isinstance(weights, Array) else jnp
    shares = xp.ones(x.shape[0]) if weights is None else weights.astype(float)
    shares, sparse = shares / shares.sum(), parallel.is_sparse(x)
    x = x.astype(float) if sparse or metric == "cosine" else x - x[0].astype(float)
    with jax.default_matmul_precision("highest"):
        return criteria.spread(x, (x * x) @ xp.ones(x.shape[1]), shares, metric)


def _index(total: Array, within: Array, active: Array, n: int) -> Array:
    return criteria.variance_ratio(total, within, active.sum(), n)


@partial(parallel.jit_for_threads, static_argnums=(2, 3))
def _silhouettes(x: Array, labels: Array, block: int, k: int, start: Array) -> Array:
    rows = jnp.minimum(start + jnp.arange(block), len(x) - 1)
    return criteria.silhouettes(jnp.sqrt(squared_distances(x, x[rows])), labels, rows, k)
