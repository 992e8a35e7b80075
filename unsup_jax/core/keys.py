"""Random keys for compiled loops."""

import math

import jax
import jax.numpy as jnp
import numpy as np


def random_bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """uint32 noise. On a CPU each draw from JAX's default generator is a loop of several kernels.

    Four-word Threefry is one kernel, if it is drawn flat and its key is never split. Philox is
    too, but XLA cannot compile it for several devices.
    """
    key = jax.random.wrap_key_data(jnp.resize(jax.random.key_data(key), (4,)), impl="threefry4x32")
    return jax.random.bits(key, (math.prod(shape),), jnp.uint32).reshape(shape)


def fork(key: jax.Array, branch: jax.Array | int) -> jax.Array:
    """A new key for each `branch`, like `fold_in` but with no cipher to compile.

    Counter-based generators give independent streams for any two keys, however alike.
    """
    data = jax.random.key_data(key) * np.uint32(0x9E3779B1) + jnp.uint32(branch + 1)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))
