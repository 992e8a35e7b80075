"""What a traced program tells of its memory, its work, and whether threads may share it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

from unsup_jax.parallel.schedules import device

PROBE_WIDTH = 1_000_003  # a prime, so only a batched array's size is a multiple of it
GUESSED_TRIPS = 10  # of a while loop
LAPACK = {value for value in vars(jax.lax.linalg).values() if isinstance(value, core.Primitive)}


class Cost(NamedTuple):
    largest_array: int  # bytes, among the arrays of which each run has its own
    own_work: int  # bytes that each run computes
    shared_work: int  # bytes that depend on no seed or setting, which a batch computes once


def cost_of(run: Callable[..., Any], own: list[Any], *shared: Any) -> Cost | None:
    """Read off the shapes of `run(own, *shared)` under a vmap; None if it must not be batched."""
    own = [jax.ShapeDtypeStruct((PROBE_WIDTH, *each.shape), each.dtype) for each in own]
    try:
        batch = jax.make_jaxpr(jax.vmap(run, (0, *[None] * len(shared))))(own, *shared).jaxpr
    except (NotImplementedError, ValueError):  # as for a callback that cannot be batched
        return None
    largest, own_work, shared_work = 1, 0, 0
    for size, times in _arrays(batch):
        if size * times % PROBE_WIDTH:
            shared_work += size * times
        else:  # batched, or in a loop over the batch
            own_work += size * times // PROBE_WIDTH
            largest = max(largest, size if size % PROBE_WIDTH else size // PROBE_WIDTH)
    return None if may_block(batch) else Cost(largest, own_work, shared_work)


def largest_array(jaxpr: core.Jaxpr) -> int:
    """The bytes of the largest array that a traced function makes."""
    return max([1, *(size for size, _ in _arrays(jaxpr))])


def may_block(jaxpr: core.Jaxpr) -> bool:
    """Whether two calls at once could deadlock.

    On a CPU, jaxlib hands a sizeable batch of matrices for LAPACK to XLA's thread pool and waits
    for it, possibly on a thread of that same pool.
    """
    shapes = [
        operand.aval.shape  # type: ignore[attr-defined]
        for equation, _ in equations(jaxpr)
        if equation.primitive in LAPACK
        for operand in equation.invars
    ]
    return device().platform == "cpu" and any(
        math.prod(shape[:-2]) > 1 and math.prod(shape) * min(shape[-2:]) > 10_000
        for shape in shapes
    )


def equations(jaxpr: core.Jaxpr, times: int = 1) -> Iterator[tuple[core.JaxprEqn, int]]:
    """Every operation in the program, and about how often it runs."""
    for equation in jaxpr.eqns:
        yield equation, times
        is_while = equation.primitive is core.primitives.while_p
        trips = GUESSED_TRIPS if is_while else equation.params.get("length", 1)
        inners = list(core.jaxprs_in_params(equation.params))
        if platforms := equation.params.get("branches_platforms"):  # only one is ever compiled
            fits = [not names or device().platform in names for names in platforms]
            inners = [inners[fits.index(True)]] if any(fits) else inners
        for inner in inners:
            yield from equations(inner, times * trips)


def _arrays(jaxpr: core.Jaxpr) -> Iterator[tuple[int, int]]:
    """The bytes of every array that the program makes, and about how often it does."""
    for equation, times in equations(jaxpr):
        for made in (variable.aval for variable in equation.outvars):
            if isinstance(made, jax.core.ShapedArray):
                yield made.size * made.dtype.itemsize, times
