"""Checks the answers on JAX's default device, then times it beside plain JAX and plain PyTorch.

python experiments/benchmarks/gpu.py [checks | timings | counts]

It needs no data and no network. On a CPU it runs the same code on smaller inputs.
Without a card, "counts" compiles every method for an H100 and counts its kernels.
"""

import argparse
import os
import subprocess
import sys
import timeit
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import kernels
import numpy as np
import plain
import workloads
from harness import Side, compare, peer
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

import unsup_jax as uj

STEPS = 20


def errors(key: jax.Array) -> Iterator[tuple[str, float, float]]:
    """(name, error, the most allowed). Products at reduced precision would exceed the limits."""
    x = workloads.blobs(20_000, 32) + 50
    exact = x.astype(np.float64)

    model = uj.kmeans.fit(key, x, 64, restarts=1, refine=False)
    squared = cdist(exact, np.asarray(model.centroids), "sqeuclidean")
    excess = squared[np.arange(len(x)), model.labels] / squared.min(1) - 1
    yield "k-means labels are the nearest centroids", excess.max(), 1e-5
    yield "k-means inertia", abs(float(model.inertia) / squared.min(1).sum() - 1), 1e-5

    options = {"init": x[:64], "refine": False, "max_steps": 3}
    whole, blocks = (uj.kmeans.fit(key, rows, 64, **options) for rows in (x, uj.parallel.Rows(x)))
    yield "k-means in blocks", abs(float(blocks.inertia / whole.inertia) - 1), 1e-4

    expected = multivariate_normal(exact.mean(0), np.cov(exact.T, bias=True)).logpdf(exact)
    for name, call in {"eager": _gaussian, "under jit": jax.jit(_gaussian)}.items():
        yield f"Gaussian log-density, {name}", np.abs(call(key, x) / expected - 1).max(), 1e-4

    rng = np.random.default_rng(0)
    chances, rewards = rng.dirichlet(np.full(256, 0.05), (256, 4)), rng.normal(size=256)
    q = np.asarray(uj.mdp.solve(uj.mdp.dense(chances, rewards), gamma=0.9).q, np.float64)
    residual = np.abs(rewards[:, None] + 0.9 * chances @ q.max(1) - q).max()
    yield "Bellman equation", residual / np.abs(q).max(), 2e-5

    ratings, tastes, traits = workloads.ratings(1)
    held_out = np.arange(len(ratings)) % 5 == 0
    train, test = ratings.select(~held_out), ratings.select(held_out)
    for name, method, features in [
        ("Gibbs sampling", uj.collaborative, ()),
        ("two towers", uj.two_tower, (tastes, traits)),
    ]:
        predicted = method.predict(method.fit(key, train, *features), test.users, test.items)
        yield f"RMSE of {name}, where noise is 0.5", uj.metrics.rmse(test.values, predicted), 0.6

    run = jax.jit(partial(workloads.kmeans, x[:2000]))
    swept = uj.sweep(run, key, seeds=4, tol=[1e-4, 1e-2]).scores("inertia")
    looped = [[run(jax.random.fold_in(key, s), t).inertia for s in range(4)] for t in (1e-4, 1e-2)]
    yield "a sweep equals a loop", np.abs(swept / np.array(looped) - 1).max(), 1e-3

    agent = uj.dqn.train(key, *uj.envs.make(workloads.CARTPOLE))
    yield "CartPole's return, short of 500", 500 - float(agent.score), 25


def _gaussian(key: jax.Array, x: Any) -> Any:
    return uj.anomaly.log_density(uj.anomaly.fit(key, x, method="full"), x)


def check(key: jax.Array) -> bool:
    passed = True
    for name, error, limit in errors(key):
        passed &= (good := bool(error <= limit))
        print(f"{'ok    ' if good else 'FAILED'} {name:48}{error:10.2g} (at most {limit:g})")
    return passed


@dataclass(frozen=True)
class Limits:
    """What the device can do, measured with one large product and one large sum."""

    flops: float
    bytes: float

    @classmethod
    def measure(cls, side: int) -> "Limits":
        def seconds(function: Any, array: jax.Array) -> float:
            return min(timeit.repeat(lambda: function(array).block_until_ready(), number=1))

        product = jax.jit(lambda a: jnp.dot(a, a, precision="highest"))
        matrix, vector = jnp.ones((side, side)), jnp.ones((16 * side, side))
        add = jax.jit(lambda a: a.sum(0))
        return cls(2 * side**3 / seconds(product, matrix), vector.nbytes / seconds(add, vector))

    def report(self, seconds: float, flops: float, bytes_read: float) -> None:
        """The counts are the textbook's, so work that is skipped can take a share past 100%."""
        arithmetic, bandwidth = flops / self.flops / seconds, bytes_read / self.bytes / seconds
        print(f"  share of the device's limit: arithmetic {arithmetic:.0%}, memory {bandwidth:.0%}")


