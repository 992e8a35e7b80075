"""Using a fitted model on new rows."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.core import checks
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.origin import precision_of
from unsup_jax.kmeans.points import squared_distances
from unsup_jax.kmeans.steps import assign, inertia_and_weight, rows_for


def predict(model: Model, x: Any) -> Any:
    """(n,) each row's cluster."""
    return assign(x, model.centroids)


def distances(model: Model, x: Any) -> Any:
    """(n, k) the distance from each row to each centroid."""
    if checks.is_traced(model, x):
        return _distances(
            checks.as_matrix(x, columns=model.centroids.shape[1]), None, model.centroids
        )
    centroids = np.asarray(model.centroids)
    rows = rows_for(x, centroids)
    with precision_of(centroids, rows.take([0])[0]):
        return rows.map(_distances, centroids.astype(float))


def score(model: Model, x: Any, weights: Any = None) -> Any:
    """Minus the inertia of `x`, so that higher is better, as in scikit-learn."""
    return -inertia_and_weight(x, model.centroids, weights)[0]


def _distances(block: Array, weights: Array | None, centroids: Array) -> Array:
    return jnp.sqrt(squared_distances(block, centroids))
