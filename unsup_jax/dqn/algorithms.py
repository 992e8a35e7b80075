"""An agent from top to bottom. One step is a round: act for a while, then learn from that."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.algorithm import Info
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record
from unsup_jax.dqn import acting, buffer, clocks, evaluation, parts, pqn, replay, schedule
from unsup_jax.dqn.agent import ActionValues, Agent
from unsup_jax.dqn.scales import Scales
from unsup_jax.dqn.state import Actors, Learner, Setup, State, Steps, Tally
from unsup_jax.dqn.updates import trainable
from unsup_jax.envs.descriptions import Description
from unsup_jax.envs.simulator import Simulator


class QLearning(Record):
    """DQN or PQN in a gymnax environment. The data is the environment's parameters."""

    setup: Setup
    env: Simulator

    @jax.jit
    def init(self, key: Array, env_params: chex.ArrayTree) -> State:
        keys = jax.random.split(fork(key, 0), self.setup.config.num_envs)
        observations, env_states = jax.vmap(self.env.reset, (0, None))(keys, env_params)
        actors = acting.fresh_actors(fork(key, 1), observations, env_states)
        return begin(self.setup, fork(key, 2), actors)

    @jax.jit
    def step(self, key: Array, state: State, env_params: chex.ArrayTree) -> tuple[State, Info]:
        actors, steps, q = acting.collect(self.setup, self.env, fork(key, 0), state, env_params)
        return learn(self.setup, fork(key, 1), state.replace(actors=actors), steps, q)

    @jax.jit
    def result(self, state: State, env_params: chex.ArrayTree) -> Agent:
        return evaluation.latest_agent(self, state, env_params)

    @jax.jit
    def score(self, q: ActionValues, key: Array, env_params: chex.ArrayTree) -> Array:
        episodes = self.setup.config.evaluation_episodes
        return acting.episode_returns(q, self.env, key, env_params, episodes).mean()

    def describe(self, env_params: chex.ArrayTree) -> Description | None:
        return self.env.describe(env_params)


def begin(setup: Setup, key: Array, actors: Actors) -> State:
    """Fresh parameters or those of `setup.start`, and an empty buffer if actors will fill one."""
    config, task, start = setup.config, setup.task, setup.start
    scales = Scales.unit(task.observation_shape, config.normalize, task.categories)
    inputs = scales.encode(jnp.zeros((config.num_envs, *task.observation_shape), jnp.float32))
    params = setup.network.init(fork(key, 0), inputs)
    parts.require_q_values(setup, params, inputs)
    if start is not None:
        params, scales = start.weights, start.scales.like(scales)

    replays = config.method == "dqn"
    capacity = config.capacity if replays and len(actors.observation) else 0
    tried = task.num_actions if config.every_action else 1
    optimizer_state = parts.optimizer(config).init(trainable(params))
    return State(
        steps=jnp.int32(0),
        actors=actors,
        learner=Learner(params, params if replays else {}, optimizer_state),
        scales=scales,
        clocks=clocks.candidates(scales),
        buffer=buffer.empty(capacity, task.observation_shape, tried),
        priorities=jnp.zeros(capacity, jnp.float32) if config.prioritized else None,
        tally=Tally.zero(),
        evaluation_key=fork(key, 1),
    )


def learn(setup: Setup, key: Array, state: State, steps: Steps, q: Array) -> tuple[State, Info]:
    """Take in a round's steps and their Q-values, and make the updates that they have earned."""
    config, steps_done = setup.config, state.steps + setup.config.round_steps
    actors, returns, faded = acting.running_returns(state.actors, steps, config.gamma)

    # An earlier agent's units are kept, since its parameters were fitted to them.
    share = config.round_steps / jnp.float32(steps_done) if setup.start is None else 0
    learning = (state.steps > config.warmup_steps) | (setup.start is not None)
    scales = state.scales.including(jax.lax.collapse(steps.observation, 0, 2), share)
    scales = scales.including_returns(faded, learning)
    steps, found = clocks.end_at_limits(steps, scales, state.clocks)
    state = state.replace(actors=actors, scales=scales, clocks=found)
    if config.method == "dqn":
        rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), steps)
        state = state.replace(
            buffer=buffer.store(state.buffer, rows, state.steps),
            priorities=buffer.admit(state.priorities, config.round_steps, state.steps),
        )

    def update() -> tuple[Learner, Array | None, Tally]:
        if config.method == "dqn":
            return replay.learn(setup, key, state, state.buffer, steps_done)
        learner, tally = pqn.learn(setup, key, state, steps, q)
        return learner, None, tally

    is_warm = config.round_steps > config.warmup_steps or steps_done > config.warmup_steps
    learner, priorities, tally = schedule.choose(
        is_warm, update, lambda: (state.learner, state.priorities, Tally.zero())
    )
    tally = tally.replace(
        episodes=steps.ended.sum(dtype=jnp.int32),
        returns=jnp.where(steps.ended, returns, 0).sum(),
        faults=tally.faults | ((steps.action < 0) | (steps.action >= q.shape[-1])).any(),
    )
    return end_round(setup, state.replace(learner=learner, priorities=priorities), tally)


def end_round(setup: Setup, state: State, tally: Tally) -> tuple[State, Info]:
    """Count the round. Its info has the mean loss, 0 during the warm-up, and sums of the rest."""
    steps = state.steps + setup.config.round_steps
    info = {
        "loss": tally.loss / jnp.maximum(tally.updates, 1),
        "steps": steps,
        "epsilon": setup.config.epsilon(steps),
        "updates": tally.updates,
        "episodes": tally.episodes,
        "returns": tally.returns,
    }
    return state.replace(steps=steps, tally=jax.tree.map(jnp.add, state.tally, tally)), info
