"""A 64-run sweep of each method, beside a loop over the compiled function and `jit(vmap(...))`.

python experiments/benchmarks/sweeps.py [WORKLOAD ... | all]
"""

import argparse
from typing import Any

import jax
import numpy as np
from harness import Side, compare
from workloads import Workload, chosen

import unsup_jax as uj

SEEDS, VALUES = 8, 8
COMPILED: list[float] = []


def note_compilation(event: str, seconds: float, **_: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        COMPILED.append(seconds)


def benchmark(workload: Workload, repeats: int) -> None:
    run, data, key = workload.run, workload.data(1), jax.random.key(0)
    on_device = jax.device_put(data)
    axis = np.geomspace(*workload.values, VALUES)
    values = np.repeat(axis, SEEDS).astype(np.float32)
    keys = jax.random.split(key, SEEDS)[np.tile(np.arange(SEEDS), VALUES)]
    pairs = list(zip(keys, values, strict=True))
    one, batched = jax.jit(run), jax.jit(jax.vmap(run, (None, 0, 0)))

    def sweep() -> int:
        before = len(COMPILED)
        result = uj.sweep(lambda key, value: run(data, key, value), key, seeds=SEEDS, value=axis)
        assert not np.isnan(result.scores(result.metrics[0])).any()
        return len(COMPILED) - before

    compare(
        f"{workload.name}: {len(pairs)} runs (quality: programs compiled)",
        Side("uj.sweep", sweep, quality=float),
        Side("loop over jit", lambda: [one(on_device, *pair) for pair in pairs]),
        Side("jit(vmap)", lambda: batched(on_device, keys, values), repeats=1),
        repeats=repeats,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    jax.monitoring.register_event_duration_secs_listener(note_compilation)
    for workload in chosen(arguments.workloads):
        benchmark(workload, arguments.repeats)
