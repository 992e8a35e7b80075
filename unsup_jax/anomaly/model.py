"""What `fit` returns."""

from typing import Any

import jax
from jax import Array

from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.gaussians import Gaussians, covariances
from unsup_jax.anomaly.transforms import WARPS, Transform
from unsup_jax.core.precision import in_float64
from unsup_jax.core.record import Record, static

_covariances = in_float64(covariances)


class Model(Record, saved_as="anomaly.Model"):
    """A density and its threshold. Move the threshold with `model.replace(log_epsilon=...)`."""

    method: str = static()
    density: Density
    log_epsilon: Any
    history: Array | None  # a mixture's mean log-likelihood before each step, then NaN
    converged: Any
    failed: Any  # a traced fit met NaN or infinity

    @property
    def transform(self) -> str | None:
        """The `transform` that `fit` was given."""
        warp = self.density.transform.warp
        return next((name for name, kind in WARPS.items() if isinstance(warp, kind)), None)

    @property
    def n_features(self) -> int:
        return self.density.transform.origin.shape[-1]

    @property
    def weights(self) -> Array:
        """(components,). A component that BIC did not want has weight 0."""
        return self._only_member.weights

    @property
    def means(self) -> Array:
        """(components, columns), in the user's units."""
        return self._unwarped.origin + self._unwarped.scale * self._only_member.means

    @property
    def covariances(self) -> Array:
        """(components, columns, columns), in the user's units."""
        scale = self._unwarped.scale
        return _covariances(self._only_member) * scale * scale[:, None]

    @property
    def metrics(self) -> dict[str, Any]:
        return {"log_epsilon": self.log_epsilon, "converged": self.converged}

    @property
    def _only_member(self) -> Gaussians:
        if self.density.support is not None:
            raise ValueError("an ensemble is many mixtures: see model.density.gaussians")
        return jax.tree.map(lambda leaf: leaf[0], self.density.gaussians)

    @property
    def _unwarped(self) -> Transform:
        if self.density.transform.warp is not None:
            raise ValueError("the model is Gaussian only after its transform: see model.density")
        return self.density.transform
