"""A sweep's settings, outputs and circumstances as plain data, for tables and files."""

import dataclasses
import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from unsup_jax import __version__
from unsup_jax.core.driver import Run
from unsup_jax.core.record import Record
from unsup_jax.parallel.schedules import by_schedule, device
from unsup_jax.sweeps.groups import Job
from unsup_jax.sweeps.outcomes import fields_of

LONGEST_LABEL = 1000
DATA = np.ndarray | np.generic | jax.Array | int | float | str | None


def provenance(job: Job, hardware: dict[str, Any]) -> dict[str, Any]:
    """What it takes to repeat the sweep, in JSON's types."""
    packages = {name: version(name) for name in ("jax", "jaxlib", "numpy", "flax", "optax")}
    return {
        "function": getattr(job.function, "__qualname__", type(job.function).__name__),
        "key": np.asarray(jax.random.key_data(job.key)).tolist(),
        "seeds": len(job.seeds) if isinstance(job.seeds, range) else job.seeds,
        "axes": {name: labels(values) for name, values in job.space.axes.items()},
        "fixed": {name: labels([value])[0] for name, value in job.space.fixed.items()},
        "versions": {"unsup_jax": __version__, "python": platform.python_version()} | packages,
    } | hardware


def hardware() -> dict[str, Any]:
    """Where and in what precision a sweep would run now."""
    return {
        "device": device().device_kind,
        "schedule": by_schedule(cpu="cpu", accelerator="accelerator"),
        "devices": jax.device_count(),
        "processes": jax.process_count(),
        "float": np.dtype(jax.dtypes.canonicalize_dtype(float)).name,
    }


def as_data(value: Any) -> Any:
    """`value` as a file can hold it: a class of the user's as a dict, and code as its name."""
    if isinstance(value, Run):  # to be read, not continued
        return value.replace(model=as_data(value.model), state=as_data(value.state), team=None)
    if isinstance(value, DATA) or (isinstance(value, Record) and value.saved_as):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(as_data, value))
    if isinstance(value, Mapping) or fields_of(value):
        parts = value if isinstance(value, Mapping) else fields_of(value)
        return {name: as_data(part) for name, part in parts.items()}
    return _text(value)


def labels(values: list[Any]) -> list[Any]:
    """Values as a column can hold them. Of configs, the fields that differ stand for the whole."""
    if all(isinstance(value, int | float | str | None) for value in values):
        return values
    if len(values) > 1 and len(set(map(type, values))) == 1 and dataclasses.is_dataclass(values[0]):
        fields = [{name: _text(part) for name, part in vars(value).items()} for value in values]
        differing = [name for name in fields[0] if len({each[name] for each in fields}) > 1]
        return [", ".join(f"{name}={each[name]}" for name in differing) for each in fields]
    texts = [_text(value) for value in values]
    is_telling = len(set(texts)) == len(texts)
    return texts if is_telling else [f"{text} #{place}" for place, text in enumerate(texts)]


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | jax.Array):
        return " ".join(np.array2string(np.asarray(value), threshold=12).split())
    text = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if " at 0x" in text else " ".join(text.split())[:LONGEST_LABEL]
