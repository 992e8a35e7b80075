"""Random keys for compiled loops and for the host."""

import math

import jax
import jax.numpy as jnp
import numpy as np


def fast_key(key: jax.Array) -> jax.Array:
    """`key` as a four-word Threefry key. On a CPU each draw from JAX's default is a slow loop.

    Philox is as quick, but XLA cannot compile it for several devices.
    """
    words = jnp.resize(jax.random.key_data(key), (4,))
    return jax.random.wrap_key_data(words, impl="threefry4x32")


def random_bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """uint32 noise, drawn flat: XLA takes far longer to compile a draw with several axes."""
    return jax.random.bits(fast_key(key), (math.prod(shape),), jnp.uint32).reshape(shape)


def fork(key: jax.Array, branch: jax.Array | int) -> jax.Array:
    """A new key for each `branch`, like `fold_in` but with no cipher to compile.

    Counter-based generators give independent streams for any two keys, however alike.
    """
    data = jax.random.key_data(key) * np.uint32(0x9E3779B1) + jnp.uint32(branch + 1)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))


def host_generator(key: jax.Array) -> np.random.Generator:
    """A NumPy generator that `key` determines, for draws that need compile nothing."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
