"""Entry: what a trained agent is asked."""

from typing import Any

import jax
import numpy as np
from jax import Array

from unsup_jax.core import checks
from unsup_jax.dqn import acting, hosting, tasks
from unsup_jax.dqn.agent import ActionValues, Agent
from unsup_jax.envs.hosted import Hosted
from unsup_jax.envs.simulator import as_features
from unsup_jax.parallel import serve

SMALL_BATCH, BATCH = 32, 1024


def q_values(agent: Agent, observation: Any) -> Any:
    """Q for every action, in the reward's units.

    Args:
        agent: a trained agent.
        observation: one observation, or any batch of them, (..., *observation_shape).

    Returns:
        (..., actions).
    """
    if not isinstance(observation, list | tuple) and not jax.tree_util.all_leaves([observation]):
        observation = as_features(observation)
    observation, shape = checks.as_numbers(observation, "observation"), agent.observation_shape
    batch = observation.shape[: observation.ndim - len(shape)]
    if batch + shape != observation.shape:
        raise ValueError(f"an observation must have shape {shape}, but has {observation.shape}")
    rows, q = observation.reshape(-1, *shape).astype(np.float32), _action_values(agent)
    if checks.is_traced():
        return q(rows).reshape(*batch, agent.num_actions)

    checks.require_finite(rows, "observation")
    if (count := agent.scales.categories) and not np.isin(rows, range(count)).all():
        raise ValueError(f"an observation must be a whole number from 0 to {count - 1}")
    found: Array | np.ndarray
    if len(rows) == 1:  # a control loop's call, which is made often enough to be worth compiling
        found = np.array(_of_one_row(q, rows))
    elif agent.config.network is None:
        found = serve(ActionValues.__call__, (q,), (rows,), BATCH)
    else:  # a user's module is given random keys, which NumPy has no twin for
        size = SMALL_BATCH if len(rows) <= SMALL_BATCH else BATCH
        found = serve(ActionValues.__call__, (q,), (rows,), size, host_rows=-1)
    return found.reshape(*batch, agent.num_actions)


def act(agent: Agent, observation: Any) -> Any:
    """The greedy action.

    Args:
        agent: a trained agent.
        observation: one observation, or any batch of them, (..., *observation_shape).

    Returns:
        Actions, (...).
    """
    return q_values(agent, observation).argmax(-1) + agent.first_action


def evaluate(
    agent: Agent, key: Array, env: Any, params: Any, episodes: int = 100
) -> Array | np.ndarray:
    """Play whole greedy episodes.

    Args:
        agent: a trained agent.
        key: decides the episodes.
        env: a gymnax or Gymnasium environment.
        params: a gymnax environment's parameters; None for its defaults, and for Gymnasium.
        episodes: how many to play.

    Returns:
        Each episode's return, (episodes,).
    """
    world, params, task = tasks.open_task(env, params)
    tasks.require_fit(agent, task)
    q, episodes = _action_values(agent), checks.require_count(episodes, "episodes")
    if not isinstance(world, Hosted):
        return _episode_returns(q, world, key, params, episodes)
    if checks.is_traced():
        raise ValueError("a Gymnasium environment needs an eager call, outside jit and vmap")
    return hosting.episode_returns(q, world, key, episodes)


def _action_values(agent: Agent) -> ActionValues:
    return ActionValues(agent.network, agent.weights, agent.scales)


_of_one_row = jax.jit(ActionValues.__call__)
_episode_returns = jax.jit(acting.episode_returns, static_argnames="episodes")
