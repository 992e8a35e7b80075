"""How the methods scale: with the input, past the memory, and over processes.

python experiments/benchmarks/scale.py [growth | memory | processes] [--only WORKLOAD ... | all]

`memory` writes a file of 4 GB, so it runs only when it is named.
"""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import loopback
import numpy as np
import workloads
from harness import Side, compare

import unsup_jax as uj


def growth(arguments: argparse.Namespace) -> None:
    """An eager call's time for a fixed number of steps, and the compiled program's memory."""
    for workload in workloads.chosen(arguments.only):
        small, large = workload.data(1), workload.data(10)
        call = jax.random.key(0), workload.values[0]
        compare(
            f"{workload.name} (quality: the program's memory in MB)",
            *(
                Side(
                    name,
                    partial(workload.run, data, *call),
                    partial(_program_megabytes, workload.run, data, *call),
                )
                for name, data in {"small input": small, "10 times the input": large}.items()
            ),
        )


def _program_megabytes(run: Callable[..., Any], data: Any, key: Any, value: float, _: Any) -> float:
    use = jax.jit(run).lower(data, key, value).compile().memory_analysis()
    return (use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes) / 1e6


def memory(arguments: argparse.Namespace) -> None:
    """Each job runs in a fresh process, whose peak resident size includes JAX itself."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "x.npy"
        jobs = {
            "dqn": ("256 DQN runs with buffers of 100,000 steps", _dqn_runs),
            "restarts": ("1000 restarts on 100,000 x 32, k = 64, 20 steps", _restarts),
            "k-means": (f"k-means, k = 64, on {arguments.gigabytes} GB", partial(_stream, path)),
        }
        for name in [name for name in jobs if name in arguments.only] or jobs:
            if name == "k-means":
                _write_blobs(path, round(arguments.gigabytes * 1e9 / 128))
            title, job = jobs[name]
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, peak = pool.submit(_measured, job).result()
            print(f"{title}: peak {peak / 1e6:.0f} MB, {seconds:.1f} s")


def _measured(job: Callable[[], Any]) -> tuple[float, int]:
    start = time.perf_counter()
    job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024)


def _dqn_runs() -> None:
    params, config = workloads.cartpole(20)
    config = config.replace(num_envs=16, steps_per_update=64)  # quicker, and no smaller
    run = partial(workloads.dqn, (params, config))
    result = uj.sweep(run, jax.random.key(0), seeds=64, learning_rate=[1e-4, 3e-4, 1e-3, 3e-3])
    assert not result.table["failed"].any()


def _restarts() -> None:
    options = {"init": "random", "refine": False, "restarts": 1000, "max_steps": 20}
    uj.kmeans.fit(jax.random.key(0), workloads.blobs(100_000, 32, 64), 64, **options)


def _stream(path: Path) -> None:
    model = uj.kmeans.fit(jax.random.key(0), uj.io.open_rows(path), 64)
    print(f"  {model.steps} steps, converged: {model.converged}, distortion {model.distortion:.2f}")


def _write_blobs(path: Path, rows: int, piece: int = 2**18) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, 32)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, rows, piece):
            workloads.blobs(min(piece, rows - start), 32, 64, seed=start).tofile(file)


def processes(arguments: argparse.Namespace) -> None:
    """One process on one core beside two on a core each."""
    if not (loopback.available() and hasattr(os, "sched_setaffinity")):
        print("skipping processes: they need Linux, and a host name that is on loopback")
        return
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        _write_blobs(path := Path(folder) / "x.npy", 2_000_000)
        for count in (1, 2):
            with loopback.processes(count, __file__, "worker", path) as started:
                outputs = [process.communicate()[0] for process in started]
                if any(process.returncode for process in started):
                    raise SystemExit("\n".join(outputs))
            seconds[count] = np.array(outputs[0].splitlines()[-1].split(), float)
    print(f"\n{'warm s':44}{'1 process':>12}{'2 processes':>12}{'ratio':>8}")
    titles = "sweep of 64 k-means runs", "k-means, 2,000,000 x 32, k = 64, 3 steps"
    for title, one, two in zip(titles, seconds[1], seconds[2], strict=True):
        print(f"{title:44}{one:12.3f}{two:12.3f}{one / two:8.2f}")


def worker(path: str, coordinator: str, count: str, index: str) -> None:
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[int(index)]})
    uj.parallel.connect(coordinator, int(count), int(index))
    key, rows = jax.random.key(0), uj.io.open_rows(path).split()
    run = partial(workloads.kmeans, workloads.table(4))
    starts = rows.take(np.arange(64))[0]
    jobs = [
        lambda: uj.sweep(run, key, seeds=32, tol=[1e-9, 1e-6]),
        lambda: uj.kmeans.fit(key, rows, 64, init=starts, refine=False, max_steps=3),
    ]
    print(*(statistics.median([_measured(job)[0] for _ in range(4)][1:]) for job in jobs))


if __name__ == "__main__":
    if sys.argv[1:2] == ["worker"]:
        sys.exit(worker(*sys.argv[2:]))
    parts = {"growth": growth, "memory": memory, "processes": processes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD")
    parser.add_argument("--gigabytes", type=float, default=4, help="size of the streamed file")
    arguments = parser.parse_args()
    for part in [arguments.part] if arguments.part else ["growth", "processes"]:
        parts[part](arguments)
