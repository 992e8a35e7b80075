"""The data as the kernels want it, and sums over it."""

import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.tiles import entry, map_tiles, take, tile_size
from unsup_jax.parallel import on_cpu


def squared_norm(vectors: Array) -> Array:
    return (vectors * vectors).sum(-1)


def squared_errors(x: Array, centroids: Array, labels: Array) -> Array:
    """Each row's squared distance from its own centroid."""

    def in_tile(x: Array, labels: Array) -> Array:
        return squared_norm(x - take(centroids, labels))

    return map_tiles(in_tile, 2**19 // x.shape[1] + 1, x, labels)


def squared_distances(x: Array, centroids: Array) -> Array:
    """(rows, k) squared distances, from plain differences."""
    if not on_cpu():
        return squared_norm(x[:, None] - centroids)

    def in_tile(x: Array) -> Array:  # a column at a time, since a sum along rows runs scalar
        columns, targets = x.T, centroids.T

        def add(j: Array, total: Array) -> Array:
            return total + (entry(columns, j)[:, None] - entry(targets, j)) ** 2

        zeros = jnp.zeros((len(x), len(centroids)), jnp.result_type(x, centroids, 0.0))
        return lax.fori_loop(0, len(columns), add, zeros, unroll=4)

    return map_tiles(in_tile, 2**15 // len(centroids) + 1, x)


def cluster_sums(
    x: Array, labels: Array, k: int, weights: Array | None = None
) -> tuple[Array, Array]:
    """The (k, d) weighted sum of each cluster's rows, and its (k,) weight."""
    if weights is None:
        return add_by_cluster(x, labels, k), add_by_cluster(jnp.ones(len(x), x.dtype), labels, k)
    return add_by_cluster(weights[:, None] * x, labels, k), add_by_cluster(weights, labels, k)


def add_by_cluster(values: Array, labels: Array, k: int) -> Array:
    # One long float32 sum loses digits, so runs of rows are added up separately.
    run_bits = max(10, (32 * k).bit_length())
    runs = ((len(values) - 1) >> run_bits) + 1
    groups = labels + k * (jnp.arange(len(values), dtype=jnp.int32) >> run_bits)
    sums = jnp.zeros((runs * k, *values.shape[1:]), values.dtype)
    sums = sums.at[groups].add(values, mode="drop", wrap_negative_indices=False)
    return sums.reshape(runs, k, *values.shape[1:]).sum(0)


class Points(Record):
    x: Array  # (n, d)
    weights: Array | None  # (n,)
    centre: Array  # (d,) distances are expanded about it, where they round least
    norms: Array  # (n,) |x − centre|²
    unsplit: bool = static(default=False)  # see `tile_size`

    @classmethod
    def of(cls, x: Array, weights: Array | None = None, centre: Array | None = None) -> "Points":
        centre = x[:: len(x) // 1024 + 1].mean(0) if centre is None else centre
        return cls(x, weights, centre, squared_norm(x - centre))

    def tile_size(self, k: int) -> int:
        return tile_size(len(self.x), k, self.unsplit)

    def weigh(self, values: Array) -> Array:
        return values if self.weights is None else self.weights * values

    def errors(self, centroids: Array, labels: Array) -> Array:
        return self.weigh(squared_errors(self.x, centroids, labels))
