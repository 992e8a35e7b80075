"""The parts that a config can swap, as functions of a batch. A user's own sees one example."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from unsup_jax.dqn import formulas
from unsup_jax.dqn.agent import ActionValues
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.modules import Params
from unsup_jax.dqn.state import Setup

LARGEST_GRADIENT = 10.0  # PQN's bound on the norm


def actions(config: Config, keys: Array, q: Array, epsilon: Array) -> Array:
    """The action that `config.explore` picks in each environment."""
    chosen = jax.vmap(config.explore or formulas.explore_epsilon_greedy)(keys, q, epsilon)
    _require_numbers(chosen, "explore", "one action")
    if jnp.issubdtype(chosen.dtype, jnp.inexact):
        raise ValueError(f"explore must return a whole-number action, but returns {chosen.dtype}")
    return chosen.astype(jnp.int32)


def targets(
    config: Config, transitions: formulas.Transition, online: ActionValues, target: ActionValues
) -> Array:
    """What `config.target` makes of each transition."""
    if (own := config.target) is None:  # the defaults take a batch as it is
        default = formulas.double_q_target if config.double else formulas.q_learning_target
        return default(transitions, online, target)
    found = jax.vmap(lambda one: own(one, online.of_one, target.of_one))(transitions)
    _require_numbers(found, "target", "one number for one transition")
    return found.astype(jnp.float32)


def costs(config: Config, errors: Array) -> Array:
    """What `config.loss` makes of each error."""
    found = jax.vmap(config.loss or partial(formulas.td_loss, huber=config.huber))(errors.ravel())
    _require_numbers(found, "loss", "one number for one error")
    return found.reshape(errors.shape).astype(jnp.float32)


def optimizer(config: Config) -> optax.GradientTransformationExtraArgs:
    """The optimiser, before any decay of its rate."""
    chosen, rate = config.optimizer, config.learning_rate
    if chosen is None and config.method == "pqn":
        chosen = optax.chain(optax.clip_by_global_norm(LARGEST_GRADIENT), optax.radam(rate))
    elif chosen is None:  # one long vector takes fewer operations than one for each layer
        chosen = optax.flatten(optax.adam(rate))
    elif not config.has_ready_optimizer:
        chosen = chosen(rate)
    return optax.with_extra_args_support(chosen)


def require_q_values(setup: Setup, params: Params, inputs: Array) -> None:
    """Refuse a network that does not give a value for every action, or is not `setup.start`'s."""
    if setup.config.network is not None:
        shape = jax.tree.map(jnp.shape, jax.eval_shape(setup.network.apply, params, inputs))
        if shape != (len(inputs), setup.task.num_actions):
            raise ValueError(
                f"the network must map {len(inputs)} observations to {len(inputs)} × "
                f"{setup.task.num_actions} Q-values, but gives shape {shape}"
            )
    if setup.start is not None:
        ours, theirs = (jax.tree.map(jnp.shape, each) for each in (params, setup.start.weights))
        if ours != theirs:
            raise ValueError(f"start has another network: its shapes are {theirs}, not {ours}")


def _require_numbers(batch: Array, part: str, expected: str) -> None:
    if not isinstance(batch, Array):
        raise ValueError(f"{part} must return {expected}, but returns a {type(batch).__name__}")
    if batch.ndim != 1:
        raise ValueError(f"{part} must return {expected}, but returns shape {batch.shape[1:]}")
