"""The textbook's k-means. The other files compute the same things faster, or in less memory."""

from typing import Literal

import chex
import jax.numpy as jnp
from jax import Array, lax

Metric = Literal["euclidean", "cosine"]


def squared_norm(vectors: Array) -> Array:
    return (vectors * vectors).sum(-1)


def unit(vectors: Array) -> Array:
    """Scaled to length 1. Between such vectors, half the squared distance is 1 − cosine."""
    return vectors / jnp.sqrt(squared_norm(vectors))[..., None]


def assign(x: Array, centroids: Array, active: Array | bool = True) -> Array:
    """(n,) each row's nearest active centroid; the lowest, in a tie."""
    chex.assert_shape(centroids, (None, x.shape[1]))
    squared = squared_norm(x[:, None] - centroids)
    return lax.argmin(jnp.where(active, squared, jnp.inf), 1, jnp.int32)


def add_by_cluster(values: Array, labels: Array, k: int) -> Array:
    """(k, ...) the sum of each cluster's values."""
    chex.assert_shape(labels, values.shape[:1])
    # One long float32 sum loses digits, so runs of rows are added up separately.
    run_bits = max(10, (32 * k).bit_length())
    runs = ((len(values) - 1) >> run_bits) + 1
    groups = labels + k * (jnp.arange(len(values), dtype=jnp.int32) >> run_bits)
    sums = jnp.zeros((runs * k, *values.shape[1:]), values.dtype)
    sums = sums.at[groups].add(values, mode="drop", wrap_negative_indices=False)
    return sums.reshape(runs, k, *values.shape[1:]).sum(0)


def means(sums: Array, masses: Array, otherwise: Array, metric: Metric = "euclidean") -> Array:
    """(k, d) the best centroid of each cluster, from its rows' weighted sum and their weight."""
    chex.assert_shape(masses, sums.shape[:1])
    # The direction of the sum is the unit vector with the greatest total cosine.
    divisors = masses if metric == "euclidean" else lengths(squared_norm(sums))
    known = (masses > 0) & (divisors != 0)
    return jnp.where(known[:, None], sums / jnp.where(known, divisors, 1)[:, None], otherwise)


def update(x: Array, labels: Array, k: int, weights: Array) -> Array:
    """(k, d) each cluster's mean. Empty ones move to the rows that add most to the inertia."""
    chex.assert_shape((labels, weights), x.shape[:1])
    sums, masses = (add_by_cluster(each, labels, k) for each in (weights[:, None] * x, weights))
    centroids, empty = means(sums, masses, sums), masses == 0

    def relocated() -> Array:
        worst = lax.top_k(weights * squared_norm(x - centroids[labels]), min(k, len(x)))[1]
        return jnp.where(empty[:, None], x[worst.take(empty.cumsum() - 1, mode="clip")], centroids)

    return lax.cond(empty.any(), relocated, lambda: centroids)


def lengths(squared: Array) -> Array:
    """The square root, with a gradient of 0 at 0."""
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def outcome(
    x: Array, weights: Array, labels: Array, *, k: int, metric: Metric
) -> tuple[Array, Array, Array]:
    """The centroids, inertia and distortion of given clusters. A fit has these derivatives."""
    x = unit(x) if metric == "cosine" else x
    sums, masses = (add_by_cluster(each, labels, k) for each in (weights[:, None] * x, weights))
    centroids = means(sums, masses, sums, metric)
    inertia = (weights * squared_norm(x - centroids[labels])).sum() / (1 + (metric == "cosine"))
    return centroids, inertia, inertia / weights.sum()
