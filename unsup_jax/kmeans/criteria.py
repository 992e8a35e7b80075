"""How well a clustering fits, in ways that can compare different k."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.kmeans.formulas import Metric


def silhouettes(distances: Array, labels: Array, asked: Array, k: int) -> Array:
    """(m,) Rousseeuw's score of the `asked` rows, from every row's `distances` (n, m) to them."""
    chex.assert_shape(distances, (len(labels), len(asked)))
    totals = jax.ops.segment_sum(distances, labels, k)
    sizes, own = jnp.bincount(labels, length=k)[:, None], jnp.arange(k)[:, None] == labels[asked]
    companions = sizes[labels[asked], 0] - 1
    within = jnp.where(own, totals, 0).sum(0) / companions
    between = jnp.where(own | (sizes == 0), jnp.inf, totals / sizes).min(0)
    larger = jnp.maximum(within, between)
    return jnp.where((companions > 0) & (larger > 0), (between - within) / larger, 0)


def spread(x: Array, squared_norms: Array, shares: Array, metric: Metric) -> Array:
    """The distortion of a single cluster. `shares` add up to 1, and `x` may be sparse."""
    if metric == "cosine":
        mean = (shares / squared_norms**0.5) @ x
        return 1 - (mean @ mean) ** 0.5
    mean = shares @ x
    return shares @ squared_norms - mean @ mean


def variance_ratio(total: Array, within: Array, k: Array, n: int) -> Array:
    """Calinski and Harabasz's index, from the distortions of one cluster and of k."""
    ratio = (total - within) / (k - 1) / (within / (n - k))
    return jnp.where((k > 1) & (k < n), ratio, 0)


def elbow(ks: Array, distortions: Array) -> Array:
    """How far the curve of log distortion against k lies below its chord, at each k."""
    chex.assert_equal_shape([ks, distortions])
    least = 1e-12 * distortions.max() + jnp.finfo(distortions.dtype).tiny
    curve = jnp.log(jnp.maximum(distortions, least))
    along = (ks - ks[0]).astype(curve.dtype) / jnp.maximum(ks[-1] - ks[0], 1)
    return (1 - along) * curve[0] + along * curve[-1] - curve
