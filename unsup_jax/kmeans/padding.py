"""Giving small jobs a few shared shapes. They run in milliseconds, but compile in over a second."""

from typing import Any

import numpy as np

from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.origin import shifted
from unsup_jax.kmeans.restarts import Job
from unsup_jax.parallel.arrays import namespace

ROW_COUNTS = (256, 1024)
FEW_COLUMNS = 8
FEW_CLUSTERS = 16
SMALL_TABLE = 2**18  # numbers


def prepare(job: Job, origin: Any) -> Job:
    """The job as the compiled program takes it: padded, about `origin`, in JAX's precision."""
    (n, d), x, weights, capacity = job.x.shape, job.x, job.weights, job.capacity
    if n * d <= SMALL_TABLE:
        capacity = max(capacity, FEW_CLUSTERS)
    if n <= ROW_COUNTS[-1]:
        rows, d = min(count for count in ROW_COUNTS if count >= n), max(d, FEW_COLUMNS)
        x = _pad(_pad(x, (rows, x.shape[1]), "edge"), (rows, d))
        weights = _pad(np.ones(n) if weights is None else weights, (rows,))
        origin = _pad(origin, (d,))
    return job.replace(
        x=shifted(x, origin),
        weights=None if weights is None else shifted(weights, np.zeros(1)),
        starts=None if job.starts is None else shifted(_pad(job.starts, (capacity, d)), origin),
        capacity=capacity,
    )


def trim(model: Model, job: Job) -> Model:
    """The model of a prepared job, cut back to the shapes of `job`."""
    (n, d), k = job.x.shape, job.capacity
    return model.replace(
        centroids=model.centroids[:k, :d], labels=model.labels[:n], active=model.active[:k]
    )


def _pad(array: Any, shape: tuple[int, ...], mode: str = "constant") -> Any:
    xp = namespace(array)
    return xp.pad(array, [(0, extra) for extra in np.subtract(shape, array.shape)], mode)
