"""A finite MDP as an environment, so that what an agent learns can be held against the truth."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from unsup_jax.envs.base import DiscreteEnv
from unsup_jax.mdp import paths, problem
from unsup_jax.mdp.rover import mars_rover


@struct.dataclass
class FiniteParams(environment.EnvParams):
    mdp: problem.MDP = struct.field(kw_only=True)
    start: jax.Array = struct.field(kw_only=True)  # each state's chance of being the first
    max_steps_in_episode: int = 100


@struct.dataclass
class FiniteState(environment.EnvState):
    state: jax.Array
    ended: jax.Array


class FiniteEnv(DiscreteEnv):
    """The observation is the state, one-hot. A terminal state takes one last step, for its reward.

    The tables are parameters, so they may be traced and swept.
    """

    def __init__(self, mdp: problem.MDP, start: Any = None) -> None:
        self._mdp = problem.checked(mdp)
        if (
            not isinstance(rewards := self._mdp.rewards, jax.core.Tracer)
            and rewards.min() == -jnp.inf
        ):
            raise ValueError(
                "an environment has no unavailable actions, since an agent would try them: "
                "give those whose reward is -inf a finite penalty"
            )
        self._start = problem.checked_start(self._mdp, start)

    @property
    def default_params(self) -> FiniteParams:
        return FiniteParams(mdp=self._mdp, start=self._start)

    @property
    def num_actions(self) -> int:
        return self._mdp.num_actions

    def start(self, key: jax.Array, params: FiniteParams) -> FiniteState:
        return FiniteState(jnp.int32(0), paths.draw(key, params.start), jnp.bool(False))

    def transition(
        self, key: jax.Array, state: FiniteState, action: jax.Array, params: FiniteParams
    ) -> tuple[FiniteState, jax.Array]:
        reached, reward, ended = paths.step(key, params.mdp, state.state, action)
        return state.replace(state=reached, ended=ended), reward

    def is_terminated(self, state: FiniteState, params: FiniteParams) -> jax.Array:
        return state.ended

    def get_obs(self, state: FiniteState, params: Any = None, key: Any = None) -> jax.Array:
        return jax.nn.one_hot(state.state, self._mdp.num_states, dtype=jnp.float32)

    def observation_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(0, 1, (self._mdp.num_states,))


class MarsRover(FiniteEnv):
    name = "MarsRover-v0"

    def __init__(self, misstep: float = 0.0) -> None:
        super().__init__(mars_rover(misstep))
