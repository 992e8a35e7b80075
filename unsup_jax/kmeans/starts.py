"""Entry: the user's own starting centroids, as an array or a function."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.algorithm import as_pytree
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.centring import shifted
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import Matrix, require_values
from unsup_jax.kmeans.table import Table, given


def with_starts(table: Table, init: Any, x: Matrix, k: int, capacity: int, metric: Metric) -> Table:
    """`table` with the centroids that `init` is or gives, if any."""
    if init is None:
        return table
    frame = _Frame(table.origin, (k, x.shape[1]), (capacity, len(table.centre)), metric)
    if not callable(init):
        return table.starting_on(frame.fit(init))
    # SciPy's matrices cannot be arguments of a compiled program.
    source = Partial(lambda: x) if hasattr(x, "indptr") else Partial(given, x)
    return table.replace(starts=Partial(_called, as_pytree(init), source, frame))


def as_dense(starts: Any) -> Any:
    return checks.as_numbers(starts.todense() if parallel.is_sparse(starts) else starts, "init")


def as_starts(starts: Any, shape: tuple[int, int], metric: Metric) -> Any:
    starts = as_dense(starts)
    if starts.shape != shape:
        raise ValueError(f"init must have shape (k, columns) = {shape}, but has {starts.shape}")
    if isinstance(starts, np.ndarray):
        require_values(starts, metric, "init")
    if metric == "cosine":
        starts = starts.astype(float)
        starts = starts / (starts * starts).sum(1, keepdims=True) ** 0.5
    return starts


class _Frame(Record):
    """Brings centroids to a table's origin and padded shape."""

    origin: Array | None
    shape: tuple[int, int] = static()
    padded: tuple[int, int] = static()
    metric: Metric = static()

    def fit(self, starts: Any) -> Array:
        starts = as_starts(starts, self.shape, self.metric)
        widths = [(0, extra) for extra in np.subtract(self.padded, self.shape)]
        starts = (np if isinstance(starts, np.ndarray) else jnp).pad(starts, widths)
        starts = shifted(starts, 0.0 if self.origin is None else self.origin)
        return starts * (np.arange(self.padded[0]) < self.shape[0])[:, None]


def _called(
    init: Callable[..., Any], source: Callable[..., Any], frame: _Frame, key: Array
) -> Array:
    return frame.fit(init(key, source(), frame.shape[0]))
