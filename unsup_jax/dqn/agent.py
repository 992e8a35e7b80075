"""A trained agent, and what it is asked."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.core import checks
from unsup_jax.core.record import Record, static
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.networks import build_network
from unsup_jax.dqn.scales import Scales, as_features
from unsup_jax.parallel import map_padded

SMALL_BLOCK, LARGE_BLOCK = 32, 1024  # with 1, the only batch sizes that a plain call compiles


class History(Record, saved_as="dqn.History"):
    """One entry for each evaluation. Means are over the time since the entry before."""

    steps: Array
    updates: Array
    epsilon: Array
    evaluation_return: Array  # of the greedy policy
    training_return: Array  # NaN where no episode ended
    loss: Array  # NaN where no update was made


class Agent(Record, saved_as="dqn.Agent"):
    """The network as it was at its best evaluation. It holds no buffer and no optimiser."""

    weights: Any
    scales: Scales
    score: Array  # that evaluation's mean return; NaN if training diverged
    diverged: Array
    history: History
    config: Config
    environment: str = static()
    observation_shape: tuple[int, ...] = static()
    num_actions: int = static()

    @property
    def network(self) -> nn.Module:
        return build_network(self.config, self.num_actions)

    @property
    def failed(self) -> Array:
        return self.diverged

    @property
    def metrics(self) -> dict[str, Array]:
        return {"score": self.score}


def q_values(agent: Agent, observation: Any) -> Any:
    """Q for every action, (..., actions), of one observation or of a batch."""
    if not isinstance(observation, list | tuple) and not jax.tree_util.all_leaves([observation]):
        observation = as_features(observation)
    observation, shape = checks.as_numbers(observation, "observation"), agent.observation_shape
    batch = observation.shape[: observation.ndim - len(shape)]
    if batch + shape != observation.shape:
        raise ValueError(f"an observation must have shape {shape}, but has {observation.shape}")
    rows = observation.reshape(-1, *shape).astype(np.float32)
    forward = partial(apply_network, agent.network, agent.weights, agent.scales)
    if checks.is_traced(agent.weights, rows):
        return forward(rows).reshape(*batch, agent.num_actions)

    checks.require_finite(rows, "observation")
    if (count := agent.scales.categories) and not np.isin(rows, range(count)).all():
        raise ValueError(f"an observation must be a whole number from 0 to {count - 1}")
    if len(rows) == 1:  # a control loop's call, which padding and threads would slow by half
        q = np.array(forward(rows))
    else:
        size = SMALL_BLOCK if len(rows) <= SMALL_BLOCK else LARGE_BLOCK
        q = map_padded(lambda _, block: forward(block), [rows], size)
    return q.reshape(*batch, agent.num_actions)


def act(agent: Agent, observation: Any) -> Any:
    """The greedy action for one observation, or for each of a batch."""
    return q_values(agent, observation).argmax(-1)


def evaluate(agent: Agent, key: Array, env: Any, params: Any, episodes: int = 100) -> Array:
    """The return of each of `episodes` whole greedy episodes."""
    if (actions := env.action_space(params)).shape or actions.n != agent.num_actions:
        raise ValueError(f"the agent has {agent.num_actions} actions, but {env.name} has {actions}")
    return _evaluate(agent, key, env, params, checks.require_count(episodes, "episodes"))


@partial(jax.jit, static_argnames="network")
def apply_network(network: Any, weights: Any, scales: Scales, observations: Array) -> Array:
    """Q in the reward's units, (batch, actions)."""
    return scales.value * network.apply(weights, scales.encode(observations))


@partial(jax.jit, static_argnames=("env", "episodes"))
def _evaluate(agent: Agent, key: Array, env: Any, params: Any, episodes: int) -> Array:
    def play(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        key, observations, states, returns, running = carry
        keys = jax.random.split(key, 1 + episodes)
        actions = act(agent, jax.vmap(as_features)(observations))
        observations, states, rewards, terminated, truncated, _ = jax.vmap(
            env.step, (0, 0, 0, None)
        )(keys[1:], states, actions, params)
        returns += jnp.where(running, rewards.reshape(episodes), 0).astype(jnp.float32)
        return keys[0], observations, states, returns, running & ~(terminated | truncated)

    keys = jax.random.split(key, 1 + episodes)
    observations, states = jax.vmap(env.reset, (0, None))(keys[1:], params)
    start = (
        keys[0],
        observations,
        states,
        jnp.zeros(episodes, jnp.float32),
        jnp.ones(episodes, bool),
    )
    return jax.lax.while_loop(lambda carry: carry[-1].any(), play, start)[3]
