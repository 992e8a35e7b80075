"""Schedule: choosing actions on the host, where a choice is made at every step.

A compiled call wakes another thread, which takes several times as long as a small network. So the
plain perceptron runs in NumPy, and only other networks and a user's `explore` are compiled calls.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy import ndarray

from unsup_jax.core.keys import fork
from unsup_jax.dqn import parts
from unsup_jax.dqn.agent import ActionValues
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.formulas import uniform
from unsup_jax.dqn.modules import BuiltInNetwork
from unsup_jax.dqn.networks import QNetwork
from unsup_jax.dqn.scales import CLIP, Scales


def q_function(q: ActionValues) -> Callable[[ndarray], ndarray]:
    """`q` as a function of NumPy arrays."""
    if module := _plain_perceptron(q):
        return _in_numpy(module, q)
    q = jax.device_put(q)
    return lambda observations: np.asarray(_q_values(q, observations))


def explorer(
    config: Config, q: ActionValues, keys: Array, epsilon: Array
) -> Callable[[int, ndarray], tuple[ndarray, ndarray]]:
    """`(time, observations) -> actions, Q-values`, for a round with these keys and ε."""
    if config.explore or not (module := _plain_perceptron(q)):
        code = jax.tree.map(lambda _: None, config)  # each array costs a call a microsecond
        compiled = partial(_explore, code, q, keys, epsilon)
        return lambda time, observations: jax.device_get(compiled(time, observations))

    perceptron = _in_numpy(module, q)
    is_random, random_action = jax.device_get(_draws(config, module.num_actions, keys, epsilon))

    def epsilon_greedy(time: int, observations: ndarray) -> tuple[ndarray, ndarray]:
        values = perceptron(observations)
        return np.where(is_random[time], random_action[time], values.argmax(1)), values

    return epsilon_greedy


def _plain_perceptron(q: ActionValues) -> QNetwork | None:
    if not isinstance(q.network, BuiltInNetwork) or q.network.module.layer_norm:
        return None
    return None if q.scales.by_range else q.network.module


def _in_numpy(module: QNetwork, q: ActionValues) -> Callable[[ndarray], ndarray]:
    """The twin of `Scales.encode` and `QNetwork`."""
    layers, unit, (origin, factor) = jax.device_get(
        (q.params["params"], q.scales.value, _standardisation(q.scales))
    )
    layers = [layers[f"Linear_{number}"] for number in range(len(layers))]
    *hidden, (kernel, bias) = [(layer["kernel"].T, layer["bias"].T) for layer in layers]
    head = np.vstack([kernel, bias]) * unit
    if module.dueling:
        head = head[:, :1] + head[:, 1:] - head[:, 1:].mean(1, keepdims=True)
    states = np.arange(q.scales.categories, dtype=np.float32)

    def forward(x: ndarray) -> ndarray:
        if len(states):
            x = x[:, None] == states
        elif q.scales.normalize:
            x = np.minimum(np.maximum((x - origin) * factor, -CLIP), CLIP)
        x = x.T.reshape(-1, len(x)).T
        for kernel, bias in hidden:
            x = np.maximum(x @ kernel + bias, 0)
        return x @ head[:-1] + head[-1]

    return forward


@jax.jit(static_argnums=1)
def _draws(config: Config, num_actions: int, keys: Array, epsilon: Array) -> tuple[Array, Array]:
    """Where ε-greedy choices are random, and the action that they then take."""
    flat, no_values = keys.ravel(), jnp.zeros((keys.size, num_actions))
    draws = jax.vmap(partial(uniform, shape=()))(flat).reshape(keys.shape)
    actions = parts.actions(config, flat, no_values, epsilon.ravel())
    return draws < epsilon, actions.reshape(keys.shape)


@jax.jit
def _explore(
    config: Config, q: ActionValues, keys: Array, epsilon: Array, time: Array, observations: Array
) -> tuple[Array, Array]:
    values = q.replace(key=fork(keys[time, 0], time))(observations)
    return parts.actions(config, keys[time], values, epsilon[time]), values


_q_values = jax.jit(ActionValues.__call__)
_standardisation = jax.jit(Scales.standardisation)
