"""DQN on recorded transitions, which take the place of the replay buffer. Nothing acts."""

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.algorithm import Info
from unsup_jax.core.record import Record
from unsup_jax.dqn import acting, algorithms, replay
from unsup_jax.dqn.agent import ActionValues
from unsup_jax.dqn.state import Setup, State, Steps


class OfflineQLearning(Record):
    """The data is the transitions. A round makes the updates that its steps would have earned."""

    setup: Setup

    @jax.jit
    def init(self, key: Array, recorded: Steps) -> State:
        config, is_fresh = self.setup.config, self.setup.start is None
        state = algorithms.begin(
            self.setup, key, acting.fresh_actors(key, recorded.observation[:0])
        )
        seen = jnp.concatenate([recorded.observation, recorded.next_observation[:, 0]])
        # Without whole episodes, a return's size is a typical reward times a typical horizon.
        sizes, ending = jnp.abs(recorded.reward), recorded.terminated.mean(dtype=jnp.float32)
        typical = sizes.mean() / (1 - config.gamma * (1 - ending))
        scales = state.scales.including(seen, float(is_fresh))
        scales = scales.including_returns(jnp.maximum(sizes.max(), typical), not is_fresh)
        priorities = jnp.ones(len(recorded.action), jnp.float32) if config.prioritized else None
        return state.replace(scales=scales, priorities=priorities)

    def step(self, key: Array, state: State, recorded: Steps) -> tuple[State, Info]:
        stored = len(recorded.action)
        learner, priorities, tally = replay.learn(self.setup, key, state, recorded, stored)
        state = state.replace(learner=learner, priorities=priorities)
        return algorithms.end_round(self.setup, state, tally)

    def score(self, q: ActionValues, key: Array, recorded: Steps) -> Array:
        """Unknown, so the latest network always counts as the best."""
        return jnp.float32(jnp.nan)

    def describe(self, recorded: Steps) -> None:
        return None
