"""Normal random numbers that are the same in plain and traced calls, and cheap to compile."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.core.record import Record

_BLOCK = 8192


class Noise(Record):
    """Independent streams of random numbers, each named by whole numbers.

    Threefry is a cipher, so keys that differ in any bit are independent. A key of four words has
    room for those numbers beside the seed, which saves XLA from compiling `jax.random.fold_in` at
    each use.
    """

    seed: Any  # (2,) of uint32
    stream: Any = 0

    @classmethod
    def from_key(cls, key: jax.Array) -> "Noise":
        words = jax.random.key_data(key)
        xp: Any = jnp if isinstance(words, jax.core.Tracer) else np
        return cls(xp.resize(xp.asarray(words), 2))

    def at(self, stream: Any) -> "Noise":
        return Noise(self.seed, stream)

    def key(self, number: Any) -> jax.Array:
        words = jnp.append(self.seed, jnp.array([self.stream, number], jnp.uint32))
        return jax.random.wrap_key_data(words, impl="threefry4x32")

    def normal(self, *shape: int) -> Any:
        """Drawn in blocks of one size, so that a plain call compiles nothing for a new shape."""
        size = math.prod(shape)
        numbers = np.arange(-(-size // _BLOCK))
        if isinstance(self.seed, jax.core.Tracer):
            blocks = jax.vmap(_block, (None, 0))(self, numbers)
        else:
            blocks = np.stack([_block(self, number) for number in numbers])
        return blocks.ravel()[:size].reshape(shape)


@jax.jit
def _block(noise: Noise, number: Any) -> jax.Array:
    return jax.random.normal(noise.key(number), (_BLOCK,))
