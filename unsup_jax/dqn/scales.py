"""The units that the network works in, so that one learning rate suits most environments."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from unsup_jax.core.record import Record, static

REACH = 5.0  # no value that training has seen lies farther out, in the network's units
CLIP = 2 * REACH
OUTGROWN = 100  # returns of this many units are more than a network soon learns to give
BLOWUP = 100  # a value this many times beyond any possible return means divergence


class Scales(Record, saved_as="dqn.Scales"):
    """The network sees observations of about unit size, and its output counts in units of `value`.

    A feature is standardised, but by more than its deviation where rare values lie far out. Each
    channel of an image is mapped to [0, 1]: standardised, its few lit pixels would be huge.
    """

    mean: Array
    variance: Array
    value: Array
    largest_return: Array  # in size, of the discounted sums of an episode's rewards so far
    normalize: bool = static()
    categories: int = static()  # where an observation is one index, how many there are; else 0
    low: Array | float = math.inf
    high: Array | float = -math.inf
    by_range: bool = static(default=False)

    @classmethod
    def unit(cls, shape: tuple[int, ...], normalize: bool, categories: int) -> "Scales":
        """Scales that change nothing yet."""
        is_image = len(shape) == 3
        ones = jnp.ones(shape[-1:] if is_image else shape, jnp.float32)
        value, largest, unseen = jnp.float32(1), jnp.float32(0), jnp.inf * ones
        return cls(0 * ones, ones, value, largest, normalize, categories, unseen, -unseen, is_image)

    def like(self, other: "Scales") -> "Scales":
        """These scales, with the shapes and types of `other`."""
        low, high = jnp.full_like(other.low, self.low), jnp.full_like(other.high, self.high)
        return self.replace(low=low, high=high)

    def encode(self, observations: Array) -> Array:
        """What the network is given for `observations`."""
        if self.categories:
            return jax.nn.one_hot(observations.astype(int), self.categories, dtype=jnp.float32)
        if not self.normalize:
            return observations
        origin, factor = self.standardisation()
        return jnp.clip((observations - origin) * factor, -CLIP, CLIP)

    def standardisation(self) -> tuple[Array, Array]:
        """What is taken from each feature, and what the rest is multiplied by."""
        if self.by_range:
            origin = jnp.where(self.high >= self.low, self.low, 0)
            spread = jnp.where(self.high > self.low, self.high - self.low, 1)
        else:
            origin, farthest = self.mean, jnp.maximum(self.high - self.mean, self.mean - self.low)
            # The floor keeps rounding noise in a constant feature from looking like a signal.
            floor = 1e-5 * jnp.abs(self.mean) + 1e-12
            spread = jnp.maximum(jnp.sqrt(self.variance), farthest / REACH) + floor
        return origin, 1 / spread

    def including(self, observations: Array, share: ArrayLike) -> "Scales":
        """The scales after a batch of observations, which makes up `share` of all so far."""
        if not self.normalize:
            return self
        low = jnp.minimum(self.low, observations.min(0).reshape(-1, *self.mean.shape).min(0))
        high = jnp.maximum(self.high, observations.max(0).reshape(-1, *self.mean.shape).max(0))
        if self.by_range:
            return self.replace(low=low, high=high)
        rows = observations.reshape(-1, *self.mean.shape)
        shift = rows.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * rows.var(0)
        return self.replace(mean=self.mean + share * shift, variance=variance, low=low, high=high)

    def including_returns(self, returns: Array, learning: ArrayLike) -> "Scales":
        """The scales after some discounted returns. `learning` is whether updates have begun."""
        largest = jnp.maximum(self.largest_return, jnp.abs(returns).max())
        # A new unit spoils what was learnt, which is worth it only if the old one is far too small.
        serves = learning & (self.largest_return > 0) & (largest < OUTGROWN * self.value)
        fixed = serves | (largest == 0) | (not self.normalize)
        return self.replace(value=jnp.where(fixed, self.value, largest), largest_return=largest)

    def is_plausible(self, values: Array, gamma: ArrayLike) -> Array:
        """Whether rewards like those seen could add up to anything near `values`."""
        possible = jnp.maximum(self.largest_return, self.value) / (1 - gamma)
        return (jnp.abs(values) <= BLOWUP * possible).all()
