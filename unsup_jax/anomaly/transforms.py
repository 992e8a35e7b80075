"""From the user's units to the space in which the Gaussians live.

Each transform is one-to-one on the whole real line, so a density stays a density and a value
unlike any in training still has a finite score.
"""

from statistics import NormalDist
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record

FARTHEST = 1e12  # in spreads from the median; float32 can still square it
CONSTANT_SPREAD = 1e-6  # of a constant column, relative to its value
FIT_ROWS = 2048


class YeoJohnson(Record, saved_as="anomaly.YeoJohnson"):
    """A power for each column: 1 changes nothing, less tames a right tail and more a left one."""

    powers: Array

    @classmethod
    def fit(cls, z: Array, zero: Array) -> Self:
        """The likeliest powers in [0, 2]. Any other would be bounded, and hide far outliers."""
        sample, powers = z[:FIT_ROWS], jnp.linspace(0, 2, 41, dtype=z.dtype)

        def likelihood(power: Array) -> Array:
            warped, log_slopes = cls(power)(sample)
            return jnp.nanmean(log_slopes, 0) - jnp.log(jnp.nanstd(warped, 0))

        best = powers[lax.map(likelihood, powers).argmax(0)]
        return cls(jnp.where(jnp.nanmax(sample, 0) > jnp.nanmin(sample, 0), best, 1))

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The transformed values, and the logarithm of the slope at each."""
        sign = jnp.where(z >= 0, 1, -1).astype(z.dtype)
        power = jnp.maximum(1 + sign * (self.powers - 1), 1e-9)
        logs = jnp.log1p(sign * z)
        return sign * jnp.expm1(power * logs) / power, (power - 1) * logs

    def inverse(self, warped: Array) -> Array:
        sign = jnp.where(warped >= 0, 1, -1).astype(warped.dtype)
        power = jnp.maximum(1 + sign * (self.powers - 1), 1e-9)
        return sign * jnp.expm1(jnp.log1p(sign * warped * power) / power)


class Log(Record, saved_as="anomaly.Log"):
    """log(x), or log(x + c) with c the least positive value where a column holds zeros.

    Below `knee`, half way from the least training value to the pole, it goes on as a straight line.
    """

    offset: Array  # from the pole up to the median
    knee: Array
    spread: Array  # of the logarithms; 0 for a constant column or one with negative values

    @classmethod
    def fit(cls, z: Array, zero: Array) -> Self:
        """`zero` is where x = 0 lies among the standardised values `z`."""
        least = jnp.nanmin(z, 0)
        applies = (least >= zero) & (jnp.nanmax(z, 0) > least) & (zero > -FARTHEST)
        least_positive = jnp.where(z > zero, z, jnp.inf).min(0) - zero
        pole = jnp.where(applies, jnp.where(least > zero, zero, zero - least_positive), least - 1)
        spread = jnp.nanstd(jnp.log1p(z / -pole), 0)
        return cls(-pole, (least + pole) / 2, jnp.where(applies, spread, 0))

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The transformed values, and the logarithm of the slope at each."""
        applies, curved = self.spread > 0, jnp.maximum(z, self.knee)
        spread = jnp.where(applies, self.spread, 1)
        slopes = 1 / (spread * (self.offset + curved))
        warped = jnp.log1p(curved / self.offset) / spread + (z - curved) * slopes
        return jnp.where(applies, warped, z), jnp.where(applies, jnp.log(slopes), 0)

    def inverse(self, warped: Array) -> Array:
        logs, knee = warped * self.spread, jnp.log1p(self.knee / self.offset)
        straight = self.knee + (logs - knee) * (self.offset + self.knee)
        z = jnp.where(logs > knee, self.offset * jnp.expm1(logs), straight)
        return jnp.where(self.spread > 0, z, warped)


WARPS: dict[str, type[YeoJohnson | Log]] = {"yeo-johnson": YeoJohnson, "log": Log}


