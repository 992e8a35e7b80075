"""Entry: from the clustering of a `Table` to a `Model` of the user's own rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.kmeans.formulas import squared_norm
from unsup_jax.kmeans.lloyd import Lloyd
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.search import Clustering
from unsup_jax.kmeans.table import Table


def host_model(found: Clustering, losses: Any, table: Table, lloyd: Lloyd, k: int) -> Model:
    """Without dropped clusters, and with float64 centroids. It compiles nothing."""
    as_given = found.distortion, losses, found.steps, found.converged
    found, (n, d) = jax.tree.map(np.asarray, found), table.shape
    labels = np.concatenate(found.labels)
    labels = labels[:n] if table.places is None else labels[np.asarray(table.places)]
    order = np.flatnonzero(found.active)
    if table.starts is None:
        order = order[np.argsort(first_rows(labels, found.active)[order], kind="stable")]
    numbers: Any = np.zeros(len(found.active), np.int32)
    numbers[order] = np.arange(len(order))
    centroids = found.centroids[order, :d]
    if table.origin is not None:
        centroids = centroids + np.asarray(table.origin, np.float64)[:d]
    inertia = found.distortion * np.asarray(table.weight)
    failed = ~np.isfinite(inertia) | np.asarray(lloyd.relocates) & (len(order) < k)
    labels, active = numbers.take(labels), found.active[order]
    return Model(centroids, labels, active, inertia, *as_given, failed, metric=lloyd.metric)


def first_rows(labels: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Where each cluster first appears, or past the end."""
    firsts, start, size = np.full(len(active), np.iinfo(np.int64).max // 2), 0, 1024
    while start < len(labels) and firsts[active].max(initial=0) > start:
        piece = labels[start : start + size]
        np.minimum.at(firsts, piece, np.arange(start, start + len(piece)))
        start, size = start + size, min(2 * size, 2**20)
    return firsts


def resolves(
    centroids: np.ndarray, distortion: float, inertia: float, sparse: bool = False
) -> bool:
    """Whether float32's rounding at these centroids is far below the clusters' radius."""
    eps = np.finfo(np.float32).eps
    if not (min(inertia, distortion) > 1e-24 and inertia < 1e33):
        return False
    if sparse:  # their distances are expanded about 0
        return bool(eps * np.einsum("kd,kd->k", centroids, centroids).max() < 1e-4 * distortion)
    return bool(eps * np.abs(centroids).max() < 3e-3 * distortion**0.5)


@partial(jax.jit, static_argnames=("k", "exact"))
def device_model(
    found: Clustering, losses: Array, table: Table, lloyd: Lloyd, k: int, exact: bool
) -> Model:
    """`host_model` in fixed shapes. `exact` says that the rows were centred before narrowing."""
    (n, d), slots = table.shape, jnp.arange(len(found.masses), dtype=jnp.int32)
    labels = jnp.concatenate(found.labels)
    labels = labels[:n] if table.places is None else labels[table.places]
    places = slots
    if table.starts is None:
        places = jnp.full_like(slots, n).at[labels].min(jnp.arange(n, dtype=jnp.int32))
    places = jnp.where(found.active, places, n + len(slots) + slots)
    ranks = (places < places[:, None]).sum(1, dtype=jnp.int32)
    active = slots[:k] < found.active.sum()
    offsets = jnp.zeros_like(found.centroids).at[ranks].set(found.centroids)[:k, :d]
    # A dropped cluster repeats the first, which wins every tie, so it is never predicted.
    offsets = jnp.where(active[:, None], offsets, offsets[0])

    origin = jnp.zeros_like(table.centre) if table.origin is None else table.origin
    centroids, residuals = offsets + origin[:d], None
    if exact:  # The maximum keeps XLA from cancelling the origin before anything is rounded.
        residuals = offsets - (jnp.maximum(centroids, jnp.finfo(offsets.dtype).min) - origin[:d])
    inertia = found.distortion * table.weight
    failed = ~jnp.isfinite(inertia) | lloyd.relocates & (active.sum() < k)
    failed |= too_coarse(found, found.centroids + (0 if exact else origin))
    shared = found.distortion, losses, found.steps, found.converged, failed, residuals
    return Model(centroids, ranks[labels], active, inertia, *shared, lloyd.metric)


def too_coarse(found: Clustering, positions: Array) -> Array:
    """Whether, for over a hundredth of the weight, floats lie a tenth of a radius apart or more."""
    spacings = jnp.finfo(positions.dtype).eps / 2 * jnp.abs(positions).max(1)
    apart = jnp.where(found.active, squared_norm(positions - positions[found.masses.argmax()]), 0)
    # Rounding may have left each cluster a single point. Then judge by how far apart they are.
    radius = jnp.sqrt(jnp.where(found.distortion > 0, found.distortion, apart.max() / 1e4))
    coarse = (spacings > radius / 10) & (radius > 0)
    return jnp.where(coarse, found.masses, 0).sum() > found.masses.sum() / 100


def with_gradient(model: Model, formula: Callable[..., Any], *arguments: Any) -> Model:
    """`model`, with the derivatives of the centroids, inertia and distortion of `formula`."""
    found = _differing_as(formula, (model.centroids, model.inertia, model.distortion), arguments)
    return model.replace(centroids=found[0], inertia=found[1], distortion=found[2])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differing_as(formula: Callable[..., Any], values: Any, arguments: Any) -> Any:
    return values


@_differing_as.defjvp
def _tangents(formula: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    return _differing_as(formula, *primals), jax.jvp(formula, primals[1], tangents[1])[1]
