"""Fitting Q to targets, one mini-batch after another. DQN and PQN differ in their source."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from unsup_jax.core.keys import fork
from unsup_jax.dqn import parts
from unsup_jax.dqn.modules import Params
from unsup_jax.dqn.state import Learner, Setup, State, Tally


class Batch(NamedTuple):
    inputs: Array  # encoded observations, transposed: the built-in network has the batch last
    action: Array
    target: Array  # (batch, tried)
    importance: Array  # the weight of each row's cost


def fit_batches(
    setup: Setup, key: Array, state: State, batches: Batch
) -> tuple[Learner, Array, Tally]:
    """One update for each batch along the first axis. Also gives the errors, Q − target."""
    config, unit, optimizer = setup.config, state.scales.value, parts.optimizer(setup.config)
    decay = 0 if config.has_ready_optimizer else config.learning_rate_decay
    rate_schedule = 1 - decay * config.progress(state.steps)

    def update(learner: Learner, drawn: tuple[Batch, Array]) -> tuple[Learner, Array]:
        batch, number = drawn

        def loss(trained: Params) -> tuple[Array, Array]:
            params = learner.params | trained
            q = unit * setup.network.apply(params, batch.inputs.T, fork(key, number), dropout=True)
            if not config.every_action:
                taken = batch.action[:, None] == jnp.arange(q.shape[1])
                q = jnp.where(taken, q, 0).sum(1, keepdims=True)
            error = q - batch.target
            return (batch.importance[:, None] * parts.costs(config, error)).mean() / unit**2, error

        trained = trainable(learner.params)
        (value, error), gradient = jax.value_and_grad(loss, has_aux=True)(trained)
        extras = {"value": value, "grad": gradient, "value_fn": lambda params: loss(params)[0]}
        updates, optimizer_state = optimizer.update(
            gradient, learner.optimizer_state, trained, **extras
        )
        trained = optax.apply_updates(trained, optax.tree.scale(rate_schedule, updates))
        return Learner(learner.params | trained, learner.target_params, optimizer_state), error

    count = len(batches.action)
    learner, errors = jax.lax.scan(update, state.learner, (batches, jnp.arange(count)))
    tally = Tally.zero().replace(
        updates=jnp.int32(count),
        loss=count * parts.costs(config, errors).mean(),
        faults=jnp.int32(~state.scales.is_plausible(batches.target + errors, config.gamma)),
    )
    return learner, errors, tally


def trainable(params: Params) -> Params:
    return {"params": params["params"]}
