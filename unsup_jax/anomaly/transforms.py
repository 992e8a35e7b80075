"""From the user's units to the space in which the Gaussians live.

Each transform is one-to-one on the whole real line, so a density stays a density and a value
unlike any in training still has a finite score.
"""

from statistics import NormalDist
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.precision import in_float64
from unsup_jax.core.record import Record

FARTHEST = 1e12  # in spreads from the median; float32 can still square it
CONSTANT_SPREAD = 1e-6  # of a constant column, relative to its value
FIT_ROWS = 2048


class YeoJohnson(Record, saved_as="anomaly.YeoJohnson"):
    """A power for each column: 1 changes nothing, less tames a right tail and more a left one."""

    powers: Array

    @staticmethod
    @in_float64
    def fit(z: Array, zero: Array) -> "YeoJohnson":
        """The likeliest powers in [0, 2]. Any other would be bounded, and hide far outliers."""
        sample, powers = z[:FIT_ROWS], jnp.linspace(0, 2, 41, dtype=z.dtype)

        def likelihood(power: Array) -> Array:
            warped, log_slopes = YeoJohnson(power)(sample)
            return log_slopes.mean(0) - jnp.log(warped.std(0))

        best = powers[lax.map(likelihood, powers).argmax(0)]
        return YeoJohnson(jnp.where(jnp.ptp(sample, axis=0) > 0, best, 1))

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The transformed values, and the logarithm of the slope at each."""
        xp = z.__array_namespace__()
        sign = xp.where(z >= 0, 1, -1).astype(z.dtype)
        power = xp.maximum(1 + sign * (self.powers - 1), 1e-9)
        logs = xp.log1p(sign * z)
        return sign * xp.expm1(power * logs) / power, (power - 1) * logs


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
        xp, least = z.__array_namespace__(), z.min(0)
        applies = (least >= zero) & (z.max(0) > least) & (zero > -FARTHEST)
        least_positive = xp.where(z > zero, z, xp.inf).min(0) - zero
        pole = xp.where(applies, xp.where(least > zero, zero, zero - least_positive), least - 1)
        spread = xp.log1p(z / -pole).std(0)
        return cls(-pole, (least + pole) / 2, xp.where(applies, spread, 0))

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The transformed values, and the logarithm of the slope at each."""
        xp = z.__array_namespace__()
        applies, curved = self.spread > 0, xp.maximum(z, self.knee)
        spread = xp.where(applies, self.spread, 1)
        slopes = 1 / (spread * (self.offset + curved))
        warped = xp.log1p(curved / self.offset) / spread + (z - curved) * slopes
        return xp.where(applies, warped, z), xp.where(applies, xp.log(slopes), 0)


WARPS: dict[str, type[YeoJohnson | Log]] = {"yeo-johnson": YeoJohnson, "log": Log}


class Transform(Record, saved_as="anomaly.Transform"):
    """z = warp((x − origin) / scale), column by column."""

    origin: Any
    scale: Any
    warp: YeoJohnson | Log | None = None

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """z for rows × columns `x`, and log dz/dx, which broadcasts against it."""
        z = ((x - self.origin) * (1 / self.scale)).clip(-FARTHEST, FARTHEST)
        log_slopes = -z.__array_namespace__().log(self.scale)[None]
        if self.warp is None:
            return z, log_slopes
        z, warp_log_slopes = self.warp(z)
        return z.clip(-FARTHEST, FARTHEST), log_slopes + warp_log_slopes


def fit_transform(x: Any, warp: str | None) -> Transform:
    """Centre each column on its median, scale it by its spread, and fit the named warp."""
    plain = _standardisation(x)
    if warp is None:
        return plain
    return plain.replace(warp=WARPS[warp].fit(plain(x)[0], plain(0 * x[0])[0]))


def _standardisation(x: Any) -> Transform:
    """The spread is that of the middle 80%, which outliers leave alone, unless that is flat."""
    xp = x.__array_namespace__()
    ordered = xp.sort(x[:FIT_ROWS].T, axis=1)

    def spread(tail: float) -> Any:
        cut = int(tail * ordered.shape[1])
        return (ordered[:, -1 - cut] - ordered[:, cut]) / (2 * NormalDist().inv_cdf(1 - tail))

    median = ordered[:, ordered.shape[1] // 2]
    deviation = xp.sqrt(xp.square(x - median).mean(0))
    scale = xp.where(spread(0.1) > 0.01 * spread(0.01), spread(0.1), deviation)
    size = xp.where(median == 0, 1, xp.minimum(abs(median), 1e3))
    return Transform(median, xp.where(scale > 0, scale, CONSTANT_SPREAD * size))
