"""The schedule: whether work is laid out for a CPU or for an accelerator."""

from contextlib import AbstractContextManager
from typing import Literal, TypeVar

import jax

Choice = TypeVar("Choice")

override = jax.make_user_context(None)  # part of jit's cache key, and local to a thread


def schedule(name: Literal["cpu", "accelerator"]) -> AbstractContextManager[None]:
    """Override the schedule that the device in use would get.

    It sets widths, tiles and parts. It changes speed, never the random numbers, and an answer only
    by rounding.

    Args:
        name: "cpu" or "accelerator".

    Returns:
        A context manager.
    """
    if name not in ("cpu", "accelerator"):
        raise ValueError(f"the schedule must be one of cpu, accelerator, but is {name!r}")
    return override(name)


def device() -> jax.Device:
    """Where a new array goes."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    """Whether the CPU's schedule is in force."""
    return (override.value or device().platform) == "cpu"


def by_schedule(*, cpu: Choice, accelerator: Choice) -> Choice:
    """The width or the part for the schedule in force. Ask while tracing, not before."""
    return cpu if on_cpu() else accelerator


def has_float64() -> bool:
    """Whether the device in use can compute in float64. A TPU cannot."""
    return device().platform != "tpu"
