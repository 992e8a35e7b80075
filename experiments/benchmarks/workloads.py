"""Every method on generated data, doing a fixed amount of work. Shared by the scale benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import unsup_jax as uj

CARTPOLE = "CartPole-v1"


@dataclass(frozen=True)
class Workload:
    name: str
    data: Callable[[int], Any]  # a multiple of the small size -> the input
    run: Callable[..., Any]  # (input, key, value) -> a model or metrics
    values: tuple[float, float]  # the range of the swept hyperparameter


def blobs(rows: int, columns: int = 16, clusters: int = 16, seed: int = 0) -> np.ndarray:
    """Overlapping clusters. Their centres do not depend on the seed."""
    centres = np.random.default_rng(0).uniform(-10, 10, (clusters, columns)).astype(np.float32)
    rng = np.random.default_rng(seed + 1)
    noise = rng.standard_normal((rows, columns), np.float32)
    return centres[rng.integers(clusters, size=rows)] + 6 * noise


def embeddings(rows: int, columns: int, topics: int, seed: int = 0) -> np.ndarray:
    """Unit vectors of related topics of unequal size, whose variance falls off by column."""
    rng, spectrum = np.random.default_rng(seed), (np.arange(columns, dtype=np.float32) + 5) ** -0.5
    families = rng.normal(size=(topics // 8 + 1, columns))
    centres = rng.choice(families, topics) + rng.normal(size=(topics, columns)) + 1
    sizes = 1 / (np.arange(topics) + 10)
    x = rng.choice(centres.astype(np.float32), rows, p=sizes / sizes.sum())
    x = (x + 1.6 * rng.standard_normal(x.shape, np.float32)) * spectrum
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def table(multiple: int) -> np.ndarray:
    return blobs(10_000 * multiple)


def ratings(multiple: int) -> tuple["uj.Ratings", np.ndarray, np.ndarray]:
    """100,000 ratings with long-tailed counts, and features that carry the tastes behind them."""
    rng, count, shape = np.random.default_rng(0), 100_000 * multiple, (1000 * multiple, 2000)
    users, items = ((size * rng.random(2 * count) ** 2).astype(int) for size in shape)
    pairs = rng.choice(np.unique(users * shape[1] + items), count, replace=False)
    users, items = np.divmod(pairs, shape[1])
    tastes, traits = (rng.normal(0, 0.6, (size, 4)).astype(np.float32) for size in shape)
    values = 3 + (tastes[users] * traits[items]).sum(1) + rng.normal(0, 0.5, count)
    return uj.Ratings.from_arrays(users, items, values, shape=shape), tastes, traits


def chain(multiple: int) -> Any:
    """A random sparse decision process."""
    rng, shape = np.random.default_rng(0), (10_000 * multiple, 4, 3)
    successors, chances = rng.integers(shape[0], size=shape), rng.dirichlet(np.ones(3), shape[:2])
    return uj.mdp.sparse(successors, chances, rng.normal(size=shape[0]))


def cartpole(multiple: int) -> Any:
    """The throughput workload. More input means more steps, and a buffer that holds them all."""
    steps, (_, params) = 5000 * multiple, uj.envs.make(CARTPOLE)
    sizes = {"steps": steps, "buffer_size": steps, "warmup_steps": steps // 5}
    return params, uj.dqn.Config(**sizes, num_envs=4, evaluations=1)


def kmeans(x: np.ndarray, key: Any, tol: Any) -> Any:
    return uj.kmeans.fit(key, x, 16, restarts=1, refine=False, max_steps=20, tol=tol)


def anomaly(x: np.ndarray, key: Any, shrinkage: Any, **options: Any) -> Any:
    return uj.anomaly.fit(key, x, shrinkage=shrinkage, max_steps=5, tol=0.0, **options)


def collaborative(data: Any, key: Any, regularization: Any, method: str) -> Any:
    options = {"method": method, "rank": 16, "steps": 5, "regularization": regularization}
    return uj.collaborative.fit(key, data[0], **options)


def two_tower(data: Any, key: Any, learning_rate: Any) -> Any:
    return uj.two_tower.fit(key, *data, steps=30, learning_rate=learning_rate)


def mdp(process: Any, key: Any, gamma: Any) -> Any:
    return uj.mdp.solve(process, gamma=gamma)


def dqn(task: Any, key: Any, learning_rate: Any) -> Any:
    (env, _), (params, config) = uj.envs.make(CARTPOLE), task
    return uj.dqn.train(key, env, params, config.replace(learning_rate=learning_rate))


WORKLOADS = [
    Workload("k-means", table, kmeans, (1e-9, 1e-6)),
    Workload("diagonal", table, partial(anomaly, method="diagonal"), (1e-3, 0.1)),
    Workload("full", table, partial(anomaly, method="full"), (1e-3, 0.1)),
    Workload("robust", table, partial(anomaly, method="robust"), (1e-3, 0.1)),
    Workload("mixture", table, partial(anomaly, method="mixture", components=4), (1e-3, 0.1)),
    Workload("ensemble", table, anomaly, (1e-3, 0.1)),
    Workload("gradient", ratings, partial(collaborative, method="gradient"), (1, 30)),
    Workload("als", ratings, partial(collaborative, method="als"), (1, 30)),
    Workload("bayes", ratings, partial(collaborative, method="bayes"), (1, 30)),
    Workload("two-tower", ratings, two_tower, (1e-3, 1e-2)),
    Workload("mdp", chain, mdp, (0.8, 0.95)),
    Workload("dqn", cartpole, dqn, (1e-4, 3e-3)),
]


def chosen(names: list[str]) -> list[Workload]:
    """The workloads with these names; for none, one of each family; for "all", all."""
    if names == ["all"]:
        return WORKLOADS
    names = names or ["k-means", "full", "als", "mdp", "dqn"]
    if unknown := set(names) - {workload.name for workload in WORKLOADS}:
        raise SystemExit(f"no such workload: {', '.join(unknown)}")
    return [workload for workload in WORKLOADS if workload.name in names]
