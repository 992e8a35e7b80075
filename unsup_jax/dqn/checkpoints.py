"""Entry: a run stopped part-way, and telling whether it is the run that is asked for."""

import dataclasses
import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from unsup_jax.core.record import Record, static
from unsup_jax.dqn import parts
from unsup_jax.dqn.agent import ActionValues
from unsup_jax.dqn.algorithms import QLearning
from unsup_jax.dqn.evaluation import Rounds, Training
from unsup_jax.dqn.formulas import Transition
from unsup_jax.dqn.state import State
from unsup_jax.dqn.updates import trainable
from unsup_jax.envs.simulator import Simulator

CODE = "network", "optimizer", "explore", "target", "loss"


class Checkpoint(Record, saved_as="dqn.Checkpoint"):
    """All that `train(..., resume=)` needs to go on: buffer, optimiser, keys, environments."""

    arrays: list[Array]
    settings: dict[str, str]  # what the run was given, to refuse another run's checkpoint
    segments: int = static()
    steps: int = static()


def capture(training: Training, settings: dict[str, str]) -> Checkpoint:
    segments, steps = int(training.standings.count), int(training.state.steps)
    return Checkpoint(jax.tree.leaves(training), settings, segments, steps)


def restore(checkpoint: Checkpoint, settings: dict[str, str], layout: Training) -> Training:
    """What `checkpoint` holds, if it has these settings. `layout` gives its structure."""
    if not isinstance(checkpoint, Checkpoint):
        raise ValueError(f"only a Checkpoint can be resumed, not a {type(checkpoint).__name__}")
    if "method" not in checkpoint.settings:
        raise ValueError("the checkpoint is of version 0.1: finish that run there, or start anew")
    for name, value in settings.items():
        if (saved := checkpoint.settings.get(name)) != value:
            fault = "differs" if value.startswith("#") else f"is {saved}, not {value}"
            raise ValueError(f"the checkpoint is of another run: its {name} {fault}")
    return jax.tree.unflatten(jax.tree.structure(layout), jax.device_put(checkpoint.arrays))


def settings_of(rounds: Rounds, key: Array, env_params: Any, layout: State) -> dict[str, str]:
    """All that decides a run. Code is known by what it computes, whatever it is called."""
    setup = rounds.setup
    settings = {"environment": setup.task.name, "key": str(jax.random.key_data(key))}
    for field in dataclasses.fields(setup.config):  # type: ignore[arg-type]
        if field.name not in CODE:
            settings[field.name] = str(getattr(setup.config, field.name))
    for path, value in jax.tree.leaves_with_path(env_params):
        text = str(np.asarray(value)) if np.ndim(value) == 0 else _digest(value)
        settings[f"params{jax.tree_util.keystr(path)}"] = text
    settings["start"] = _digest(*jax.tree.leaves(setup.start))
    for name, part in _parts(rounds, env_params).items():
        program = jax.jit(part).trace(layout).lower(lowering_platforms=("cpu",))
        settings[name] = _digest(np.frombuffer(program.as_text().encode(), np.uint8))
    if not isinstance(rounds, QLearning):
        settings["environment's definition"] = str(rounds.describe(None))
    return settings


def _parts(rounds: Rounds, env_params: Any) -> dict[str, Callable[[State], Any]]:
    """Each piece of code that a run is given, as a function of the run's state."""
    config, network = rounds.setup.config, rounds.setup.network

    def q(state: State) -> ActionValues:
        return state.online(network, state.evaluation_key)

    def of_network(state: State) -> Any:
        inputs, key = state.scales.encode(state.actors.observation), state.evaluation_key
        return network.apply(network.init(key, inputs), inputs, key, dropout=True)

    def of_optimizer(state: State) -> Any:
        optimizer, params = parts.optimizer(config), trainable(state.learner.params)
        extras = {"value": state.tally.loss, "grad": params, "value_fn": optax.tree.sum}
        return optimizer.update(params, optimizer.init(params), params, **extras)

    def of_explore(state: State) -> Array:
        actors = state.actors
        return parts.actions(config, actors.key, q(state)(actors.observation), actors.returns[:, 0])

    def of_target(state: State) -> Array:
        seen, (reward, discount) = state.actors.observation, state.actors.returns.T
        transitions = Transition(seen, jnp.int32(reward), reward, discount, seen + 1)
        other = q(state).replace(params=jax.tree.map(jnp.negative, state.learner.params))
        return parts.targets(config, transitions, q(state), other)

    def of_environment(env: Simulator, state: State) -> Any:
        key, first = state.evaluation_key, jax.tree.map(lambda a: a[0], state.actors.env_state)
        return env.reset(key, env_params), env.step(key, first, state.steps, env_params)

    found: dict[str, Callable[[State], Any]] = {
        "network": of_network,
        "optimizer": of_optimizer,
        "explore": of_explore,
        "target": of_target,
        "loss": lambda state: parts.costs(config, state.actors.returns),
    }
    if isinstance(rounds, QLearning):
        found["environment's definition"] = partial(of_environment, rounds.env)
    return found


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.asarray(array).tobytes())
    return "#" + digest.hexdigest()[:16]
