"""What replay, soft updates, mini-batches and a falling ε each add to DQN, in parking a truck."""

import argparse
from pathlib import Path

import jax
import numpy as np

import unsup_jax as uj
from unsup_jax.plot.learning import draw_curve

BASE = uj.dqn.textbook().replace(
    steps=60_000, num_envs=4, normalize=True, gamma=0.98, tau=0.001, evaluations=10
)
CHANGES = {
    "replay": {"only the last 64 steps": {"buffer_size": 64}},
    "soft updates": {"no target network": {"tau": 1.0}},
    "mini-batch size": {"4": {"batch_size": 4}},
    "ε decay": {"always 0.01": {"epsilon_start": 0.01}, "always 1": {"epsilon_end": 1.0}},
}


def train(config: uj.dqn.Config, seeds: int, label: str) -> list[uj.dqn.Agent]:
    env, params = uj.envs.make("Truck-v0")
    keys = jax.random.split(jax.random.key(0), seeds)
    agents = uj.parallel.map_threads(lambda key: uj.dqn.train(key, env, params, config), keys)
    curves = np.array([agent.history.evaluation_return for agent in agents])
    low, high = uj.sweeps.bootstrap_interval(curves.mean(axis=1))
    print(
        f"{label:42}{curves.mean():6.0f} ({low:.0f} to {high:.0f}){curves.max(axis=1).mean():8.0f}",
        flush=True,
    )
    return agents


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    print("Greedy return: the mean over the run (95% interval), and the best")
    base = train(BASE, arguments.seeds, "everything")
    figure, panels = uj.plot.new_figure(2, 2, sharex=True, sharey=True)
    for axes, (part, variants) in zip(panels.flat, CHANGES.items(), strict=True):
        draw_curve(axes, base, "evaluation_return", "everything")
        for label, change in variants.items():
            agents = train(BASE.replace(**change), arguments.seeds, f"{part}: {label}")
            draw_curve(axes, agents, "evaluation_return", label)
        axes.set(title=part, xlabel="steps", ylabel="greedy return")
        axes.legend(frameon=False)
    uj.plot.save_figure(arguments.out / "dqn_ablation.png", figure)
