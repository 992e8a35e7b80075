"""Reading metrics and a status from whatever a swept function returns."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np


class Outcome(NamedTuple):
    metrics: dict[str, float]
    failure: str | None  # why none of the metrics counts: the run raised, or says that it failed
    output: Callable[[], Any] | None = None  # None: another process has it, or it was not kept
    error: Exception | None = None

    @property
    def trouble(self) -> str | None:
        """The first metric that is not finite, or else the failure."""
        faults = (f"{name} is {x}" for name, x in self.metrics.items() if not math.isfinite(x))
        return next(faults, self.failure)


def read_scalars(output: object) -> dict[str, Any]:
    """The named scalars in `output`, `failed` flags among them. Traceable."""
    return dict(_scalars(output, ()))


def judge(output: Callable[[], Any], scalars: Mapping[str, float]) -> Outcome:
    """Tell a run's `failed` flags from its metrics."""
    metrics = {name: x for name, x in scalars.items() if name.rpartition(".")[2] != "failed"}
    failed = any(x for name, x in scalars.items() if name not in metrics)
    return Outcome(metrics, "its status is failed" if failed else None, output)


def raised(error: Exception) -> Outcome:
    return Outcome({}, describe(error), lambda: None, error)


def look_up(output: Any, path: str) -> Any:
    """The part of an output at a dotted path, such as "agent.history.loss"."""
    if isinstance(output, Mapping) and path in output:
        return output[path]
    for name in path.split("."):
        parts = output if isinstance(output, Mapping) else fields_of(output)
        if name not in parts:
            raise ValueError(f"the runs gave no {path!r}: in place of {name} are {list(parts)}")
        output = parts[name]
    return output


def fields_of(value: Any) -> dict[str, Any]:
    """The parts of a tuple or a dataclass, by name."""
    if isinstance(value, tuple):
        return dict(zip(map(str, getattr(value, "_fields", range(len(value)))), value, strict=True))
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields}


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _scalars(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if _is_scalar(value):
        yield ".".join(path) or "value", value
    for name, part in _parts(value).items():
        yield from _scalars(part, (*path, str(name)))


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple):
        return fields_of(value)
    if not dataclasses.is_dataclass(value):
        return {}
    status = {"failed": value.failed} if hasattr(value, "failed") else {}
    if (metrics := getattr(value, "metrics", None)) is not None:
        return {**metrics, **status}
    fields = [field.name for field in dataclasses.fields(value) if not field.metadata.get("static")]
    parts = {name: getattr(value, name) for name in fields}
    return {name: part for name, part in parts.items() if _is_scalar(part)} | status


def _is_scalar(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        kinds = (np.floating, np.integer, np.bool_, jax.dtypes.bfloat16)
        return value.ndim == 0 and any(jax.dtypes.issubdtype(value.dtype, kind) for kind in kinds)
    return isinstance(value, int | float)
