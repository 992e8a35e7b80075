"""A gymnax environment as an agent sees it: float32 observations and rewards, whatever it gives."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from unsup_jax.core.record import Record, static
from unsup_jax.envs.descriptions import Description, describe

if TYPE_CHECKING:
    from gymnax.environments.environment import Environment


class Outcome(NamedTuple):
    observation: Array  # where an episode ended, the next one's first
    state: chex.ArrayTree
    reward: Array
    terminated: Array
    ended: Array  # by termination or by the time limit
    final_observation: Array


class Simulator(Record):
    env: "Environment" = static()

    def reset(self, key: Array, env_params: chex.ArrayTree) -> tuple[Array, chex.ArrayTree]:
        observation, state = self._call(self.env.reset, key, env_params)
        return as_features(observation), _firmly_typed(state)

    def step(
        self, key: Array, state: chex.ArrayTree, action: Array, env_params: chex.ArrayTree
    ) -> Outcome:
        observation, state, reward, terminated, truncated, info = self._call(
            self.env.step, key, state, action, env_params
        )
        terminated, ended = jnp.bool(terminated), jnp.logical_or(terminated, truncated)
        reward, final = jnp.float32(reward).reshape(()), as_features(info["final_observation"])
        state = _firmly_typed(state)
        return Outcome(as_features(observation), state, reward, terminated, ended, final)

    def describe(self, env_params: chex.ArrayTree) -> Description | None:
        return describe(self.env, env_params)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if not jax.enable_x64.value or _steps_in_64_bits(self.env):
            return method(*arguments)
        with jax.enable_x64(False):
            return method(*jax.tree.map(_narrowed, arguments))


def as_features(observation: chex.ArrayTree) -> Array:
    """One observation as a float32 array. The parts of a structured one are laid end to end."""
    whole = observation if hasattr(observation, "shape") else ravel_pytree(observation)[0]
    return jnp.asarray(whole, jnp.float32)


@lru_cache
def _steps_in_64_bits(env: "Environment") -> bool:
    """Several of gymnax's environments mix float types when x64 is on, and cannot be traced."""

    def one_step(key: Array, env_params: chex.ArrayTree) -> Any:
        return env.step(key, env.reset(key, env_params)[1], jnp.int32(0), env_params)

    with suppress(TypeError):
        jax.eval_shape(one_step, jax.random.key(0), env.default_params)
        return True
    return False


def _narrowed(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array) or not jnp.issubdtype(leaf.dtype, jnp.number):
        return leaf
    return leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype))


def _firmly_typed(state: chex.ArrayTree) -> chex.ArrayTree:
    """Environments hold Python numbers, whose weak types would cost a second compilation."""
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf, leaf.dtype) if jax.typeof(leaf).weak_type else leaf, state
    )
