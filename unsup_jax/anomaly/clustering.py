"""Cutting rows into clusters, from which Gaussians start. `z` is columns × rows."""

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.anomaly.gaussians import Clusters
from unsup_jax.anomaly.matrices import Scalar, matmul

LLOYD_STEPS = 4
FAR_SEEDS = 4
SPARSE_PRIOR = 10  # rows


def seeds(z: Array, weights: Array, rows: Array, used: Scalar) -> Array:
    """These rows as centroids, of which the first few move to the rows that lie farthest from all.

    There they keep outliers from stretching a cluster of ordinary rows.
    """
    z, numbers, far = jnp.nan_to_num(z), jnp.arange(len(rows)), jnp.minimum(used // 2, FAR_SEEDS)
    centroids = z.T[rows]
    squares = (centroids**2).sum(1, keepdims=True) - 2 * matmul(centroids, z) + (z**2).sum(0)
    stays = (numbers >= far) & (numbers < used) & (weights[rows] > 0)
    errors = jnp.minimum(jnp.where(stays[:, None], squares, jnp.inf).min(0), (z**2).sum(0))

    def move(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centroids, errors = state
        row = z[:, (weights * errors).argmax()]
        centroids = centroids.at[j].set(jnp.where(j < far, row, centroids[j]))
        return centroids, jnp.minimum(errors, jnp.square(z - row[:, None]).sum(0))

    return lax.fori_loop(0, min(FAR_SEEDS, len(rows)), move, (centroids, errors))[0]


def lloyd(
    z: Array, weights: Array, centroids: Array, used: Scalar, gaps: int
) -> tuple[Array, Array]:
    """Labels (rows,) and centroids after a few steps from the first `used` centroids.

    A gap counts neither in a distance nor in a mean.
    """
    numbers, present = jnp.arange(len(centroids))[:, None], (~jnp.isnan(z)).astype(z.dtype)
    z = jnp.nan_to_num(z)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centroids = state[1]
        norms = matmul(centroids**2, present) if gaps else (centroids**2).sum(1, keepdims=True)
        costs = jnp.where(numbers < used, norms - 2 * matmul(centroids, z), jnp.inf)
        labels = jnp.where(costs == costs.min(0), numbers, len(numbers)).min(0)  # a fast argmin
        shares = (labels == numbers) * weights
        counts = jnp.maximum(shares.sum(1, keepdims=True), 1e-6)
        if gaps:  # a mean of a cluster's few values leans towards the column's median, 0
            known = matmul(shares, present.T)
            counts = jnp.maximum(known + SPARSE_PRIOR * (1 - known / counts) ** 4, 1e-6)
        return labels, matmul(shares, z.T) / counts

    return lax.fori_loop(0, LLOYD_STEPS, step, (jnp.zeros(len(weights), int), centroids))


def shares_of(labels: Array, weights: Array, k: int) -> Array:
    return (labels == jnp.arange(k)[:, None]) * weights


def ward(clusters: Clusters, scale: Array, most: Scalar, slots: int) -> Clusters:
    """Merge the pairs that add least to the squared error, until at most `most` clusters hold rows.

    They come back in the first of `slots` places.
    """
    numbers = jnp.arange(len(clusters.counts))

    def merge(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        owners, counts, means = state
        squares = jnp.square(means[:, None] - means).sum(2)
        costs = squares / (1 / counts[:, None] + 1 / counts)
        possible = (numbers[:, None] < numbers) & (counts[:, None] > 0) & (counts > 0)
        a, b = jnp.divmod(jnp.where(possible, costs, jnp.inf).argmin(), len(counts))
        total = counts[a] + counts[b]
        means = means.at[a].add((means[b] - means[a]) * counts[b] / total)
        return jnp.where(owners == b, a, owners), counts.at[a].set(total).at[b].set(0), means

    start = numbers, clusters.counts, clusters.means / scale
    owners, counts, _ = lax.while_loop(lambda state: (state[1] > 0).sum() > most, merge, start)
    places = jnp.cumsum(counts > 0) - 1
    return clusters.merged(places[owners] == jnp.arange(slots)[:, None])
