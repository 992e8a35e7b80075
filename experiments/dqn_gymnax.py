"""The preset of each of gymnax's discrete environments, beside the return in gymnax's README."""

import argparse

import jax
import numpy as np

import unsup_jax as uj

PUBLISHED = {
    "Acrobot-v1": -80,
    "CartPole-v1": 500,
    "MountainCar-v0": -118,
    "Asterix-MinAtar": 15,
    "Breakout-MinAtar": 28,
    "Freeway-MinAtar": 58,
    "Seaquest-MinAtar": None,
    "SpaceInvaders-MinAtar": 131,
    "Catch-bsuite": 1,
    "DeepSea-bsuite": 0,
    "MemoryChain-bsuite": 0.1,
    "UmbrellaChain-bsuite": 1,
    "DiscountingChain-bsuite": 1.1,
    "MNISTBandit-bsuite": None,  # it downloads MNIST
    "SimpleBandit-bsuite": None,
    "FourRooms-misc": 1,
    "MetaMaze-misc": 32,
    "BernoulliBandit-misc": 90,
    "GaussianBandit-misc": 0,
    "Pong-misc": None,
    "FrozenLake-misc": None,
    "Snake-misc": None,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=[*PUBLISHED], help="default: all of them")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", choices=["dqn", "pqn"], help="default: the preset's")
    parser.add_argument("--steps", type=int, help="default: the preset's")
    arguments = parser.parse_args()
    print("| Environment | Method | Steps | Mean of 100 fresh episodes, by seed | Published |")
    for env_id in arguments.envs:
        env, params = uj.envs.make(env_id)
        config = uj.dqn.preset(env, arguments.method)
        config = config.replace(steps=arguments.steps or config.steps)
        returns = []
        for seed in range(arguments.seeds):
            agent = uj.dqn.train(jax.random.key(seed), env, params, config)
            returns.append(np.mean(uj.dqn.evaluate(agent, jax.random.key(999), env, params)))
        cells = ", ".join(f"{mean:.3g}" for mean in returns)
        row = f"{env_id} | {config.method} | {config.steps:,} | {cells} | {PUBLISHED.get(env_id)}"
        print(f"| {row.replace('None', '')} |", flush=True)
