"""Successive halving beside the full grid of 64 settings, and their winners on fresh seeds."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import unsup_jax as uj

FRESH_SEEDS = range(100, 106)


class Problem(NamedTuple):
    algorithm: Callable[..., uj.Algorithm]
    data: Any
    steps: int
    score: Callable[[jax.Array, Any], jax.Array]
    direction: str
    axes: dict[str, Any]


def factorisation(folder: Path) -> Problem:
    ratings = uj.io.index_ratings(uj.io.read_table(folder / "ratings/ml-latest-small/ratings.csv"))
    train, held_out = uj.splits.random(jax.random.key(0), ratings.ratings)
    steps = 135

    def algorithm(**setting: Any) -> uj.Algorithm:
        return uj.collaborative.algorithm(method="gradient", rank=16, steps=steps, **setting)

    def rmse(key: jax.Array, model: Any) -> jax.Array:
        predicted = uj.collaborative.predict(model, held_out.users, held_out.items)
        return uj.metrics.rmse(held_out.values, predicted)

    axes = {"learning_rate": np.geomspace(0.003, 1, 8), "regularization": np.geomspace(1, 100, 8)}
    return Problem(algorithm, train, steps, rmse, "min", axes)


def dqn(folder: Path) -> Problem:
    env, params = uj.envs.make("CartPole-v1")
    config = uj.dqn.preset(env).replace(steps=30_000)

    def algorithm(**setting: Any) -> uj.Algorithm:
        return uj.dqn.algorithm(env, config.replace(**setting))

    def mean_return(key: jax.Array, agent: Any) -> jax.Array:
        return uj.dqn.evaluate(agent, key, env, params, episodes=16).mean()

    axes = {
        "learning_rate": np.geomspace(3e-5, 3e-2, 4),
        "gamma": [0.8, 0.95, 0.99, 0.997],
        "tau": np.geomspace(0.001, 1, 4),
    }
    rounds = config.steps // config.resolved().round_steps
    return Problem(algorithm, params, rounds, mean_return, "max", axes)


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def benchmark(name: str, problem: Problem, key: jax.Array) -> None:
    algorithm, data, steps, score, direction, axes = problem

    def sweep(steps: int, **options: Any) -> uj.sweeps.Sweep:
        count = jnp.array([steps])  # data, so that a warm-up of one step compiles the same program

        def whole(
            key: jax.Array, winner: dict[str, Any] | None = None, **setting: Any
        ) -> jax.Array:
            method = algorithm(**(winner or setting))
            return score(key, uj.run(method, key, data, steps=count[0], history=False).model)

        return uj.sweep(whole, key, **options)

    def halve() -> uj.sweeps.Halving:
        options = {"steps": steps, "score": score, "direction": direction}
        return uj.sweeps.halving(algorithm, key, data, **options, **axes)

    _, warm_up = timed(lambda: sweep(1, **axes))
    grid, grid_seconds = timed(lambda: sweep(steps, **axes))
    (_, first), (search, seconds) = timed(halve), timed(halve)
    best, found = grid.best("value", direction), search.best
    print(f"\n{name}: {search}")
    for side, warm, extra, winner in [
        ("grid", grid_seconds, warm_up, best),
        ("halving", seconds, first - seconds, found),
    ]:
        print(
            f"  {side:9}{warm:6.1f} s (+{extra:.1f} at first)  {winner.score:.4f}  {winner.setting}"
        )
    print(f"  share of the grid's time: {seconds / grid_seconds:.2f}", flush=True)
    if found.setting != best.setting:
        again = sweep(steps, seeds=FRESH_SEEDS, winner=[found.setting, best.setting])
        gap = again.compare("value", 0, 1, direction)
        print(
            f"  fresh seeds: {gap.difference:+.4f} ({gap.low:.4f} to {gap.high:.4f}) for halving's"
        )


if __name__ == "__main__":
    problems = {"factorisation": factorisation, "dqn": dqn}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with ratings/")
    parser.add_argument("--only", choices=problems)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in [options.only] if options.only else problems:
        benchmark(name, problems[name](options.data), jax.random.key(options.seed))
