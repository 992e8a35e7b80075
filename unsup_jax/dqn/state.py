"""What a training run is given, what it carries from round to round, and how that starts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from unsup_jax.core.record import Record, static
from unsup_jax.dqn.agent import Agent, History
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.networks import build_network
from unsup_jax.dqn.replay import Transition, empty_buffer
from unsup_jax.dqn.scales import Scales, as_features


class Run(Record):
    """The arguments of `train`. They never change."""

    key: Array
    params: Any
    config: Config
    env: Any = static()
    num_actions: int = static()
    categories: int = static()  # see Scales

    @property
    def network(self) -> Any:
        return build_network(self.config, self.num_actions)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        chosen, rate = self.config.optimizer, self.config.learning_rate
        if chosen is None:  # one long vector takes fewer operations than one for each layer
            return optax.flatten(optax.adam(rate))
        return chosen(rate) if callable(chosen) else chosen


class Actors(Record):
    """The environments, one along the first axis for each."""

    env_state: Any
    observation: Array
    draw: Array  # the random number behind the last ε-greedy choice
    returns: Array  # the episode's rewards so far: their sum, and their sum with older ones faded


class Learner(Record):
    weights: Any
    target_weights: Any
    optimizer_state: Any


class Tally(Record):
    """What a round reports. Tallies add up."""

    episodes: Any = 0
    returns: Any = 0.0
    updates: Any = 0
    loss: Any = np.float32(0)
    blowups: Any = np.int32(0)


class State(Record):
    key: Array
    evaluation_key: Array  # the same every time, so that evaluations meet the same episodes
    actors: Actors
    buffer: Transition
    priorities: Array | None
    learner: Learner
    scales: Scales
    best: Agent


def start(run: Run) -> State:
    """Fresh episodes, fresh weights and an empty buffer."""
    config = run.config
    keys = jax.random.split(run.key, 3 + config.num_envs)
    observations, env_states = jax.vmap(run.env.reset, (0, None))(keys[3:], run.params)
    observations = jax.vmap(as_features)(observations)
    draws = (jnp.arange(config.num_envs, dtype=jnp.float32) + 0.5) / config.num_envs
    shape = observations.shape[1:]

    scales = Scales.unit(shape, config.normalize, run.categories)
    q, weights = run.network.init_with_output(keys[2], scales.encode(observations))
    if jnp.shape(q) != (config.num_envs, run.num_actions):
        raise ValueError(
            f"the network must map {config.num_envs} observations to {config.num_envs} × "
            f"{run.num_actions} Q-values, but gives shape {jnp.shape(q)}"
        )
    agent = Agent(
        weights=weights,
        scales=scales,
        score=jnp.float32(-jnp.inf),
        diverged=jnp.bool(False),
        history=_empty_history(len(config.evaluation_rounds) - 1),
        config=config,
        environment=run.env.name,
        observation_shape=shape,
        num_actions=run.num_actions,
    )
    return State(
        key=keys[0],
        evaluation_key=keys[1],
        actors=Actors(env_states, observations, draws, jnp.zeros((len(draws), 2), jnp.float32)),
        buffer=empty_buffer(config.capacity, shape, run.num_actions if config.every_action else 1),
        priorities=jnp.zeros(config.capacity, jnp.float32) if config.prioritized else None,
        learner=Learner(weights, weights, run.optimizer.init(weights)),
        scales=scales,
        best=agent,
    )


def _empty_history(entries: int) -> History:
    counts, missing = jnp.zeros(entries, jnp.int32), jnp.full(entries, jnp.nan, jnp.float32)
    return History(counts, counts, missing, missing, missing, missing)
