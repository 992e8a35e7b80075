"""Gymnasium environments as an agent sees them: float32 observations, and actions from 0."""

import math
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

LONGEST_EPISODE = 10_000  # where an environment states no limit: a greedy policy may circle


class Hosted:
    """One Gymnasium environment, or several that are stepped in turn.

    They are used as they are, and never copied: one may stand for a process or a machine.
    """

    def __init__(self, env: Any) -> None:
        envs = env.envs if isinstance(env, gymnasium.vector.SyncVectorEnv) else env
        self.envs = list(envs) if isinstance(envs, list | tuple) else [envs]
        if not self.envs or not all(isinstance(each, gymnasium.Env) for each in self.envs):
            raise ValueError(
                "env must be a gymnax environment, a Gymnasium one, a list of those or a "
                f"SyncVectorEnv, but is a {type(env).__name__}"
            )
        first = self.envs[0]
        self.name = first.spec.id if first.spec else type(first.unwrapped).__name__
        actions, observations = first.action_space, first.observation_space
        if len({id(each.unwrapped) for each in self.envs}) < len(self.envs):
            raise ValueError("the list holds one environment twice: make each on its own")
        for other in self.envs:
            if (other.action_space, other.observation_space.shape) != (actions, observations.shape):
                raise ValueError(f"the spaces of {other} differ from those of {first}")
        if not isinstance(actions, spaces.Discrete):
            raise ValueError(f"DQN needs discrete actions, but those of {self.name} are {actions}")
        shapes: list[Any] = [leaf.shape for leaf in _leaves(observations)]
        if None in shapes:
            raise ValueError(
                f"DQN needs a fixed number of numbers, but {self.name} observes {observations}"
            )
        self.is_structured = isinstance(observations, spaces.Tuple | spaces.Dict)
        self.categories = 0
        if isinstance(observations, spaces.Discrete) and observations.start == 0:
            self.categories = int(observations.n)
        self.observation_shape: tuple[int, ...] = (
            (sum(map(math.prod, shapes)),) if self.is_structured else shapes[0]
        )
        self.limit = (first.spec and first.spec.max_episode_steps) or LONGEST_EPISODE
        self.num_actions, self.first_action = int(actions.n), int(actions.start)
        self._lengths = [0] * len(self.envs)

    def reset(self, number: int, seed: int | None = None) -> Any:
        """The first observation of a new episode in environment `number`."""
        self._lengths[number] = 0
        return self._features(self.envs[number].reset(seed=seed)[0])

    def step(self, number: int, action: int) -> tuple[Any, float, bool, bool]:
        """The observation, the reward, and whether the episode terminated and whether it ended."""
        observation, reward, terminated, truncated, _ = self.envs[number].step(
            action + self.first_action
        )
        self._lengths[number] += 1
        ended = terminated or truncated or self._lengths[number] >= self.limit
        return self._features(observation), float(reward), terminated, ended

    def _features(self, observation: Any) -> Any:
        if not self.is_structured:
            return observation
        return np.concatenate([np.ravel(part) for part in jax.tree.leaves(observation)])


def _leaves(space: spaces.Space) -> list[spaces.Space]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for part in parts for leaf in _leaves(part)]
    return [space]
