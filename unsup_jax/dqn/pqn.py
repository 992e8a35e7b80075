"""Parallel Q-learning (Gallici et al. 2024): no replay and no target network.

Many environments make a round's steps varied enough, and a layer norm keeps the updates stable.
"""

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.keys import fork, random_bits
from unsup_jax.dqn import parts, schedule
from unsup_jax.dqn.formulas import Transition, lambda_returns, td_target
from unsup_jax.dqn.state import Learner, Setup, State, Steps, Tally
from unsup_jax.dqn.updates import Batch, fit_batches
from unsup_jax.parallel import map_runs


def learn(setup: Setup, key: Array, state: State, steps: Steps, q: Array) -> tuple[Learner, Tally]:
    """Fit Q to the λ-returns of one round, (time, environments), in shuffled passes over it."""
    config = setup.config
    one_step = _one_step_targets(setup, fork(key, 0), state, steps, q)
    reward = steps.reward[..., 0]
    returns = lambda_returns(one_step, reward, steps.ended, config.gamma, config.trace_decay)

    count = config.round_updates * config.batch_size
    epochs = jax.random.split(fork(key, 1), -(-count // config.round_steps))
    rows = jax.vmap(_shuffled, (0, None))(epochs, returns.shape)

    def batch(rows: Array) -> Batch:
        observation, action, target = (
            jax.lax.collapse(each, 0, 2)[rows]
            for each in (steps.observation, steps.action, returns)
        )
        return Batch(
            state.scales.encode(observation).T, action, target[:, None], jnp.ones_like(target)
        )

    batches = map_runs(batch, rows.ravel()[:count].reshape(-1, config.batch_size))
    learner, _, tally = fit_batches(setup, fork(key, 2), state, batches)
    return learner, tally


def _shuffled(key: Array, shape: tuple[int, ...]) -> Array:
    """Each step of a round once. The environments take turns, each at times of its own.

    That spreads a mini-batch over as many episodes as can be, and spares a long sort.
    """
    times, envs = shape
    order = jnp.argsort(random_bits(fork(key, 0), (times, 1)), axis=0)
    lag = jnp.int32(random_bits(fork(key, 1), (envs,)) % times)
    return (order + lag) % times * envs + jnp.arange(envs)


def _one_step_targets(setup: Setup, key: Array, state: State, steps: Steps, q: Array) -> Array:
    config, online = setup.config.replace(double=False), state.online(setup.network, key)
    discount = jnp.where(steps.terminated[..., 0], 0, config.gamma)
    reward, reached = steps.reward[..., 0], steps.next_observation[:, :, 0]
    transitions = Transition(steps.observation, steps.action, reward, discount, reached)
    # The next step has valued the state that a step reached, unless a limit came between them.
    is_cut = (steps.ended & ~steps.terminated[..., 0]).any(1).at[-1].set(True)

    def at_one_time(now: tuple[Transition, Array, Array]) -> Array:
        transitions, next_q, is_cut = now
        return schedule.choose(
            config.target is not None or is_cut,
            lambda: parts.targets(config, transitions, online, online),
            lambda: td_target(transitions.reward, transitions.discount, next_q),
        )

    return map_runs(at_one_time, (transitions, jnp.roll(q, -1, 0), is_cut))
