"""The cores and memory that this process may use, which a container or a scheduler can cap."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(math.ceil(min(allowed or 1, _cpu_quota())), 1)


@cache
def memory() -> int:
    """In bytes."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


@cache
def _cpu_quota() -> float:
    limits = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((time / period for time, period in limits if time > 0), default=math.inf)


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files of our control group and of each one above it.

    Version 2 of cgroups names no controller, and says "max" where there is no limit.
    """
    groups = [Path()]
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups = [own, *own.parents]
    for group in groups:
        with suppress(OSError, ValueError):
            texts = [(CGROUPS / controller / group / name).read_text() for name in names]
            yield [int(word) for word in " ".join(texts).split()]
