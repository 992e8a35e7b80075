"""Each DQN preset on ten seeds that tuning never saw: the greedy mean of 100 fresh episodes."""

import argparse
from pathlib import Path

import jax
import numpy as np

import unsup_jax as uj

KEY = jax.random.key(2027)  # the presets were tuned on keys 0 to 3
GOALS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -90,
    "MountainCar-v0": -115,
    "LunarLander-v3": 200,
}


def train_seeds(env_id: str, seeds: int) -> list[uj.dqn.Agent]:
    """Train the preset, and print how many seeds reach the goal."""
    env, params = uj.envs.make(env_id)
    agents = uj.sweep(lambda key: uj.dqn.train(key, env, params), KEY, seeds=seeds).outputs
    keys = jax.random.split(jax.random.key(1000), seeds)
    returns = np.array(
        [uj.dqn.evaluate(agent, key, env, params) for agent, key in zip(agents, keys, strict=True)]
    ).mean(axis=1)
    reached = f"{(returns >= GOALS[env_id]).sum()} of {seeds} seeds reach {GOALS[env_id]}"
    print(f"{env_id}: {reached}:", *(f"{mean:.1f}" for mean in returns), flush=True)
    return agents


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=[*GOALS], help="default: all of them")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for env_id in arguments.envs:
        figure = uj.plot.learning_curves(train_seeds(env_id, arguments.seeds))
        uj.plot.save_figure(arguments.out / f"dqn_{env_id}.png", figure)
