"""Schedule: where the stages of a fit run.

On an accelerator, and under a trace, a fit is one program. An eager fit on a CPU compiles only the
row solver, which it spreads over threads. The small algebra between two solves would take longer to
compile than to run, so there NumPy carries it out.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from typing import Any, Generic, ParamSpec, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from unsup_jax import parallel
from unsup_jax.collaborative.algebra import uniform
from unsup_jax.core.keys import fork

Options = ParamSpec("Options")
Result = TypeVar("Result")

_NOISE_BLOCK, _NOISE_BRANCH = 2**14, 2**29
_WORTH_THREADS = 2**22  # numbers in a stage's largest array
_blas = cache(ThreadpoolController)
_limiting_blas = threading.Lock()


def in_stages() -> bool:
    """Whether this call is an eager one on a CPU."""
    return parallel.on_cpu() and not parallel.is_traced()


def stage(function: Callable[Options, Result]) -> Callable[Options, Result]:
    """`function` of pytrees of arrays, with static keywords and products of full precision."""

    def precise(*arrays: Any, **static: Any) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arrays, **static)

    compiled = cache(lambda **static: jax.jit(partial(precise, **static)))

    @wraps(function)
    def call(*arrays: Any, **static: Any) -> Result:
        if not in_stages():
            return compiled(**static)(*arrays)
        with _blas_threads_for(arrays):
            return parallel.on_host(precise, *arrays, **static)

    return call


def normal(key: Array, *shape: int) -> Array:
    """Normal numbers in blocks of one size, so that stages compile nothing for a new shape."""
    size = math.prod(shape)
    numbers = np.arange(-(-size // _NOISE_BLOCK), dtype=np.int32)
    blocks: Any
    if in_stages():
        blocks = np.stack([_normal_block(key, number) for number in numbers])
    else:
        blocks = jax.vmap(_normal_block, (None, 0))(key, numbers)
    return blocks.ravel()[:size].reshape(shape)


def loop_length(wanted: ArrayLike, most: int | None) -> ArrayLike:
    """An accelerator waits for the host in a loop of unknown length, so it takes the `most`."""
    return parallel.by_schedule(cpu=wanted, accelerator=most or wanted)


@jax.tree_util.register_pytree_node_class
class Shelf(Generic[Result]):
    """Pytrees of one shape, as one stack. In stages it is a list, so that `put` copies nothing."""

    def __init__(self, stack: Result | None, entries: list[Result] | None = None) -> None:
        self._stack, self._entries = stack, entries

    @classmethod
    def full(cls, entry: Result, count: int) -> Self:
        return cls(None, [entry] * count) if in_stages() else cls(_repeat(entry, count=count))

    def put(self, slot: Array, entry: Result) -> Self:
        if not in_stages():
            return type(self)(_put(self.stack, slot, entry))
        entries = self._listed()
        entries[slot] = entry
        return type(self)(None, entries)

    def take(self, slots: Array, distinct: Array) -> Result:
        """The stack of these slots. An eager call keeps only the first `distinct`."""
        if not parallel.is_traced():
            slots = np.asarray(slots)[: int(distinct)]  # type: ignore[assignment]
        if not in_stages():
            return _take(self.stack, slots)
        entries = self._listed()
        return _stacked([entries[slot] for slot in slots])

    @property
    def stack(self) -> Result:
        return self._stack if self._entries is None else _stacked(self._entries)  # type: ignore[return-value]

    def tree_flatten(self) -> tuple[tuple[Result], None]:
        return (self.stack,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Result]) -> Self:
        return cls(*children)

    def _listed(self) -> list[Result]:
        if self._entries is not None:
            return self._entries.copy()
        leaves, structure = jax.tree.flatten(self._stack)
        return [
            jax.tree.unflatten(structure, row) for row in zip(*map(np.asarray, leaves), strict=True)
        ]


@jax.jit
def _normal_block(key: Array, number: Array) -> Array:
    return 2**0.5 * jax.lax.erf_inv(
        2 * uniform(fork(key, _NOISE_BRANCH + number), (_NOISE_BLOCK,)) - 1
    )


def _stacked(entries: list[Result]) -> Result:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *entries)


@stage
def _repeat(entry: Result, *, count: int) -> Result:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), entry)


@stage
def _put(stack: Result, slot: Array, entry: Result) -> Result:
    return jax.tree.map(lambda leaves, leaf: leaves.at[slot].set(leaf), stack, entry)


@stage
def _take(stack: Result, slots: Array) -> Result:
    return jax.tree.map(lambda leaves: leaves[slots], stack)


@contextmanager
def _blas_threads_for(arrays: Any) -> Iterator[None]:
    """After a small product, idle BLAS threads would spin on the cores that the solver needs."""
    is_small = max(map(np.size, jax.tree.leaves(arrays))) < _WORTH_THREADS
    with ExitStack() as stack:
        # Of stages that run at the same time, only the first may set the limit and restore it.
        if is_small and _limiting_blas.acquire(blocking=False):
            stack.callback(_limiting_blas.release)
            stack.enter_context(_blas().limit(limits=1, user_api="blas"))
        yield
