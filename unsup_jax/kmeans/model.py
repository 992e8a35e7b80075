"""What a fit returns."""

from typing import Any

from jax import Array

from unsup_jax.core.record import Record


class Model(Record, saved_as="kmeans.Model"):
    """A clustering. Clusters are numbered by their first row, or as the given starts were."""

    centroids: Any  # (k, d); NumPy float64 where a plain call needed more than float32
    labels: Array  # (n,) each row's nearest centroid
    active: Array  # (k,) False for a dropped cluster, which a plain call trims away
    inertia: Array  # the weighted sum of squared distances
    distortion: Array  # the inertia over the total weight
    restart_distortions: Array  # (restarts,)
    steps: Array  # of the winner's last run of Lloyd
    converged: Array
    failed: Array  # under a trace: the input was not finite, or had too few distinct rows

    @property
    def metrics(self) -> dict[str, Array]:
        return {"inertia": self.inertia, "distortion": self.distortion}
