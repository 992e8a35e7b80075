"""What a run is given, and what it carries from round to round."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
import optax
from jax import Array

from unsup_jax.core.record import Record, static
from unsup_jax.dqn.agent import ActionValues, Agent
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.modules import Network, Params
from unsup_jax.dqn.scales import Scales


class Task(NamedTuple):
    """What sets an agent's shapes."""

    name: str
    observation_shape: tuple[int, ...]
    num_actions: int
    categories: int = 0  # see Scales
    first_action: int = 0


class Setup(Record):
    """What never changes during a run."""

    config: Config
    network: Network
    start: Agent | None
    task: Task = static()


class Steps(Record):
    """Steps in environments, along the leading axes.

    The last three fields have an axis for the actions that were tried: the one taken, or all.
    """

    observation: Array
    action: Array
    ended: Array  # by termination or by the time limit
    reward: Array
    next_observation: Array  # where an episode ended, its last one and not the next one's first
    terminated: Array


class Actors(Record):
    """The environments, one along the first axis for each."""

    env_state: chex.ArrayTree
    observation: Array
    key: Array  # behind the latest choice of an action
    returns: Array  # the episode's rewards so far: their sum, and their sum with older ones faded


class Learner(Record):
    params: Params
    target_params: Params  # empty in PQN
    optimizer_state: optax.OptState


class Tally(Record):
    """Sums over rounds."""

    episodes: Array
    returns: Array
    updates: Array
    loss: Array
    faults: Array  # rounds with values that no return could reach, or actions that do not exist

    @classmethod
    def zero(cls) -> "Tally":
        count, total = jnp.int32(0), jnp.float32(0)
        return cls(count, total, count, total, count)


class State(Record):
    steps: Array  # taken so far
    actors: Actors  # none where transitions are recorded
    learner: Learner
    scales: Scales
    clocks: Array | None  # which features may be showing the time
    buffer: Steps  # of no rows, unless actors fill it for replay
    priorities: Array | None  # None where replay is uniform
    tally: Tally
    evaluation_key: Array  # the same every time, so that evaluations meet the same episodes

    def online(self, network: Network, key: Array | None = None) -> ActionValues:
        return ActionValues(network, self.learner.params, self.scales, key)
