"""The units that the network works in, so that one learning rate suits most environments."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from unsup_jax.core.record import Record, static
from unsup_jax.dqn.config import Config

CLIP = 10.0  # standard deviations
BLOWUP = 100  # a value this many times beyond any possible return means divergence


class Scales(Record, saved_as="dqn.Scales"):
    """The network sees standardised observations, and its output counts in units of `value`."""

    mean: Array
    variance: Array
    value: Array
    largest_return: Array  # in size, of the discounted sums of an episode's rewards so far
    normalize: bool = static()
    categories: int = static()  # where an observation is one index, how many there are; else 0

    @classmethod
    def unit(cls, shape: tuple[int, ...], normalize: bool, categories: int) -> "Scales":
        """Scales that change nothing yet. An image gets one mean and variance for each channel."""
        ones = jnp.ones(shape[-1:] if len(shape) == 3 else shape, jnp.float32)
        return cls(0 * ones, ones, jnp.float32(1), jnp.float32(0), normalize, categories)

    def encode(self, observations: Array) -> Array:
        """What the network is given for `observations`."""
        if self.categories:
            return jax.nn.one_hot(observations.astype(int), self.categories, dtype=jnp.float32)
        if not self.normalize:
            return observations
        # The floor keeps rounding noise in a constant feature from looking like a signal.
        deviation = jnp.sqrt(self.variance) + 1e-5 * jnp.abs(self.mean) + 1e-12
        return jnp.clip((observations - self.mean) * (1 / deviation), -CLIP, CLIP)

    def including(
        self, observations: Array, returns: Array, first_step: Array, config: Config
    ) -> "Scales":
        """The scales after another round, which gave these observations and discounted returns."""
        largest = jnp.maximum(self.largest_return, jnp.abs(returns).max())
        if not self.normalize:
            return self.replace(largest_return=largest)
        # A new unit would change what was learnt, so it is fixed once there is anything to learn.
        fixed = (first_step > config.warmup_steps) & (self.largest_return > 0)
        rows = observations.reshape(-1, *self.mean.shape)
        share = len(observations) / jnp.float32(first_step + len(observations))
        shift = rows.mean(0) - self.mean
        return self.replace(
            mean=self.mean + share * shift,
            variance=(1 - share) * (self.variance + share * shift**2) + share * rows.var(0),
            value=jnp.where(fixed | (largest == 0), self.value, largest),
            largest_return=largest,
        )

    def is_plausible(self, values: Array, gamma: Array | float) -> Array:
        """Whether rewards like those seen could add up to anything near `values`."""
        possible = jnp.maximum(self.largest_return, self.value) / (1 - gamma)
        return (jnp.abs(values) <= BLOWUP * possible).all()


def as_features(observation: Any) -> Array:
    """One observation as a float32 array. The parts of a structured one are laid end to end."""
    whole = observation if hasattr(observation, "shape") else ravel_pytree(observation)[0]
    return jnp.asarray(whole, jnp.float32)
