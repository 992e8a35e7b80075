"""Keeping a few gross values, such as a 999999 for "unknown", from setting a feature's scale."""

from typing import Any

import numpy as np

from unsup_jax.parallel.arrays import namespace

FENCE = 10  # typical distances from the median: 6.7 standard deviations of a normal column


def winsorised(features: Any, rows: Any = None) -> Any:
    """Features with their gross values pulled in to a fence around the column's median.

    The typical distance is taken over the values that differ from the median, so a 0/1 column, or
    any other that is mostly one value, stays as it is.

    Args:
        features: (rows, columns).
        rows: (rows,) booleans, true for the rows that set the fences. By default all do.

    Returns:
        Floats of the same shape.
    """
    xp = namespace(features, rows)
    x = xp.asarray(features, float)
    counted = xp.ones(x.shape, bool) if rows is None else xp.broadcast_to(rows[:, None], x.shape)
    centre = _lower_median(x, counted)
    reach = FENCE * _lower_median(abs(x - centre), counted & (x != centre))
    return x.clip(centre - reach, centre + reach)


def _lower_median(x: Any, counted: Any) -> Any:
    """Of each column's counted values; infinite where there are none."""
    xp = namespace(x, counted)
    middle = xp.maximum(counted.sum(0, keepdims=True) - 1, 0) // 2
    return xp.take_along_axis(xp.sort(xp.where(counted, x, np.inf), axis=0), middle, 0)
