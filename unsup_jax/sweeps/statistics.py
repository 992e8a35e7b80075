"""Statistics over seeds, each with an interval that holds from three seeds up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy  # its subpackages load on first use
from numpy.typing import ArrayLike

from unsup_jax.core import checks

RESAMPLES = 2000
RESAMPLED_AT_ONCE = 2**22  # numbers

Statistic = Callable[..., np.ndarray]


class Comparison(NamedTuple):
    """One setting against another, on the seeds where both have a value."""

    difference: float  # the mean of the first less the second
    low: float
    high: float
    p_value: float  # of the paired t-test
    probability_of_improvement: float  # that a run of the first beats any one run of the second
    probability_low: float
    probability_high: float
    pairs: int


def interquartile_mean(values: ArrayLike, axis: int = -1) -> np.ndarray:
    """The mean without the lowest and the highest quarter, which one odd seed cannot sway.

    Args:
        values: (..., seeds).
        axis: The axis of the seeds.

    Returns:
        The means, (...).
    """
    values = np.asarray(values)
    means = scipy.stats.trim_mean(values, 0.25, axis=axis)
    return np.where(np.isnan(values).any(axis), np.nan, means)[()]


def bootstrap_interval(
    values: ArrayLike, statistic: Statistic = np.mean, confidence: float = 0.95
) -> tuple[Any, Any]:
    """Where the `statistic` of endless seeds may lie.

    Percentiles never reach past the runs seen, which is far too narrow for few seeds. So this is
    Student's t interval with the bootstrap's standard error. A mean's has a closed form, and
    reaches further on the side to which the values are skewed.

    Args:
        values: (..., seeds). One seed gives no interval, but NaN.
        statistic: Called as `statistic(values, axis=-1)`.
        confidence: The share of such intervals that hold the truth.

    Returns:
        The lower and the upper ends, each (...): numbers for one row of values.
    """
    checks.require_between(confidence, "confidence", 0, 1)
    values = np.atleast_1d(np.asarray(values, np.float64))
    if (count := values.shape[-1]) < 2:
        return (np.full(values.shape[:-1], np.nan)[()],) * 2
    centre, level = statistic(values, axis=-1), (1 + confidence) / 2
    if statistic is np.mean:
        error, lean = values.std(axis=-1) / np.sqrt(count), _lean_of_mean(values, level)
    else:
        error, lean = _standard_error(values, statistic), np.zeros(())
    error, reach = error * np.sqrt(count / (count - 1)), scipy.special.stdtrit(count - 1, level)
    return centre - error * (reach - lean.clip(max=0)), centre + error * (reach + lean.clip(min=0))


def share_interval(share: ArrayLike, count: ArrayLike, confidence: float = 0.95) -> tuple[Any, Any]:
    """Clopper and Pearson's interval for a probability, from its share of `count` trials."""
    hits, tail = np.multiply(share, count), (1 - confidence) / 2
    low = scipy.special.betaincinv(hits, count - hits + 1, tail)
    high = scipy.special.betaincinv(hits + 1, count - hits, 1 - tail)
    return np.where(hits == 0, 0, low)[()], np.where(hits == count, 1, high)[()]


def compare(first: np.ndarray, second: np.ndarray, sign: int, confidence: float) -> Comparison:
    """Compare paired scores, of which the larger are better after multiplying by `sign`."""
    differences, count = first - second, len(first)
    low, high = bootstrap_interval(differences, confidence=confidence)
    if count > 1 and np.ptp(differences) > 0:
        p_value = scipy.stats.ttest_rel(first, second).pvalue
    else:
        p_value = np.nan if count == 1 else differences[0] == 0
    # Mann and Whitney's share of pairs. It varies no more than a share of `count` trials.
    share = scipy.stats.mannwhitneyu(sign * first, sign * second).statistic / count**2
    shares = share, *share_interval(share, count, confidence)
    return Comparison._make([*map(float, (differences.mean(), low, high, p_value, *shares)), count])


def summarise(scores: np.ndarray, confidence: float) -> dict[str, np.ndarray]:
    """Columns with each statistic of each row of (rows, seeds), leaving out NaN."""
    checks.require_between(confidence, "confidence", 0, 1)
    counts, ordered = (~np.isnan(scores)).sum(axis=1), np.sort(scores)  # NaN sorts last
    columns = {"runs": np.full(len(scores), scores.shape[1]), "failed": scores.shape[1] - counts}
    for name, statistic in STATISTICS.items():
        table = np.full((3, len(scores)), np.nan)
        for count in set(counts) - {0}:
            good = ordered[counts == count, :count]
            interval = bootstrap_interval(good, statistic, confidence)
            table[:, counts == count] = statistic(good, axis=-1), *interval
        columns |= dict(zip((name, f"{name}_low", f"{name}_high"), table, strict=True))
    return columns


def _standard_error(values: np.ndarray, statistic: Statistic) -> np.ndarray:
    return scipy.stats.bootstrap(
        (values,),
        statistic,
        n_resamples=RESAMPLES,
        batch=max(RESAMPLED_AT_ONCE // max(values.size, 1), 1),
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=0,
    ).standard_error


def _lean_of_mean(values: np.ndarray, level: float) -> np.ndarray:
    """How far skew moves the quantile on its own side, by Hall's (1992) cubic transformation."""
    count, deviations = values.shape[-1], values - values.mean(axis=-1, keepdims=True)
    spread = np.maximum(deviations.std(axis=-1, keepdims=True), np.finfo(float).tiny)
    skew = ((deviations / spread) ** 3).mean(axis=-1)
    bend, normal = abs(skew) / (6 * np.sqrt(count)), scipy.special.ndtri(level)
    root = np.cbrt(1 - 6 * bend * (normal + bend))
    return np.sign(skew) * (3 * (normal + bend) / (1 + root + root**2) - normal).clip(min=0)


STATISTICS: dict[str, Statistic] = {"mean": np.mean, "iqm": interquartile_mean}
