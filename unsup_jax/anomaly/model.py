"""Entry: what `fit` returns, and its parameters in the user's units."""

import jax
import numpy as np
from jax import Array

from unsup_jax.anomaly.categories import Categories
from unsup_jax.anomaly.data import Values, has_tracers, widened
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.gaussians import Gaussians, covariances
from unsup_jax.anomaly.streams import Memory
from unsup_jax.anomaly.transforms import WARPS, Transform
from unsup_jax.core.precision import in_float64
from unsup_jax.core.record import Record, static

_covariances = in_float64(covariances)


class Columns(Record, saved_as="anomaly.model.Columns"):
    """What a model takes from a data frame, by name. A time may count as an hour and a weekday."""

    names: tuple[str, ...] = static()  # all, in the order of the training frame
    numbers: tuple[str, ...] = static()
    hours: tuple[str, ...] = static()
    categories: tuple[str, ...] = static()
    weekdays: tuple[str, ...] = static()
    values: tuple[tuple[str, ...], ...] = static()  # those that each category is known to have
    day_first: tuple[tuple[str, bool], ...] = static(default=())  # where a file's dates showed it

    @property
    def sizes(self) -> tuple[int, ...]:
        """See `Categories`."""
        return 1, *(len(values) + 1 for values in self.values), *(8 for _ in self.weekdays)


class Encoded(Record):
    """A data frame as arrays."""

    columns: Columns
    x: Values  # the numbers, then the cosine and sine of each hour; if neither, a column of 0
    codes: Values  # the categories, then the weekdays; see `Categories`


class Model(Record, saved_as="anomaly.Model"):
    """A density and its threshold. Move the threshold with `model.replace(log_epsilon=...)`."""

    method: str = static()
    density: Density
    log_epsilon: Values
    history: Array | None  # a mixture's mean log-likelihood before each step, then NaN
    converged: Values
    failed: Values  # traced rows held NaN or infinity, or varied too little for their type
    columns: Columns | None = None  # if it was fitted on a data frame
    categories: Categories | None = None
    memory: Memory | None = None  # what `update` needs

    def flags(self, scores: Array) -> Array:
        """Which of these values of `score` are anomalies."""
        return scores < self.log_epsilon

    @property
    def transform(self) -> str | None:
        """The `transform` that `fit` was given."""
        warp = self.density.transform.warp
        return next((name for name, kind in WARPS.items() if isinstance(warp, kind)), None)

    @property
    def n_features(self) -> int:
        """The columns of the density."""
        return self.density.transform.origin.shape[-1]

    @property
    def weights(self) -> Array:
        """(components,). A component that BIC did not want has weight 0."""
        return self.mixture.weights

    @property
    def means(self) -> Array:
        """(components, columns), in the user's units."""
        transform, offsets = self._unwarped, self._unwarped.scale * self.mixture.means
        return transform.origin + (offsets if has_tracers(offsets) else np.asarray(offsets))

    @property
    def covariances(self) -> Array:
        """(components, columns, columns), in the user's units."""
        scale = self._unwarped.scale
        return _covariances(self.mixture) * scale * scale[:, None]

    @property
    def metrics(self) -> dict[str, Values]:
        return {"log_epsilon": self.log_epsilon, "converged": self.converged}

    @property
    def mixture(self) -> Gaussians:
        """The Gaussians, in the units of `features`."""
        if self.density.support is not None:
            raise ValueError("an ensemble is many mixtures: see model.density.gaussians")
        return jax.tree.map(lambda leaf: leaf[0], self.density.gaussians)

    @property
    def _unwarped(self) -> Transform:
        if self.density.transform.warp is not None:
            raise ValueError("the model is Gaussian only after its transform: see model.density")
        return widened(self.density.transform)
