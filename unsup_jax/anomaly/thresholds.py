"""Choosing ε. A row is flagged when its log-density is strictly below `log_epsilon`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax import metrics
from unsup_jax.core import checks
from unsup_jax.core.record import Record

TAIL_ROWS = 10


class Threshold(Record, saved_as="anomaly.Threshold"):
    """A threshold, and how it does on the rows that chose it, which flatters it."""

    log_epsilon: Any
    counts: metrics.Counts

    @property
    def precision(self) -> Any:
        return self.counts.precision

    @property
    def recall(self) -> Any:
        return self.counts.recall

    @property
    def f1(self) -> Any:
        return self.counts.f1


def select_threshold(log_densities: Any, labels: Any) -> Threshold:
    """The threshold with the best F1. Label 1 is an anomaly; if none, a traced ε is NaN."""
    ranked, curve = metrics.threshold_curve(
        labels, -1.0 * checks.as_numbers(log_densities, "scores")
    )
    xp, anomalies = ranked.__array_namespace__(), curve.true_positives[-1]
    if xp is np and not anomalies:
        raise ValueError("the validation rows hold no anomaly (label 1), so F1 cannot choose ε")
    counts = jax.tree.map(lambda column: column[curve.f1.argmax()], curve)

    values = xp.append(-ranked, 1 - ranked[-1])
    flagged = counts.true_positives + counts.false_positives
    below, above, top = values[flagged - 1], values[flagged], values[-1] + 1
    # Anomalies lie orders of magnitude deep, so halve the gap in the logarithm of the depth.
    middle = top - xp.sqrt(top - below) * xp.sqrt(top - above)
    log_epsilon = xp.maximum(xp.minimum(middle, above), xp.nextafter(below, xp.inf))
    return Threshold(
        log_epsilon if xp is np else jnp.where(anomalies, log_epsilon, jnp.nan), counts
    )


def threshold_for_rate(log_densities: Any, rate: Any) -> Any:
    """The ε below which the share `rate` of new rows fall, judged by rows held out from the fit."""
    xp = log_densities.__array_namespace__()
    ordered = xp.sort(log_densities)
    # On average a new row falls below the i-th of n with probability i / (n + 1).
    place = rate * (len(ordered) + 1)
    # Too few rows to see so far: continue the lowest as an exponential tail.
    tail = ordered[: TAIL_ROWS + 1]
    beyond = (tail[-1] - tail[:-1]).mean() * xp.log(xp.minimum(place, 1))
    return xp.interp(place, xp.arange(1, len(ordered) + 1), ordered) + beyond
