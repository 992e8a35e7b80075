"""The options of `fit`, checked."""

import numbers
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp

from unsup_jax.anomaly.matrices import Scalar
from unsup_jax.anomaly.transforms import WARPS
from unsup_jax.core import checks
from unsup_jax.core.record import Record, static

METHODS = ("ensemble", "diagonal", "full", "robust", "mixture")
RANGES = {
    "false_alarm_rate": (1e-9, 0.999),
    "shrinkage": (1e-6, 1e6),
    "support": (1e-6, 1),
    "trim": (0, 0.5),
    "tol": (0, float("inf")),
}


class Options(Record, saved_as="anomaly.options.Options"):
    """See `fit`. None and () stand for the method's own default."""

    method: str = static()
    transform: str | None = static(default=None)
    components: tuple[int, ...] = static(default=())  # ascending
    members: int | None = static(default=None)
    restarts: int | None = static(default=None)
    max_steps: int = static(default=100)
    false_alarm_rate: Scalar = 0.01
    shrinkage: Scalar | None = None
    support: Scalar = 0.1
    trim: Scalar = 0.25
    tol: Scalar = 1e-3

    def shrinkage_for(self, n: Scalar, d: int) -> Scalar:
        """By default slight, until the rows are too few to estimate the correlations."""
        if self.shrinkage is not None:
            return self.shrinkage
        return (
            min(max((d / n) ** 2, 1e-4), 1.0)
            if isinstance(n, int)
            else jnp.clip((d / n) ** 2, 1e-4, 1)
        )

    def most_gross(self, rows: Scalar) -> Scalar:
        """How many training rows may be gross anomalies. Two methods expect more than a few."""
        return rows / 10 if self.method in ("ensemble", "robust") else jnp.minimum(rows / 10, 5)


def checked_options(
    method: str,
    transform: str | None,
    components: Any,
    **values: Any,
) -> Options:
    """Numbers become Python floats, so that 1 and 1.0 share one compilation."""
    checks.require_choice(method, "method", METHODS)
    if transform is not None:
        checks.require_choice(transform, "transform", WARPS)
    if not isinstance(components, Iterable) or getattr(components, "ndim", 1) == 0:
        components = [] if components is None else [components]
    sizes = tuple(sorted({checks.require_count(k, "components") for k in components}))
    for name, value in values.items():
        if value is not None and name in RANGES:
            checks.require_between(value, name, *RANGES[name])
            values[name] = float(value) if isinstance(value, numbers.Real) else value
        elif value is not None:
            values[name] = checks.require_count(value, name)
    return Options(method, transform, sizes, **values)
