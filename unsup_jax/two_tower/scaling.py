"""Between the user's units and the networks'."""

import math
from typing import Self

import chex
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.record import Record
from unsup_jax.ratings.outliers import winsorised

_LIMIT = 30.0


class FeatureScale(Record, saved_as="two_tower.FeatureScale"):
    origin: Array  # (columns,)
    gain: Array  # (columns,)
    limit: float = math.inf  # standard deviations, beyond which values count alike

    @classmethod
    def of(cls, features: Array, rated: Array) -> Self:
        """Centre each column over the rows with ratings, and standardise all but 0/1 columns.

        A column that is constant in those rows teaches nothing. Its gain is 0, so a category that
        only new rows have cannot reach untrained weights. A few gross values set neither the
        centre nor the gain.
        """
        chex.assert_equal_shape_prefix([features, rated], 1)
        x, rated = winsorised(features, rated), rated[:, None]
        varies = x.max(0, where=rated, initial=-jnp.inf) > x.min(0, where=rated, initial=jnp.inf)
        is_measure = varies & ((x != 0) & (x != 1)).any(0, where=rated)
        gain = varies / jnp.where(is_measure, x.std(0, where=rated), 1)
        return cls(x.mean(0, where=rated), gain, _LIMIT)

    def apply(self, features: Array) -> Array:
        """The inverse hyperbolic sine leaves ordinary values alone and tames long tails."""
        return jnp.arcsinh(((features - self.origin) * self.gain).clip(-self.limit, self.limit))

    def is_resolved(self) -> Array:
        """Whether the floats in use can tell each column's values apart, so far from 0."""
        step = jnp.finfo(self.origin.dtype).eps * abs(self.origin)
        return (step * jnp.where(self.gain > 0, self.gain, 0.1) < 0.25).all()


class RatingScale(Record, saved_as="two_tower.RatingScale"):
    low: Array
    high: Array
    mean: Array
    spread: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        low, high = values.min(), values.max()
        return cls(low, high, values.mean(), jnp.where(high > low, values.std(), 1))

    def covering(self, values: Array) -> Self:
        """This scale, widened if `values` lie outside it."""
        return self.replace(
            low=jnp.minimum(self.low, values.min()), high=jnp.maximum(self.high, values.max())
        )

    def to_cosine(self, values: Array) -> Array:
        return 2 * (values - self.low) / (self.high - self.low) - 1

    def from_cosine(self, cosines: Array) -> Array:
        return self.low + (cosines + 1) / 2 * (self.high - self.low)

    def to_rating(self, cosines: Array) -> Array:
        return self.from_cosine(cosines.clip(-1, 1))

    def deviations(self, values: Array) -> Array:
        return (values - self.mean) / self.spread
