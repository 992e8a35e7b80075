"""Keeping every core busy.

XLA runs a loop of small operations on one core. Compiled calls release the GIL, so eager calls
spread their work over Python threads, which needs no global setting.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, TypeVar

import jax

from unsup_jax.parallel import quotas, schedules
from unsup_jax.parallel.inputs import is_traced

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[int, int], None]
"""Called on the host with (work done, work in all) while an eager call runs."""

# What a `with` block sets for its own thread alone: x64, the default device, debug_nans, ...
_SETTINGS = [each for each in vars(jax).values() if isinstance(each, type(jax.debug_nans))]
_SETTINGS.append(schedules.override)
_pool = ThreadPoolExecutor(1024, "unsup_jax")  # it starts a thread only when none is idle
_lock, _borrowed = threading.Lock(), 0  # cores at work beside the first


def core_count() -> int:
    """How many compiled calls are worth running at once: one a core, or one on an accelerator."""
    return quotas.cores() if schedules.on_cpu() else 1


def map_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    progress: Progress | None = None,
    alone: bool = False,
) -> list[Result]:
    """`[function(item) for item in items]` on the cores that are free. For eager calls only.

    The caller works too, so calls may nest. With `alone` nobody helps it.
    """
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    total, told = len(waiting), 0

    def work() -> Iterator[None]:
        try:
            while (taken := _next(waiting)) is not None:
                results[taken[0]] = jax.block_until_ready(function(taken[1]))
                yield
        finally:
            waiting.clear()  # after an error the others take nothing more

    def help_out() -> None:
        with _settings(values), _cores_released(1):
            list(work())

    def tell() -> None:
        nonlocal told
        while progress and told < len(results):
            progress(told := told + 1, total)

    count = 0 if alone or jax.config.jax_disable_jit else _borrow(total - 1)  # type: ignore[attr-defined]
    values = [setting.value for setting in _SETTINGS] if count else []
    helpers = [_pool.submit(help_out) for _ in range(count)]
    try:
        for _ in work():
            tell()
    finally:
        waiting.clear()
        _lend(1)  # a helper's own calls may use this core while it waits
        try:
            wait(helpers)
        finally:
            _lend(-1)
    for helper in helpers:
        helper.result()
    tell()
    return [results[index] for index in range(total)]


def map_shards(
    function: Callable[..., Result], shards: Iterable[Any], *shared: Any
) -> list[Result]:
    """`[function(shard, *shared) for shard in shards]`: on threads if eager, else in turn.

    This is how the step of a "staged" algorithm spreads a compiled `function` over cores.
    """
    shards = list(shards)
    if is_traced(shards, shared):
        return [function(shard, *shared) for shard in shards]
    return map_threads(lambda shard: function(shard, *shared), shards)


def jit_for_threads(function: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """`jax.jit` for a program that `map_threads` calls on every core.

    XLA would split each sizeable operation over its own threads too, where it only waits its turn.
    """
    unsplit = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    whole = jax.jit(function, compiler_options=unsplit, **options)
    part = jax.jit(function, **options)  # only a whole program can have compiler options

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Result:
        return (part if is_traced() else whole)(*args, **keywords)

    return call


def _next(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _borrow(wanted: int) -> int:
    global _borrowed
    with _lock:
        count = max(min(wanted, core_count() - 1 - _borrowed), 0)
        _borrowed += count
    return count


def _lend(count: int) -> None:
    global _borrowed
    with _lock:
        _borrowed -= count


@contextmanager
def _cores_released(count: int) -> Iterator[None]:
    try:
        yield
    finally:
        _lend(count)


def _settings(values: list[Any]) -> ExitStack:
    stack = ExitStack()
    for setting, value in zip(_SETTINGS, values, strict=True):
        if setting.value != value:
            stack.enter_context(setting(value))
    return stack
