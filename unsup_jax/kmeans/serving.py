"""Entry: the textbook's steps on the user's arrays, and a fitted model on new rows."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.kmeans import formulas, requests
from unsup_jax.kmeans.centring import narrowed, origin_of, precision_of, shifted
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import (
    as_data,
    as_weights,
    in_order,
    is_in_program,
    require_values,
    zero_row,
)
from unsup_jax.kmeans.layout import lay_out
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.nearest import nearest


def assign(x: Any, centroids: Any) -> Array:
    """Find each row's nearest centroid.

    Args:
        x: (n, d) rows, in any form that `fit` takes.
        centroids: (k, d).

    Returns:
        (n,) the centroids' numbers; the lowest, in a tie.
    """
    return _labels(x, _Centroids.of(centroids))


def update(x: Any, labels: Any, k: int, weights: Any = None) -> Array:
    """Move each centroid to the mean of its rows. An empty one moves to the worst-served row.

    Args:
        x: (n, d) dense rows.
        labels: (n,) each row's cluster, from 0 to k − 1.
        k: the number of clusters.
        weights: (n,) how many times each row counts.

    Returns:
        (k, d) centroids.
    """
    x, labels = checks.as_matrix(x), checks.as_numbers(labels, "labels")
    k, weights, origin = checks.require_count(k, "k"), as_weights(weights, len(x)), origin_of(x)
    if labels.shape != x.shape[:1]:
        raise ValueError(f"labels must have shape {x.shape[:1]}, but has {labels.shape}")
    if parallel.is_traced():
        return _update(shifted(x, origin), labels, weights, k) + origin
    checks.require_finite(x)
    for label in (labels.min(), labels.max()):
        checks.require_between(label, "every label", 0, k - 1)
    with precision_of(x):
        means = np.asarray(_update(shifted(x, origin) if origin.any() else x, labels, weights, k))
    return narrowed(means + origin)


def distortion(x: Any, centroids: Any, weights: Any = None) -> Array:
    """The mean squared distance from a row to its nearest centroid. It can be differentiated.

    Args:
        x: (n, d) rows.
        centroids: (k, d).
        weights: (n,) how many times each row counts.

    Returns:
        A scalar.
    """
    inertia, total_weight = _inertia_and_weight(x, _Centroids.of(centroids), weights)
    return inertia / total_weight


def predict(model: Model, x: Any) -> Array:
    """Assign new rows to a model's clusters.

    Args:
        model: what `fit` returned.
        x: (n, d) rows, in any form that `fit` takes.

    Returns:
        (n,) each row's cluster.
    """
    return _labels(in_order(x, model.columns), _Centroids.of(model))


def distances(model: Model, x: Any) -> Array:
    """The distance from each row to each centroid: Euclidean, or 1 − cosine.

    Args:
        model: what `fit` returned.
        x: (n, d) rows.

    Returns:
        (n, k). Its gradient is 0 where a row equals a centroid.
    """
    x, centroids = in_order(x, model.columns), _Centroids.of(model)
    if parallel.is_sparse(x):
        return _on_sparse(requests.sparse_distances, x, None, centroids)
    if is_in_program(x):
        x, values = _about_one_origin(x, centroids)
        return requests.block_distances(x, None, values, metric=model.metric)
    rows = _rows_for(x, centroids)
    with precision_of(centroids.values, rows.take([0])[0]):
        found = rows.map(
            requests.block_distances, centroids.values.astype(float), metric=model.metric
        )
    return _checked(found, rows, model.metric)


def score(model: Model, x: Any, weights: Any = None) -> Array:
    """Minus the inertia, so that higher is better, as in scikit-learn.

    Args:
        model: what `fit` returned.
        x: (n, d) rows.
        weights: (n,) how many times each row counts.

    Returns:
        A scalar.
    """
    return -_inertia_and_weight(in_order(x, model.columns), _Centroids.of(model), weights)[0]


class _Centroids(NamedTuple):
    values: Any
    residuals: Any
    metric: Metric

    @classmethod
    def of(cls, given: Any) -> "_Centroids":
        if isinstance(given, Model):
            return cls.of(given.centroids)._replace(residuals=given.residuals, metric=given.metric)
        values = checks.as_matrix(given, "centroids")
        checks.require_finite(values, "centroids")
        return cls(values, None, "euclidean")


def _labels(x: Any, centroids: _Centroids) -> Any:
    if parallel.is_sparse(x):
        return _on_sparse(requests.sparse_labels, x, None, centroids)
    if is_in_program(x):
        x, values = _about_one_origin(x, centroids)
        return requests.labels(x, values, centroids.metric)
    return nearest(_rows_for(x, centroids), centroids.values, centroids.metric)


def _inertia_and_weight(x: Any, centroids: _Centroids, weights: Any) -> tuple[Any, Any]:
    if parallel.is_sparse(x):
        return _on_sparse(requests.sparse_inertia, x, weights, centroids)
    if is_in_program(x):
        x, values = _about_one_origin(x, centroids)
        weights = np.ones(len(x)) if weights is None else as_weights(weights, len(x))
        return requests.inertia(x, weights, values, centroids.metric)
    weights = None if weights is None else checks.as_numbers(weights, "weights")
    rows = _rows_for(x, centroids, weights)
    errors = nearest(rows, centroids.values, centroids.metric, squared=True)
    with rows.together():
        own = np.einsum("n,n", rows.own_weights, errors), rows.own_weights.sum(dtype=np.float64)
    inertia, weight = rows.total(own)
    return inertia / (1 + (centroids.metric == "cosine")), weight


def _about_one_origin(x: Any, centroids: _Centroids) -> tuple[Array, Array]:
    """Rows and centroids for a program. What the host holds is centred before it is narrowed."""
    x, (values, residuals, metric) = as_data(x), centroids
    _require_columns(x, values)
    known = [each for each in (values, x) if isinstance(each, np.ndarray)]
    origin = origin_of(known[0]) if known and metric == "euclidean" else np.zeros(1)
    if residuals is not None and not known:
        origin = lax.stop_gradient(values[0])
    elif not origin.any():
        return x, values
    values = shifted(values, origin)
    return shifted(x, origin), values if residuals is None else values + residuals


def _rows_for(x: Any, centroids: _Centroids, weights: Any = None) -> parallel.Rows:
    """Not checked for NaN, which would cost a pass: a fault shows in the result."""
    x = x if parallel.needs_blocks(x) else parallel.Rows(as_data(x))
    _require_columns(rows := parallel.as_rows(x, weights), centroids.values)
    return rows.replace(checked=False)


def _require_columns(x: Any, centroids: Any) -> None:
    if x.shape[1] != centroids.shape[1]:
        raise ValueError(f"x has {x.shape[1]} columns, but the centroids {centroids.shape[1]}")


def _checked(result: Any, rows: parallel.Rows, metric: Metric) -> Any:
    if not np.isfinite(np.max(result)):
        require_sound(rows, metric)
    return result


def require_sound(rows: parallel.Rows, metric: Metric) -> None:
    """Refuse NaN, infinity and, for cosines, a row of zeros."""
    rows.require_finite()
    if metric == "cosine":
        filled = rows.map(_any_entry)
        with rows.together():
            if not filled.all():
                raise zero_row("x", rows.own[filled.argmin()])


def _any_entry(block: Array, weights: Array) -> Array:
    return block.any(1)


@partial(jax.jit, static_argnames="k")
def _update(x: Array, labels: Array, weights: Array | None, k: int) -> Array:
    x, labels = x.astype(float), labels.astype(jnp.int32)
    weights = jnp.ones_like(x[:, 0]) if weights is None else weights.astype(x.dtype)
    means = formulas.update(x, labels, k, weights)
    return jnp.where(((labels < 0) | (labels >= k)).any(), jnp.nan, means)


def _on_sparse(function: Any, x: Any, weights: Any, centroids: _Centroids) -> Any:
    """An eager call works in float64, since sparse distances are expanded about 0."""
    x, (values, _, metric) = as_data(x), centroids
    _require_columns(x, values)
    weights = as_weights(weights, x.shape[0])
    if parallel.is_traced():
        return function(lay_out(x, weights, metric), values.astype(float), metric)
    require_values(x, metric)
    with precision_of(np.zeros(1)):
        return jax.device_get(function(lay_out(x, weights, metric), values.astype(float), metric))
