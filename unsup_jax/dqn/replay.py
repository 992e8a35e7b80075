"""DQN's learning: mini-batches from a replay buffer, with targets from a slower network.

Whatever does not depend on the update before it (sampling, targets) is done once a round, in bulk.
With one update a round, this is the textbook's loop.
"""

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.keys import fork
from unsup_jax.dqn import buffer, parts
from unsup_jax.dqn.formulas import Transition, soft_update
from unsup_jax.dqn.state import Learner, Setup, State, Steps, Tally
from unsup_jax.dqn.updates import Batch, fit_batches, trainable
from unsup_jax.parallel import map_runs


def learn(
    setup: Setup, key: Array, state: State, steps: Steps, stored: Array | int
) -> tuple[Learner, Array | None, Tally]:
    """Make one round's updates from a ring of `steps`, into which `stored` have been written.

    Also gives the new priorities.
    """
    config, learner, scales = setup.config, state.learner, state.scales
    filled = jnp.minimum(stored, len(steps.action))
    progress = config.progress(state.steps)
    rows, importance = buffer.sample(fork(key, 0), state.priorities, filled, progress, config)

    def batch(drawn: tuple[Transition, Array, Array]) -> Batch:
        transitions, importance, number = drawn
        online = state.online(setup.network, fork(fork(key, 1), number))
        target = online.replace(params=learner.target_params, key=fork(fork(key, 2), number))
        tried = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), transitions)
        targets = parts.targets(config, tried, online, target).reshape(transitions.reward.shape)
        inputs = scales.encode(transitions.observation[:, 0])
        return Batch(inputs.T, transitions.action[:, 0], targets, importance)

    drawn = buffer.n_step_transitions(steps, rows, stored, config), importance
    drawn = jax.tree.map(lambda leaf: leaf.reshape(-1, config.batch_size, *leaf.shape[1:]), drawn)
    batches = map_runs(batch, (*drawn, jnp.arange(config.round_updates)))
    learner, errors, tally = fit_batches(setup, fork(key, 3), state, batches)

    tau = 1 - (1 - config.tau) ** config.round_updates
    moved = soft_update(trainable(learner.target_params), trainable(learner.params), tau)
    sizes = jnp.abs(errors).mean(2).ravel() / scales.value
    priorities = buffer.reprioritize(state.priorities, rows, sizes, config)
    return learner.replace(target_params=learner.params | moved), priorities, tally
