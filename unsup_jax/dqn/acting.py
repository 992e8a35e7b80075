"""Playing in gymnax environments: a round of exploring steps, or whole greedy episodes."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.keys import fork
from unsup_jax.dqn import parts, schedule
from unsup_jax.dqn.agent import ActionValues
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.formulas import uniform
from unsup_jax.dqn.state import Actors, Setup, State, Steps
from unsup_jax.envs.simulator import Simulator


def fresh_actors(key: Array, observations: Array, env_state: chex.ArrayTree = None) -> Actors:
    count = len(observations)
    keys = jax.vmap(fork, (None, 0))(key, jnp.arange(count))
    return Actors(env_state, observations, keys, jnp.zeros((count, 2), jnp.float32))


def exploration(config: Config, key: Array, state: State) -> tuple[Array, Array]:
    """The key and the ε behind each action of a round, (time, environments).

    With the chance `persistence` a step reuses the key of the one before, and so its random choice.
    """
    shape = config.round_steps // config.num_envs, config.num_envs
    epsilon = config.epsilon(state.steps + jnp.arange(config.round_steps)).reshape(shape)
    keys = jax.vmap(fork, (None, 0))(fork(key, 0), jnp.arange(config.round_steps)).reshape(shape)
    renewed = uniform(fork(key, 1), shape) >= config.persistence
    latest = jax.lax.cummax(renewed * jnp.arange(1, len(keys) + 1)[:, None])
    keys = jnp.concatenate([state.actors.key[None], keys])
    return keys[latest, jnp.arange(config.num_envs)], epsilon


def collect(
    setup: Setup, env: Simulator, key: Array, state: State, env_params: chex.ArrayTree
) -> tuple[Actors, Steps, Array]:
    """Explore for one round. Gives the steps and their Q-values, (time, environments, ...)."""
    config, task = setup.config, setup.task

    def step(actor: Actors, action: Array, key: Array) -> tuple[Actors, Steps]:
        tried = jnp.arange(task.num_actions, dtype=jnp.int32)
        tried, taken = (tried, action) if config.every_action else (action[None], 0)
        outcomes = jax.vmap(env.step, (None, None, 0, None))(
            key, actor.env_state, tried, env_params
        )
        after = jax.tree.map(lambda leaf: leaf[taken], outcomes)
        learnt = outcomes.reward, outcomes.final_observation, outcomes.terminated
        return (
            actor.replace(env_state=after.state, observation=after.observation),
            Steps(actor.observation, action, after.ended, *learnt),
        )

    def step_all(actors: Actors, draws: tuple[Array, ...]) -> tuple[Actors, tuple[Steps, Array]]:
        keys, epsilon, env_keys = draws
        q = state.online(setup.network, fork(env_keys[0], 0))(actors.observation)
        actors, steps = jax.vmap(step)(actors, parts.actions(config, keys, q, epsilon), env_keys)
        return actors, (steps, q)

    keys, epsilon = exploration(config, fork(key, 0), state)
    draws = keys, epsilon, jax.random.split(fork(key, 1), keys.shape)
    size = config.num_envs * math.prod(task.observation_shape)
    actors, played = schedule.scan(step_all, state.actors, draws, size)
    return actors.replace(key=keys[-1]), *played


def running_returns(actors: Actors, steps: Steps, gamma: float) -> tuple[Actors, Array, Array]:
    """Each episode's rewards up to each step: their sum, and their sum with older ones faded."""

    def add(returns: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, ended = step
        returns = returns * jnp.array([1, gamma], jnp.float32) + reward
        return jnp.where(ended[:, None], 0, returns), returns

    reward = jnp.take_along_axis(steps.reward, steps.action[..., None], 2, mode="clip")
    latest, returns = jax.lax.scan(add, actors.returns, (reward, steps.ended))
    return actors.replace(returns=latest), returns[..., 0], returns[..., 1]


def episode_returns(
    q: ActionValues, env: Simulator, key: Array, env_params: chex.ArrayTree, episodes: int
) -> Array:
    """The return of each of `episodes` whole greedy episodes."""

    def play(carry: tuple[chex.ArrayTree, ...]) -> tuple[chex.ArrayTree, ...]:
        key, observations, states, returns, running = carry
        keys = jax.random.split(key, 1 + episodes)
        actions = jax.lax.argmax(q(observations), 1, jnp.int32)
        after = jax.vmap(env.step, (0, 0, 0, None))(keys[1:], states, actions, env_params)
        returns += jnp.where(running, after.reward, 0)
        return keys[0], after.observation, after.state, returns, running & ~after.ended

    keys = jax.random.split(key, 1 + episodes)
    observations, states = jax.vmap(env.reset, (0, None))(keys[1:], env_params)
    nothing, running = jnp.zeros(episodes, jnp.float32), jnp.ones(episodes, bool)
    start = keys[0], observations, states, nothing, running
    return jax.lax.while_loop(lambda carry: carry[-1].any(), play, start)[3]
