"""The options of `fit`, checked."""

from collections.abc import Iterable
from typing import Any

import jax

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


class Options(Record):
    """See `fit`. None and () stand for the method's own default."""

    method: str = static()
    transform: str | None = static()
    components: tuple[int, ...] = static()  # ascending
    members: int = static()
    restarts: int | None = static()
    max_steps: int = static()
    false_alarm_rate: Any
    shrinkage: Any
    support: Any
    trim: Any
    tol: Any

    def shrinkage_for(self, n: int, d: int) -> Any:
        """By default slight, until the rows are too few to estimate the correlations."""
        return min(max((d / n) ** 2, 1e-4), 1.0) if self.shrinkage is None else self.shrinkage


def checked_options(
    method: str,
    transform: str | None,
    components: Any,
    counts: dict[str, Any],
    numbers: dict[str, Any],
) -> Options:
    """Numbers become Python floats unless traced, so that 1 and 1.0 share one compilation."""
    checks.require_choice(method, "method", METHODS)
    if transform is not None:
        checks.require_choice(transform, "transform", WARPS)
    if not isinstance(components, Iterable) or getattr(components, "ndim", 1) == 0:
        components = [] if components is None else [components]
    sizes = tuple(sorted({checks.require_count(k, "components") for k in components}))
    for name, value in counts.items():
        counts[name] = None if value is None else checks.require_count(value, name)
    for name, value in numbers.items():
        if value is not None and not isinstance(value, jax.core.Tracer):
            checks.require_between(value, name, *RANGES[name])
            numbers[name] = float(value)
    return Options(method, transform, sizes, **counts, **numbers)
