"""Keeping a few gross values, such as a 999999 for "unknown", from setting a feature's scale."""

import chex
import jax.numpy as jnp
from jax import Array

FENCE = 10  # typical distances from the median: 6.7 standard deviations of a normal column
_ENOUGH_ROWS = 2**11  # to set a fence


def winsorised(features: Array, rows: Array | None = None) -> Array:
    """Features with their gross values pulled in to a fence around the column's median.

    The typical distance is taken over the values that differ from the median, so a 0/1 column, or
    any other that is mostly one value, stays as it is.

    Args:
        features: (rows, columns).
        rows: (rows,) booleans, true for the rows that set the fences. By default all do.

    Returns:
        Floats of the same shape.
    """
    chex.assert_rank(features, 2)
    x, stride = features.astype(float), len(features) // _ENOUGH_ROWS | 1
    sample = x[::stride]
    counted = jnp.broadcast_to(True if rows is None else rows[::stride, None], sample.shape)
    centre = _lower_median(sample, counted)
    reach = FENCE * _lower_median(abs(sample - centre), counted & (sample != centre))
    return jnp.where(reach < jnp.inf, x.clip(centre - reach, centre + reach), x)


def _lower_median(x: Array, counted: Array) -> Array:
    """Of each column's counted values; infinite where there are none."""
    middle = jnp.maximum(counted.sum(0, keepdims=True) - 1, 0) // 2
    return jnp.take_along_axis(jnp.sort(jnp.where(counted, x, jnp.inf), axis=0), middle, 0)
