"""Compiling a traced run once, and as wide as suits the device.

A sweep traces its function every time, so that it sees today's values of whatever the function
refers to. Programs are then looked up by what they compute, and their data is an argument.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from unsup_jax import parallel

# On a CPU, vmap pays while a whole batch stays in cache, or when the runs share most of their work.
CACHE_BYTES, NARROWEST_BATCH = 2**18, 8
SHARING_BYTES = 2**26
LIVE_ARRAYS = 16  # on an accelerator, leave room for this many copies of the largest array
PROBE_WIDTH = 1_000_003  # a prime, so only a batched array's size is a multiple of it
GUESSED_TRIPS = 10  # of a while loop
LAPACK = {value for value in vars(jax.lax.linalg).values() if isinstance(value, core.Primitive)}
CUSTOM_DERIVATIVES = core.primitives.custom_jvp_call_p, core.primitives.custom_vjp_call_p


class _Cost(NamedTuple):
    largest_array: int  # bytes, among the arrays of which each run has its own
    own_work: int  # bytes that each run computes
    shared_work: int  # bytes that depend on no seed or setting, which a batch computes once

    @classmethod
    def of(cls, batch: core.Jaxpr) -> "_Cost":
        largest, own, shared = 1, 0, 0
        for equation, times in _equations(batch):
            arrays = [v.aval for v in equation.outvars if isinstance(v.aval, jax.core.ShapedArray)]
            for size in (array.size * array.dtype.itemsize for array in arrays):
                if size * times % PROBE_WIDTH:
                    shared += size * times
                else:  # batched, or in a loop over the batch
                    own += size * times // PROBE_WIDTH
                    largest = max(largest, size if size % PROBE_WIDTH else size // PROBE_WIDTH)
        return cls(largest, own, shared)


class Program:
    """One run as a pure function of its seed and values, its constants, and the sweep's key."""

    def __init__(self, traced: core.ClosedJaxpr) -> None:
        code, key = traced.jaxpr, len(traced.consts)
        variables = [*code.constvars, *code.invars]  # as inputs, so that the cache holds no data
        debug_info = code.debug_info.with_unknown_names()
        self.jaxpr = core.Jaxpr([], variables, code.outvars, code.eqns, code.effects, debug_info)
        self.structure = _structure(self.jaxpr)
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

    def width(self, runs: int) -> int:
        """How many of `runs` one device should compute at a time. It is a power of two."""
        runs = math.ceil(runs / jax.process_count() / jax.local_device_count())
        if runs == 1 or (cost := self.cost) is None:
            return 1
        if cost.shared_work < runs * cost.own_work:  # else a second core would mostly repeat it
            runs = math.ceil(runs / max(parallel.core_count() // jax.local_device_count(), 1))
        if not parallel.on_cpu():
            room = parallel.device_memory() // LIVE_ARRAYS
        elif cost.shared_work > cost.own_work:
            room = SHARING_BYTES
        elif cost.largest_array * NARROWEST_BATCH <= CACHE_BYTES:
            room = CACHE_BYTES
        else:
            return 1
        fitting = max(room // cost.largest_array, 1)
        return 1 << min((runs - 1).bit_length(), fitting.bit_length() - 1)

    @cached_property
    def text(self) -> str:
        """The code in a form that is the same in any process."""
        return jax.jit(self.run).lower(*self.arguments).as_text()

    @property
    def callbacks(self) -> list[object]:
        """The Python functions whose results the program uses. Its text only numbers them."""
        equations = (equation for equation, _ in _equations(self.jaxpr) if equation.outvars)
        return [each.params["callback"] for each in equations if "callback" in each.params]

    @cached_property
    def is_thread_safe(self) -> bool:
        return not _may_block(self.jaxpr)

    @cached_property
    def cost(self) -> _Cost | None:
        """Read off the shapes under a vmap, or None where runs must not be batched."""
        inputs, constants, key = self.arguments
        if "fry" not in key.dtype.name and key.dtype != np.uint32:
            return None  # generators other than threefry draw other numbers under vmap
        inputs = [jax.ShapeDtypeStruct((PROBE_WIDTH, *each.shape), each.dtype) for each in inputs]
        try:
            batch = jax.make_jaxpr(jax.vmap(self.run, (0, None, None)))(inputs, constants, key)
        except (NotImplementedError, ValueError):  # as for a callback that cannot be batched
            return None
        return None if _may_block(batch.jaxpr) else _Cost.of(batch.jaxpr)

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


def _equations(jaxpr: core.Jaxpr, times: int = 1) -> Iterator[tuple[core.JaxprEqn, int]]:
    """Every operation in the program, and about how often it runs."""
    for equation in jaxpr.eqns:
        yield equation, times
        is_while = equation.primitive is core.primitives.while_p
        trips = GUESSED_TRIPS if is_while else equation.params.get("length", 1)
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner, times * trips)


def _may_block(jaxpr: core.Jaxpr) -> bool:
    """Whether two calls at once could deadlock.

    On a CPU, jaxlib hands a sizeable batch of matrices for LAPACK to XLA's thread pool and waits
    for it, possibly on a thread of that same pool.
    """
    shapes = [
        operand.aval.shape  # type: ignore[attr-defined]
        for equation, _ in _equations(jaxpr)
        if equation.primitive in LAPACK
        for operand in equation.invars
    ]
    return parallel.on_cpu() and any(
        math.prod(shape[:-2]) > 1 and math.prod(shape) * min(shape[-2:]) > 10_000
        for shape in shapes
    )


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