class Transform(Record, saved_as="anomaly.Transform"):
    """z = warp((x − origin) / scale), column by column."""

    origin: Array
    scale: Array
    warp: YeoJohnson | Log | None = None
    remainder: Array | None = None  # what `origin` loses when jit or vmap narrows it to float32

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """z for rows × columns `x`, and log dz/dx, which broadcasts against it."""
        z = ((x - self.origin) * (1 / self.scale)).clip(-FARTHEST, FARTHEST)
        log_slopes = -jnp.log(self.scale)[None]
        if self.warp is None:
            return z, log_slopes
        z, warp_log_slopes = self.warp(z)
        return z.clip(-FARTHEST, FARTHEST), log_slopes + warp_log_slopes

    def with_gaps(self, x: Array) -> tuple[Array, Array]:
        """The same where NaN marks a gap. It stays NaN, and has the slope of the origin."""
        z, log_slopes = self(jnp.where(jnp.isnan(x), self.origin, x))
        return jnp.where(jnp.isnan(x), jnp.nan, z), log_slopes

    def inverse(self, z: Array) -> Array:
        return self.origin + self.scale * (z if self.warp is None else self.warp.inverse(z))

    def line_to(self, other: Self) -> tuple[Array, Array]:
        """The scale and shift that turn this one's z into the other's, warps aside."""
        apart = jnp.subtract(self.origin, other.origin)
        if apart.dtype == jnp.float32 and not (self.remainder is None or other.remainder is None):
            apart += self.remainder - other.remainder
        return self.scale / other.scale, apart / other.scale


class Spreads(Record, saved_as="anomaly.transforms.Spreads"):
    """Widths of each column of z, by the values that differ from its median.

    So a rare flag is as wide as a common one, and a few wild values widen nothing.
    """

    narrow: Array  # (d,): between what the nearer half of those values and their tail suggest
    wide: Array  # (d,): between what their tail suggests and the standard deviation
    steps: Array  # (d,): the way from the median to the next value; about 0 if continuous


def fit_transform(x: Array, warp: str | None = None, gaps: bool = False) -> Transform:
    """Centre each column on its median, scale it by its spread, and fit the named warp.

    The spread is that of the middle 80%, which outliers leave alone, unless that is flat.
    """
    ordered = jnp.sort((x if gaps else x[:FIT_ROWS]).T, axis=1)
    last = jnp.maximum((~jnp.isnan(ordered)).sum(1) - 1, 0)
    cuts = [(tail * (last + 1)).astype(int) for tail in (0.1, 0.01)]
    places = jnp.stack([(last + 1) // 2, *cuts, *(last - cut for cut in cuts)], axis=1)
    median, low, lowest, high, highest = jnp.nan_to_num(jnp.take_along_axis(ordered, places, 1)).T

    spread, outer_spread = (high - low) / (2 * _z(0.9)), (highest - lowest) / (2 * _z(0.99))
    squares = jnp.square(x - median)
    deviation = jnp.sqrt(jnp.nanmean(squares, 0) if gaps else squares.mean(0))
    scale = jnp.where(spread > 0.01 * outer_spread, spread, deviation)
    size = jnp.where(median == 0, 1, jnp.minimum(abs(median), 1e3))
    plain = Transform(median, jnp.where(scale > 0, scale, CONSTANT_SPREAD * size))
    if warp is None:
        return plain
    return plain.replace(warp=WARPS[warp].fit(plain(x)[0], plain(0 * median)[0]))


def measure_spreads(z: Array, gaps: bool) -> Spreads:
    """Of rows × columns `z`, whose medians are 0."""
    few = z if gaps else z[:FIT_ROWS]
    ordered = jnp.sort(jnp.where(jnp.isnan(few), 0, abs(few)).T, axis=1)
    largest = ordered[:, -1] if gaps else jnp.maximum(z.max(0), -z.min(0))
    differing = (ordered > 0).sum(1, keepdims=True)
    above = (differing - 1) * jnp.array([1, 0.5, 0.2, 0.01])
    places = ordered.shape[1] - 1 - jnp.ceil(above).astype(int).clip(0)
    quantiles = jnp.take_along_axis(ordered, places, 1).T
    # A column may differ from its median only in the later rows, or nowhere.
    least, median, most, extreme = jnp.where(quantiles > 0, quantiles, largest)
    tail = jnp.minimum(extreme, 10 * most) / _z(0.995)
    middle = jnp.minimum(median / _z(0.75), tail)  # as for two modes, which must not look like one
    squares = jnp.square(jnp.minimum(ordered, 2 * extreme[:, None])).sum(1)
    deviation = jnp.sqrt(squares / jnp.maximum((~jnp.isnan(few)).sum(0), 1))
    narrow, wide = jnp.sqrt(middle * tail), jnp.sqrt(jnp.where(squares > 0, deviation, tail) * tail)
    # Where most rows hold one value, the step is the way to the bulk of the others.
    is_tied = 2 * differing[:, 0] < (~jnp.isnan(few)).sum(0)
    steps = jnp.where(is_tied, median, least)
    return Spreads(jnp.where(median > 0, narrow, 1), jnp.where(median > 0, wide, 1), steps)


def _z(share: float) -> float:
    return NormalDist().inv_cdf(share)
