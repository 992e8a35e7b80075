"""Compiling a traced run once, and as wide as suits the device.

A sweep traces its function every time, so that it sees today's values of whatever the function
refers to. Programs are then looked up by what they compute, and their data is an argument.
"""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend import core

from unsup_jax import parallel
from unsup_jax.parallel import jaxprs
from unsup_jax.parallel.schedules import device

CUSTOM_DERIVATIVES = core.primitives.custom_jvp_call_p, core.primitives.custom_vjp_call_p


class Program:
    """One run as a pure function of its seed and values, its constants, and the sweep's key."""

    def __init__(self, traced: core.ClosedJaxpr) -> None:
        code, key = traced.jaxpr, len(traced.consts)
        variables = [*code.constvars, *code.invars]  # as inputs, so that the cache holds no data
        debug_info = code.debug_info.with_unknown_names()
        self.jaxpr = core.Jaxpr([], variables, code.outvars, code.eqns, code.effects, debug_info)
        self.structure = _structure(self.jaxpr), parallel.on_cpu(), device().platform
        shapes = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in variables]  # type: ignore[attr-defined]
        self.arguments = shapes[key + 1 :], shapes[:key], shapes[key]
        self.output_bytes = sum(out.size * out.dtype.itemsize for out in traced.out_avals)  # type: ignore[attr-defined]
        self.batched = lru_cache(self._batched)

    def __hash__(self) -> int:
        return hash(self.structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.structure == other.structure

    def run(self, inputs: list[jax.Array], constants: list[Any], key: jax.Array) -> list[jax.Array]:
        return jax.core.eval_jaxpr(self.jaxpr, [], *constants, key, *inputs)

    @cached_property
    def text(self) -> str:
        """The code in a form that is the same in any process."""
        return jax.jit(self.run).lower(*self.arguments).as_text()

    @property
    def callbacks(self) -> list[object]:
        """The Python functions whose results the program uses. Its text only numbers them."""
        equations = (equation for equation, _ in jaxprs.equations(self.jaxpr) if equation.outvars)
        return [each.params["callback"] for each in equations if "callback" in each.params]

    @cached_property
    def is_thread_safe(self) -> bool:
        return not jaxprs.may_block(self.jaxpr)

    @cached_property
    def cost(self) -> jaxprs.Cost | None:
        """None where runs must not be batched."""
        inputs, constants, key = self.arguments
        if "fry" not in key.dtype.name and key.dtype != np.uint32:
            return None  # generators other than threefry draw other numbers under vmap
        return jaxprs.cost_of(self.run, inputs, constants, key)

    def _batched(self, width: int, on_every_core: bool) -> Callable[..., list[jax.Array]]:
        def runs(inputs: list[jax.Array], *shared: Any) -> list[jax.Array]:
            if width > 1:
                return jax.vmap(self.run, (0, None, None))(inputs, *shared)
            results = self.run([each[0] for each in inputs], *shared)
            return [jax.lax.expand_dims(result, [0]) for result in results]

        jit = parallel.jit_for_threads if on_every_core else jax.jit
        return jit(parallel.split_over_devices(runs))


@lru_cache(maxsize=64)
def known(program: Program) -> Program:
    """The first program seen that computes the same, with whatever it has compiled."""
    return program


def _structure(value: Any) -> Hashable:
    """Equal for two jaxprs only if they compute the same from the same inputs."""
    if isinstance(value, tuple):
        return tuple(map(_structure, value))
    if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return value
    jaxpr = getattr(value, "jaxpr", value)
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def step(equation: core.JaxprEqn) -> Hashable:
        options: Any = tuple(equation.params.values())
        if equation.primitive in CUSTOM_DERIVATIVES:  # nothing is differentiated from here on
            options = equation.params["call_jaxpr"]
        # JAX caches a jitted function's jaxpr, so there its identity tells enough, and quickly.
        if equation.primitive is not core.primitives.jit_p:
            options = _structure(options)
        return equation.primitive, options, *map(name, [*equation.invars, *equation.outvars])

    inputs = *map(id, getattr(value, "consts", ())), *map(name, [*jaxpr.constvars, *jaxpr.invars])
    return inputs, tuple(map(step, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))
