"""Many runs of one function: in turn, or side by side."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.parallel.cores import core_count
from unsup_jax.parallel.devices import device_memory
from unsup_jax.parallel.inputs import is_traced
from unsup_jax.parallel.jaxprs import Cost, largest_array
from unsup_jax.parallel.schedules import on_cpu

Result = TypeVar("Result")

WIDEST_BYTES = 2**31  # of the largest array of runs that go side by side
# On a CPU, vmap pays while a whole batch stays in cache, or when the runs share most of their work.
CACHE_BYTES, NARROWEST_BATCH = 2**18, 8
SHARING_BYTES = 2**26
LIVE_ARRAYS = 16  # on an accelerator, leave room for this many copies of the largest array


def width(function: Callable[..., Any], arguments: tuple[Any, ...], count: int) -> int:
    """How many of `count` runs like `function(*arguments)` should go side by side.

    A CPU is fastest with one at a time, which stays in cache and stops when it converges. An
    accelerator takes groups of equal size, as large as its memory allows.
    """
    if on_cpu() or count == 1:
        return 1
    return _even_width(count, largest_array(jax.make_jaxpr(function)(*arguments).jaxpr))


def batch_width(runs: int, cost: Callable[[], Cost | None]) -> int:
    """`width` for a sweep, whose batches are separate calls on every core and device.

    It is a power of two, so that few widths compile.
    """
    runs = math.ceil(runs / jax.process_count() / jax.local_device_count())
    if runs == 1 or (found := cost()) is None:
        return 1
    if found.shared_work < runs * found.own_work:  # else a second core would mostly repeat it
        runs = math.ceil(runs / max(core_count() // jax.local_device_count(), 1))
    if not on_cpu():
        room = device_memory() // LIVE_ARRAYS
    elif found.shared_work > found.own_work:
        room = SHARING_BYTES
    elif found.largest_array * NARROWEST_BATCH <= CACHE_BYTES:
        room = CACHE_BYTES
    else:
        return 1
    fitting = max(room // found.largest_array, 1)
    return 1 << min((runs - 1).bit_length(), fitting.bit_length() - 1)


def map_runs(
    function: Callable[[Any], Result], runs: Any, *, bytes_per_run: int | None = None
) -> Result:
    """`vmap(function)(runs)` for restarts, seeds and members, as wide as the schedule wants.

    `bytes_per_run` is by default the size of the largest array that `function` makes.
    """
    if on_cpu():
        return jax.lax.map(function, runs)
    count, function = len(jax.tree.leaves(runs)[0]), jax.jit(function)
    if bytes_per_run is None:
        size = width(function, (jax.tree.map(lambda leaf: leaf[0], runs),), count)
    else:
        size = _even_width(count, bytes_per_run)
    if size == count:
        return jax.vmap(function)(runs)
    return jax.lax.map(function, runs, batch_size=size)


def in_turn(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, of which a CPU computes one at a time even under `vmap`. It has no gradient."""
    return _one_at_a_time(function) if on_cpu() else function


def if_needed(needed: Any, change: Callable[[Result], Result], value: Result) -> Result:
    """`change(value)`, which must change nothing unless it is `needed`.

    A CPU skips it then. An accelerator would lose more by waiting for the host to decide.
    """
    if not is_traced(needed):
        return change(value) if needed else value
    return jax.lax.cond(needed, change, lambda value: value, value) if on_cpu() else change(value)


def linalg(function: Callable[..., Result], *matrices: Array) -> Result:
    """A factorisation or solve, such as `jnp.linalg.cholesky`, of matrices or stacks of them.

    jaxlib hands a batch to XLA's thread pool and waits, so two batches at once can deadlock. A real
    CPU therefore takes one matrix at a time, whatever the schedule.
    """

    def stacked(function: Callable[..., Result]) -> Callable[..., Result]:
        for _ in jnp.shape(matrices[0])[:-2]:
            function = jax.vmap(function)
        return function

    careful, batched = stacked(_one_at_a_time(function)), stacked(function)
    return jax.lax.platform_dependent(*matrices, cpu=careful, default=batched)


def _even_width(count: int, bytes_per_run: int) -> int:
    groups = -(-count // max(WIDEST_BYTES // bytes_per_run, 1))
    return -(-count // groups)


def _one_at_a_time(function: Callable[..., Result]) -> Callable[..., Result]:
    # Wrapped, since sequential_vmap would trace the function's default arguments.
    return jax.custom_batching.sequential_vmap(lambda *arguments: function(*arguments))
