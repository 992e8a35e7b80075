"""Boltzmann exploration as an `explore`, beside ε-greedy on CartPole."""

import jax
from jax import Array

import unsup_jax as uj

SEEDS = 4


def boltzmann(key: Array, q: Array, epsilon: Array) -> Array:
    """Better actions are likelier. ε serves as the temperature, in the reward's units."""
    return jax.random.categorical(key, q / epsilon)


def train(key: Array, exploration: str) -> uj.dqn.Agent:
    env, params = uj.envs.make("CartPole-v1")
    explore = boltzmann if exploration == "Boltzmann" else uj.dqn.explore_epsilon_greedy
    return uj.dqn.train(key, env, params, uj.dqn.preset(env).replace(explore=explore))


if __name__ == "__main__":
    result = uj.sweep(train, jax.random.key(0), seeds=SEEDS, exploration=["ε-greedy", "Boltzmann"])
    print(result.summary("score"))
    assert result.scores("score").mean(axis=1).min() >= 475, "CartPole counts as solved at 475"
