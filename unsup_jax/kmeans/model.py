"""Entry: what a fit returns."""

import numpy as np
from jax import Array
from jax.core import Tracer

from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.formulas import Metric


class Model(Record, saved_as="kmeans.Model"):
    """A clustering. Clusters are numbered by their first row, or as the given starts were."""

    centroids: Array  # (k, d); NumPy float64 where float32 is too coarse
    labels: Array  # (n,) each row's nearest centroid
    active: Array  # (k,) False for a dropped cluster, which an eager call trims away
    inertia: Array  # the weighted sum of squared distances, or of 1 − cosine
    distortion: Array  # the inertia over the total weight
    restart_distortions: Array  # (restarts,)
    steps: Array  # of the winner's last run of Lloyd
    converged: Array
    failed: Array  # under a trace: x was not finite, too coarse, or had too few distinct rows
    residuals: Array | None = None  # (k, d) under a trace, the digits that `centroids` cannot hold
    metric: Metric = static(default="euclidean")
    columns: tuple[str, ...] | None = static(default=None)  # of a data frame that it was fitted on

    def __post_init__(self) -> None:
        """A model that leaves a trace gets its digits back."""
        parts = self.centroids, self.residuals
        concrete = (isinstance(a, Array | np.ndarray) and not isinstance(a, Tracer) for a in parts)
        if all(concrete) and self.centroids.dtype == np.float32:
            object.__setattr__(self, "centroids", np.add(*map(np.asarray, parts), dtype=np.float64))
            object.__setattr__(self, "residuals", np.zeros(self.centroids.shape, np.float32))

    @property
    def metrics(self) -> dict[str, Array]:
        return {"inertia": self.inertia, "distortion": self.distortion}