def time_kmeans(key: jax.Array, limits: Limits, torch: Any, shape: tuple[int, ...]) -> None:
    n, d, k, restarts = shape
    x = workloads.blobs(n, d, k)
    options = {"init": "random", "refine": False, "restarts": restarts, "max_steps": STEPS}
    sides = [
        Side("unsup_jax", lambda: uj.kmeans.fit(key, x, k, **options).distortion, float),
        Side("plain vmapped JAX", partial(plain.jax_kmeans, key, x, k, restarts, STEPS), float),
    ]
    if torch:
        sides += [Side("PyTorch", partial(plain.torch_kmeans, torch, x, k, restarts, STEPS), float)]
    timings = compare(f"k-means: n, d, k, restarts = {shape} (distortion)", *sides, repeats=3)
    limits.report(timings["unsup_jax"].warm, 2 * n * d * k * restarts * STEPS, x.nbytes * STEPS)


def time_gaussian(key: jax.Array, limits: Limits, torch: Any, n: int, d: int = 64) -> None:
    x = workloads.blobs(n, d)
    sides = [
        Side("unsup_jax", partial(_gaussian, key, x), np.mean),
        Side("plain JAX", lambda: np.asarray(plain.jax_gaussian(x)), np.mean),
    ]
    if torch:
        sides += [Side("PyTorch", partial(plain.torch_gaussian, torch, x), np.mean)]
    timings = compare(f"full Gaussian, fit and score: {n:,} x {d} (log-density)", *sides, repeats=3)
    limits.report(timings["unsup_jax"].warm, 4 * n * d * d, 2 * x.nbytes)


def time_dqn(key: jax.Array, runs: int) -> None:
    run = partial(workloads.dqn, workloads.cartpole(4), learning_rate=1e-3)
    batched, keys = jax.jit(jax.vmap(run)), jax.random.split(key, runs)
    compare(
        f"DQN: {runs} seeds of 20,000 steps (mean return)",
        Side("uj.sweep", lambda: uj.sweep(run, key, seeds=runs).scores("score"), np.mean),
        Side("jit(vmap)", lambda: batched(keys).score, np.mean),
        repeats=1,
    )


def time_all(key: jax.Array) -> None:
    small, torch = uj.parallel.on_cpu(), peer("torch")
    if torch and not small and not torch.cuda.is_available():
        print("skipping torch: it cannot use this device")
        torch = None
    limits = Limits.measure(1024 if small else 8192)
    print(f"\nlimits: {limits.flops / 1e9:,.0f} GFLOP/s, {limits.bytes / 1e9:,.0f} GB/s")
    for n, *rest in [(50_000, 16, 26, 100), (500_000, 32, 64, 8), (250_000, 128, 1024, 1)]:
        time_kmeans(key, limits, torch, (n // 25 if small else n, *rest))
    time_gaussian(key, limits, torch, 200_000 if small else 4_000_000)
    time_dqn(key, 4 if small else 256)


def count_all() -> None:
    card, key = kernels.without_a_card(), jax.random.key(0)
    options = {"init": "random", "refine": False, "max_steps": STEPS}
    kernels.heading()
    for n, d, k, restarts in [(20_000, 16, 26, 1000), (1_000_000, 128, 1024, 1)]:
        for rows in (n, 10 * n):
            fit = partial(uj.kmeans.fit, k=k, restarts=restarts, **options)
            x = jax.ShapeDtypeStruct((rows, d), np.float32)
            kernels.report(card, f"k-means {rows:,} x {d}, k = {k}, {restarts} times", fit, key, x)
    for workload in workloads.WORKLOADS:
        run = partial(workload.run, workload.data(1))
        kernels.report(card, workload.name, run, key, np.float32(workload.values[0]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["checks", "timings", "counts"])
    part = parser.parse_args().part
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room for PyTorch
    if part == "counts":
        raise SystemExit(count_all())
    print(f"device: {jax.devices()[0].device_kind}")
    passed = part == "timings" or check(jax.random.key(0))
    if part != "checks":
        time_all(jax.random.key(0))
    if part is None and uj.parallel.on_cpu() and find_spec("jax_cuda13_plugin"):
        subprocess.run([sys.executable, __file__, "counts"], check=True)
    raise SystemExit(not passed)
