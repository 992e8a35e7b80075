"""Keeping every core busy.

XLA runs a loop of small operations on one core. Compiled calls release the GIL, so plain calls
spread their work over Python threads, which needs no global setting.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, TypeVar

import jax

from unsup_jax.parallel.inputs import is_traced

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[int, int], None]
"""Called on the host with (work done, work in all) while a plain call runs."""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def core_count() -> int:
    """How many compiled calls are worth running at once: one a core, or one on an accelerator."""
    if not on_cpu():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads(
    function: Callable[[Item], Result], items: Iterable[Item], progress: Progress | None = None
) -> list[Result]:
    """`[function(item) for item in items]` on all cores. For plain calls only."""
    items = list(items)
    # These two settings can be local to the calling thread.
    x64, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def finish(item: Item) -> Result:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(item))

    results = []
    with ThreadPoolExecutor(core_count()) as pool:
        spread = pool.map if min(len(items), core_count()) > 1 else map
        for result in spread(finish, items):
            results.append(result)
            if progress:
                progress(len(results), len(items))
    return results


def jit_for_threads(function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """`jax.jit` for a program that `map_threads` calls on every core.

    XLA would split each sizeable operation over its own threads too, where it only waits its turn.
    """
    unsplit = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    whole = jax.jit(function, compiler_options=unsplit, **options)
    part = jax.jit(function, **options)  # only a whole program can have compiler options

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Result:
        return (part if is_traced(args, keywords) else whole)(*args, **keywords)

    return call


def map_runs(function: Callable[[Any], Result], runs: Any, *, bytes_per_run: int = 1) -> Result:
    """`vmap(function)(runs)` for restarts and seeds, as wide as suits the backend. Traceable.

    A CPU is fastest with one run at a time, which stays in cache and stops when it converges.
    An accelerator takes as many as fit in a gigabyte.
    """
    width = None if on_cpu() else max(1, 2**30 // bytes_per_run)
    return jax.lax.map(function, runs, batch_size=width)


def in_turn(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, of which a CPU computes one at a time even under `vmap`. It has no gradient."""
    # Wrapped, since sequential_vmap would trace the function's default arguments.
    return jax.custom_batching.sequential_vmap(lambda *a: function(*a)) if on_cpu() else function
