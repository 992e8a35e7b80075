"""The one interface of every method."""

from collections.abc import Callable
from typing import Any, Literal, Self

import jax
from jax import Array
from jax.tree_util import Partial

from unsup_jax.core.record import Record, static

Stepping = Literal["compiled", "one core", "staged", "host"]
Info = dict[str, Any]
"""What a step reports: scalars by name, always with "loss"."""


class Algorithm(Record):
    """An iterative method as three pure functions, which `run` drives.

    Args:
        init: `(key, data) -> state`, a pytree of arrays.
        step: `(key, state, data) -> (state, info)`. `info` is a dict of scalars with a "loss".
        result: `(state, data) -> model`.
        loss: `(state, data) -> scalar`, which ranks restarts in place of the last step's loss.
        prepare: `data -> data`, what `run` checks or lays out once, before it compiles. The other
            functions take the data in either form.
        stepping: "compiled" puts all steps in one program. So does "one core", for operations too
            small for XLA to split over a CPU's threads. A "staged" step is made of compiled
            stages, which an eager run on a CPU calls from Python so that they can use threads.
            A "host" step cannot be compiled, and is always called from Python.

    The arguments that a `jax.tree_util.Partial` binds are traced, so new values compile nothing.
    """

    init: Callable[[Any, Any], Any]
    step: Callable[[Any, Any, Any], tuple[Any, Info]]
    result: Callable[[Any, Any], Any]
    loss: Callable[[Any, Any], Array] | None = None
    prepare: Callable[[Any], Any] | None = None
    stepping: Stepping = static(default="compiled")

    def __post_init__(self) -> None:
        for name in _FUNCTIONS:
            object.__setattr__(self, name, as_pytree(getattr(self, name)))

    @classmethod
    def of(cls, method: Record, stepping: Stepping = "compiled") -> Self:
        """The algorithm whose functions are the methods of these names that `method` has."""
        found = {name: getattr(type(method), name, None) for name in _FUNCTIONS}
        bound: dict[str, Any] = {name: f and Partial(f, method) for name, f in found.items()}
        return cls(**bound, stepping=stepping)

    def replace(self, **changes: Any) -> Self:
        """A copy with some functions changed.

        A new function is given the data as it was passed. One that only wraps the old can keep the
        quicker and more exact prepared form, with `prepare=algorithm.prepare`.
        """
        return super().replace(**{"prepare": None} | changes)


_FUNCTIONS = ("init", "step", "result", "loss", "prepare")


def as_pytree(function: Any) -> Any:
    """`function` in a form that can be an argument of a compiled program."""
    is_leaf = jax.tree_util.all_leaves([function])
    return Partial(function) if callable(function) and is_leaf else function
