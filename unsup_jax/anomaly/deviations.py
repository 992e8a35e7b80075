"""Splitting a row's Mahalanobis distance among its columns."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.gaussians import Clusters, Gaussians
from unsup_jax.anomaly.matrices import correlations, diagonals, matmul
from unsup_jax.anomaly.missing import marginalise

TOUCHING = 25  # a squared distance between means; neighbouring slices of a cloud have about 12


def explainer(density: Density) -> Density:
    """The density in the terms of an explanation.

    Its whitening stays closest to the columns themselves: R^-½ after standardising, R being the
    correlations (Garthwaite and Koch, 2016). Of an ensemble it keeps one team.
    """
    gaussians, columns = jax.tree.map(lambda leaf: leaf.astype(float), density.gaussians), None
    if density.support is not None:
        team = math.ceil(density.stretch)
        gaussians = jax.vmap(_clouds)(jax.tree.map(lambda leaf: leaf[:team], gaussians))
        columns = None if density.columns is None else density.columns[:team]
    if not gaussians.is_diagonal:
        covariances = gs.covariances(gaussians)
        values, vectors = parallel.linalg(jnp.linalg.eigh, correlations(covariances))
        root = matmul(vectors * lax.rsqrt(values)[..., None, :], vectors.mT)
        gaussians = gaussians.replace(
            whitening=root * lax.rsqrt(diagonals(covariances))[..., None, :]
        )
    return Density(density.transform, gaussians, columns, density.support)


def deviations(density: Density, x: Array, gaps: int) -> Array:
    """(rows, 2 × columns): the whitened errors, as a signed root mean square over components,
    and then the values at which they would be 0, less the origin. A plain mean would let the
    errors of a row between two modes cancel.
    """

    def of_member(gaussians: Gaussians, log_weights: None, z: Array) -> Array:
        each = marginalise(gaussians, z, gaps)
        shares, errors = density.combine(each.log_densities, gaussians)[1][:, None], each.whitened
        slopes = gaussians.whitening if gaussians.is_diagonal else diagonals(gaussians.whitening)
        parts = [errors, errors**2, (errors / slopes[..., None]) ** 2, jnp.ones_like(errors)]
        return jnp.stack([(shares * part).sum(0) for part in parts], axis=1)

    transform, missing = density.transform, jnp.isnan(x)
    z = (transform.with_gaps(x) if gaps else transform(x))[0]
    parts = density.map_members(of_member, z)
    if density.columns is None:
        sums = parts.sum(0)
    else:
        sums = jnp.zeros((x.shape[1], *parts.shape[2:]), parts.dtype).at[density.columns].add(parts)
    errors, squares, shifts = jnp.moveaxis(sums[:, :3] / sums[:, 3:], 0, 2)
    expected = z.astype(errors.dtype) - jnp.copysign(jnp.sqrt(shifts), errors)
    errors = jnp.where(missing, 0, jnp.copysign(jnp.sqrt(squares), errors))
    results = jnp.concatenate([errors, transform.inverse(expected) - transform.origin], axis=1)
    return results if gaps else jnp.where(missing.any(1, keepdims=True), jnp.nan, results)


def _clouds(gaussians: Gaussians) -> Gaussians:
    """Join the clusters that are slices of one Gaussian cloud, whose own deviations mean more.

    Clusters that touch are joined unless BIC, with each row in one cluster, prefers them apart.
    """
    (k, d), counts = gaussians.means.shape, gaussians.counts
    apart = gs.distances(gaussians, gaussians.means.T)
    linked = (jnp.minimum(apart, apart.T) < TOUCHING) & (counts > 0) & (counts > 0)[:, None]
    linked = (linked | jnp.eye(k, dtype=bool)).astype(counts.dtype)
    for _ in range(k.bit_length()):
        linked = jnp.minimum(matmul(linked, linked), 1)
    joined = Clusters(counts, gaussians.means, gs.covariances(gaussians)).merged(linked)
    clouds = Gaussians.from_covariances(joined.counts, joined.means, joined.covariances)

    def cost(each: Gaussians) -> Array:
        parameters = (d + 1) * (d + 2) / 2 * jnp.log(counts.sum())
        return each.counts * (each.log_dets - 2 * jnp.log(each.counts.clip(1e-9))) + parameters

    joins = (counts > 0) & (cost(clouds) < matmul(linked, cost(gaussians)))
    clouds = clouds.replace(counts=counts)  # each slice stays, as a copy of its cloud
    return jax.tree.map(lambda new, old: jnp.where(joins, new.T, old.T).T, clouds, gaussians)
