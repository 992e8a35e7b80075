"""Entry: the same agent in Gymnasium environments, which act on the host between compiled calls."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.core.algorithm import Info
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record, static
from unsup_jax.dqn import acting, algorithms, evaluation, host_policy
from unsup_jax.dqn.agent import ActionValues, Agent
from unsup_jax.dqn.state import Actors, Setup, State, Steps
from unsup_jax.envs.descriptions import Description, describe
from unsup_jax.envs.hosted import Hosted
from unsup_jax.parallel import host_generator


class HostedQLearning(Record):
    """DQN or PQN in Gymnasium environments. There is no data.

    Evaluations play in the same environments, so the episode under way is cut before each, as by a
    time limit. The next starts from a seed, which lets a checkpoint do without their state.
    """

    setup: Setup
    env: Hosted = static()

    def init(self, key: Array, data: None) -> State:
        return _begin(self.setup, key)

    def step(self, key: Array, state: State, data: None) -> tuple[State, Info]:
        config = self.setup.config
        if int(state.steps) // config.round_steps in config.evaluation_rounds[:-1]:
            seeds = _seeds(key, config.num_envs)
            starts = [self.env.reset(number, seed) for number, seed in enumerate(seeds)]
            state = _restart(state, np.array(starts, np.float32))
        keys, epsilon = _exploration(config, key, state)
        return _learn(self.setup, key, state, keys, *self._collect(keys, epsilon, state))

    def result(self, state: State, data: None) -> Agent:
        return evaluation.latest_agent(self, state, data)

    def score(self, q: ActionValues, key: Array, data: None) -> Array:
        return episode_returns(q, self.env, key, self.setup.config.evaluation_episodes).mean()

    def describe(self, data: None) -> Description | None:
        return describe(self.env.envs[0], None)

    def _collect(
        self, keys: Array, epsilon: Array, state: State
    ) -> tuple[Steps, np.ndarray, np.ndarray]:
        """`acting.collect` on the host. Also gives the observations that the round ends on."""
        config, task = self.setup.config, self.setup.task
        shape = keys.shape
        seen = np.empty((shape[0] + 1, shape[1], *task.observation_shape), np.float32)
        reached, reward = np.empty_like(seen[1:]), np.empty(shape, np.float32)
        terminated, ended = np.empty((2, *shape), bool)
        action, q = np.empty(shape, np.int32), np.empty((*shape, task.num_actions), np.float32)

        choose = host_policy.explorer(config, state.online(self.setup.network), keys, epsilon)
        seen[0] = state.actors.observation
        for now in range(shape[0]):
            action[now], q[now] = choose(now, seen[now])
            for number, chosen in enumerate(action[now].tolist()):
                at = now, number
                reached[at], reward[at], terminated[at], ended[at] = self.env.step(number, chosen)
                seen[now + 1, number] = self.env.reset(number) if ended[at] else reached[at]
        tried = reward[:, :, None], reached[:, :, None], terminated[:, :, None]
        columns: tuple[Any, ...] = seen[:-1], action, ended, *tried
        return Steps(*columns), seen[-1], q


def episode_returns(q: ActionValues, env: Hosted, key: Array, episodes: int) -> np.ndarray:
    """The return of each of `episodes` whole greedy episodes."""
    values, returns, seeds = host_policy.q_function(q), np.zeros(episodes), _seeds(key, episodes)
    observations = np.zeros((len(env.envs), *env.observation_shape), np.float32)
    for first in range(0, episodes, len(env.envs)):
        running = list(range(min(len(env.envs), episodes - first)))
        for number in running:
            observations[number] = env.reset(number, seeds[first + number])
        while running:
            actions = values(observations).argmax(1).tolist()
            for number in running.copy():
                observations[number], reward, _, ended = env.step(number, actions[number])
                returns[first + number] += reward
                if ended:
                    running.remove(number)
    return returns.astype(np.float32)


def _seeds(key: Array, count: int) -> list[int]:
    return host_generator(key).integers(2**31, size=count).tolist()


@jax.jit
def _begin(setup: Setup, key: Array) -> State:
    unseen = jnp.zeros((setup.config.num_envs, *setup.task.observation_shape), jnp.float32)
    return algorithms.begin(setup, fork(key, 2), acting.fresh_actors(fork(key, 1), unseen))


@jax.jit(donate_argnums=0)
def _restart(state: State, observations: Array) -> State:
    ring = state.buffer
    if len(ring.ended):
        newest = (state.steps - 1 - jnp.arange(len(observations))) % len(ring.ended)
        state = state.replace(buffer=ring.replace(ended=ring.ended.at[newest].set(True)))
    return state.replace(
        actors=Actors(None, observations, state.actors.key, 0 * state.actors.returns)
    )


@jax.jit(donate_argnums=2)
def _learn(
    setup: Setup, key: Array, state: State, keys: Array, steps: Steps, observations: Array, q: Array
) -> tuple[State, Info]:
    actors = state.actors.replace(observation=observations, key=keys[-1])
    return algorithms.learn(setup, fork(key, 2), state.replace(actors=actors), steps, q)


_exploration = jax.jit(acting.exploration)
