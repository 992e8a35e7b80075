"""Between the user's units and the networks'. Plain calls scale in float64, with NumPy."""

import math
from typing import Any, Self

import numpy as np

from unsup_jax.core.precision import in_default_float
from unsup_jax.core.record import Record
from unsup_jax.parallel.arrays import namespace
from unsup_jax.ratings.outliers import winsorised

_LIMIT = 30.0


class FeatureScale(Record, saved_as="two_tower.FeatureScale"):
    origin: Any  # (columns,)
    gain: Any  # (columns,)
    limit: Any = math.inf  # standard deviations, beyond which values count alike

    @classmethod
    def of(cls, features: Any, rated: Any) -> Self:
        """Centre each column over the rows with ratings, and standardise all but 0/1 columns.

        A column that is constant in those rows teaches nothing. Its gain is 0, so a category that
        only new rows have cannot reach untrained weights. A few gross values set neither the
        centre nor the gain.
        """
        xp, x, rated = namespace(features, rated), winsorised(features, rated), rated[:, None]
        varies = x.max(0, where=rated, initial=-np.inf) > x.min(0, where=rated, initial=np.inf)
        is_measure = varies & ((x != 0) & (x != 1)).any(0, where=rated)
        gain = varies / xp.where(is_measure, x.std(0, where=rated), 1)
        return cls(x.mean(0, where=rated), gain, _LIMIT)

    def apply(self, features: Any) -> Any:
        """The inverse hyperbolic sine leaves ordinary values alone and tames long tails."""
        scaled = ((features - self.origin) * self.gain).clip(-self.limit, self.limit)
        return in_default_float(namespace(scaled).arcsinh(scaled))


class RatingScale(Record, saved_as="two_tower.RatingScale"):
    low: Any
    high: Any
    mean: Any
    spread: Any

    @classmethod
    def of(cls, values: Any) -> Self:
        xp = namespace(values)
        low, high = values.min(), values.max()
        statistics = low, high, values.mean(), xp.where(high > low, values.std(), 1)
        return cls(*map(xp.asarray, statistics))

    def to_cosine(self, values: Any) -> Any:
        return 2 * (values - self.low) / (self.high - self.low) - 1

    def to_rating(self, cosines: Any) -> Any:
        return self.low + (cosines.clip(-1, 1) + 1) / 2 * (self.high - self.low)

    def deviations(self, values: Any) -> Any:
        return (values - self.mean) / self.spread
