"""Cutting rows × columns `z`, which may have gaps, into clusters, from which Gaussians start."""

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.anomaly.gaussians import Clusters, Moments
from unsup_jax.anomaly.matrices import Scalar, matmul
from unsup_jax.kmeans.formulas import add_by_cluster, squared_norm

LLOYD_STEPS = 8
FAR_SEEDS = 4, 8  # at least and at most; between them, one for each 64 rows
SPARSE_PRIOR = 10  # rows
BLOCK_ROWS = 32


def seeds(z: Array, weights: Array, rows: Array, used: Scalar) -> Array:
    """These rows as centroids, of which the first few move to the rows that lie farthest from all.

    There they keep outliers and rare kinds from stretching a cluster of ordinary rows.
    """
    z, numbers = jnp.nan_to_num(z), jnp.arange(len(rows))
    far = jnp.minimum(used // 2, jnp.clip(weights.sum() // 64, *FAR_SEEDS))
    stays = (numbers >= far) & (numbers < used) & (weights[rows] > 0)
    errors = jnp.where(stays, _squared_distances(z, z[rows], None), jnp.inf).min(1)

    def move(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centroids, errors = state
        row = z[(weights * errors).argmax()]
        centroids = centroids.at[j].set(jnp.where(j < far, row, centroids[j]))
        return centroids, jnp.minimum(errors, squared_norm(z - row))

    start = z[rows], jnp.minimum(errors, squared_norm(z))
    return lax.fori_loop(0, min(FAR_SEEDS[1], len(rows)), move, start)[0]


def lloyd(
    z: Array, weights: Array, centroids: Array, used: Scalar, gaps: int
) -> tuple[Array, Array]:
    """Labels (rows,) and centroids after a few steps from the first `used` centroids.

    Unlike in `kmeans`, a row may have gaps. They count neither in a distance nor in a mean.
    """
    (k, d), present = centroids.shape, (~jnp.isnan(z)).astype(z.dtype) if gaps else None
    z, ones = jnp.nan_to_num(z), jnp.ones_like(z[:, :1])
    terms = weights[:, None] * jnp.hstack([z, ones] if present is None else [z, present, ones])

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        distances = _squared_distances(z, state[1], present)
        labels = _nearest(jnp.where(jnp.arange(k) < used, distances, jnp.inf))
        totals = add_by_cluster(terms, labels, k)
        sums, known, counts = totals[:, :d], totals[:, d:-1], jnp.maximum(totals[:, -1:], 1e-6)
        if gaps:  # a mean of a cluster's few values leans towards the column's median, 0
            counts = jnp.maximum(known + SPARSE_PRIOR * (1 - known / counts) ** 4, 1e-6)
        return labels, sums / counts

    return lax.fori_loop(0, LLOYD_STEPS, step, (jnp.zeros(len(z), jnp.int32), centroids))


def moments(z: Array, labels: Array, weights: Array, centres: Array) -> Moments:
    """`gaussians.moments` where each row belongs to one cluster, in a k-th of the arithmetic.

    Sorted by cluster, the rows fill blocks of one size, and each block takes one small product.
    """
    (n, d), k = z.shape, len(centres)
    order = jnp.sort(labels * n + jnp.arange(n)) % n
    sizes, numbers = jnp.bincount(labels, length=k), jnp.arange(n // BLOCK_ROWS + k)
    earlier = jnp.tri(k, k, -1, dtype=int)  # a sum with it compiles faster than `cumsum`
    first_rows, first_blocks = (earlier * jnp.stack([sizes, -(-sizes // BLOCK_ROWS)])[:, None]).sum(
        2
    )
    owners = (numbers[:, None] >= first_blocks[1:]).sum(1)
    places = (numbers - first_blocks[owners])[:, None] * BLOCK_ROWS + jnp.arange(BLOCK_ROWS)
    rows = order.take(first_rows[owners, None] + places, mode="clip")
    shares = (weights[rows] * (places < sizes[owners, None]))[..., None]
    errors = jnp.concatenate([z[rows] - centres[owners, None], jnp.ones_like(shares)], axis=2)
    table = add_by_cluster(matmul((shares * errors).mT, errors), owners, k)
    return Moments(table[:, d, d], table[:, d, :d], table[:, :d, :d])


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


def _squared_distances(z: Array, centroids: Array, present: Array | None) -> Array:
    """(rows, k), over the columns that are `present`. A gap in `z` holds 0."""
    norms = squared_norm(centroids) if present is None else matmul(present, centroids.T**2)
    return squared_norm(z)[:, None] - 2 * matmul(z, centroids.T) + norms


def _nearest(distances: Array) -> Array:
    """A fast argmin. Floats order as their bits do, so the number can ride in the lowest bits."""
    k = distances.shape[1]
    low_bits = (1 << (k - 1).bit_length()) - 1
    bits = abs(distances).astype(jnp.float32).view(jnp.int32)
    return (bits & ~low_bits | jnp.arange(k, dtype=jnp.int32)).min(1) & low_bits
