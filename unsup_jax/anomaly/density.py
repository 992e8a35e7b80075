"""A fitted density, and what it says about one tile of rows."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.matrices import matmul
from unsup_jax.anomaly.missing import marginalise
from unsup_jax.anomaly.transforms import Transform
from unsup_jax.core.record import Record
from unsup_jax.parallel.arrays import linalg


class Density(Record, saved_as="anomaly.density.Density"):
    """Members, each a mixture of Gaussians over the transformed columns. Only an ensemble has many.

    In its methods `x` is rows × columns, and `gaps`, which is static, is the most values that a
    row may lack. With 0, an incomplete row gives NaN.
    """

    transform: Transform
    gaussians: Gaussians  # with a leading axis of members
    columns: Array | None = None  # (members, width): what each member sees, unless it sees all
    support: Array | None = None  # an ensemble's: the share of the rows that must vouch for a row

    def log_densities(self, x: Array, gaps: int) -> Array:
        """(rows, 2): log p of the values present, and the log p to expect of the completed row."""

        def of_member(gaussians: Gaussians, z: Array, missing: Array) -> Array:
            _, log_densities, entropies = marginalise(gaussians, z, missing, gaps)
            marginal, shares = self._combine(log_densities, gaussians.weights[:, None])
            return jnp.stack(
                [marginal, marginal - (shares * entropies).sum(0) if gaps else marginal]
            )

        log_slopes = self.transform(_filled(x, self.transform.origin) if gaps else x)[1]
        present = jnp.where(jnp.isnan(x), 0, log_slopes) if gaps else log_slopes
        marginal, completed = self._map_members(of_member, x, gaps).mean(0) * self._stretch
        return jnp.stack([marginal + present.sum(1), completed + log_slopes.sum(1)], axis=1)

    def deviations(self, x: Array, gaps: int) -> Array:
        """(rows, columns): the whitened errors, as a signed root mean square over components."""

        def of_member(gaussians: Gaussians, z: Array, missing: Array) -> Array:
            errors, log_densities, _ = marginalise(gaussians, z, missing, gaps)
            shares = self._combine(log_densities, gaussians.weights[:, None])[1][:, None]
            return jnp.stack([(shares * errors).sum(0), (shares * errors**2).sum(0)], axis=1)

        parts = self._map_members(of_member, x, gaps)
        if self.columns is None:
            sums = parts.sum(0)
        else:
            sums = (
                jnp.zeros((x.shape[1], *parts.shape[2:]), parts.dtype).at[self.columns].add(parts)
            )
        size = jnp.sqrt(sums[:, 1] * self._stretch / len(parts))
        deviations, missing = jnp.copysign(size, sums[:, 0]).T, jnp.isnan(x)
        if gaps:
            return jnp.where(missing, 0, deviations)
        return jnp.where(missing.any(1, keepdims=True), jnp.nan, deviations)

    def held_out_log_densities(self, x: Array, seen: Array, shrinkage: Array) -> Array:
        """log p of training rows as if they were new. `seen` (rows, members) says who used them.

        An ensemble asks the members that did not. One mixture takes the row out of its estimates.
        """

        def of_member(gaussians: Gaussians, z: Array, missing: Array) -> Array:
            log_densities, shares = self._combine(
                gs.log_densities(gaussians, z), gaussians.weights[:, None]
            )
            if self.support is not None:
                return log_densities
            return gs.mix(*_leave_out(gaussians, z, jnp.where(seen.T, shares, 0), shrinkage.T))[0]

        asked = (seen == 0) | seen.all(1, keepdims=True)
        log_densities = jnp.average(self._map_members(of_member, x, 0), 0, weights=asked.T)
        return log_densities * self._stretch + self.transform(x)[1].sum(1)

    def with_symmetric_whitening(self) -> Self:
        """The same density, with the whitening that stays closest to the columns themselves.

        That is R^-½ after standardising, R being the correlations (Garthwaite and Koch, 2016).
        """
        if self.gaussians.is_diagonal:
            return self
        gaussians = jax.tree.map(lambda leaf: leaf.astype(float), self.gaussians)
        covariances = gs.covariances(gaussians)
        values, vectors = linalg("eigh", gs.correlations(covariances))
        root = matmul(vectors * lax.rsqrt(values)[..., None, :], vectors.mT)
        whitening = root * lax.rsqrt(gs.diagonals(covariances))[..., None, :]
        whitening = whitening.astype(self.gaussians.whitening.dtype)
        return self.replace(gaussians=self.gaussians.replace(whitening=whitening))

    @property
    def _stretch(self) -> float:
        """What scales a member's log-density up to all the columns."""
        return len(self.transform.origin) / self.gaussians.means.shape[-1]

    def _combine(self, log_densities: Array, weights: Array) -> tuple[Array, Array]:
        if self.support is None:
            return gs.mix(log_densities, weights)
        return vouch(log_densities, weights, self.support.astype(weights.dtype))

    def _map_members(self, function: Callable[..., Any], x: Array, gaps: int) -> Array:
        z = self.transform(_filled(x, self.transform.origin) if gaps else x)[0]
        z, missing = z.astype(self.gaussians.means.dtype).T, jnp.isnan(x).T

        def of_member(member: tuple[Gaussians, Array | None]) -> Array:
            gaussians, columns = member
            own = slice(None) if columns is None else columns
            return function(gaussians, z[own], missing[own])

        return lax.map(of_member, (self.gaussians, self.columns))


def vouch(log_densities: Array, weights: Array, support: Array) -> tuple[Array, Array]:
    """The mean log-density of a row under its likeliest components, and each one's share in it.

    Components count by weight until `support` is used up, so a lighter cluster, such as a clump of
    anomalies in the training rows, cannot vouch for its members alone.
    """
    ahead = sum(
        jnp.where(other > log_densities, weight, 0)
        for other, weight in zip(log_densities, weights, strict=True)
    )
    shares = jnp.clip(support - ahead, 0, weights)
    return (shares * log_densities).sum(0) / shares.sum(0), shares / shares.sum(0)


def _filled(x: Array, values: Array) -> Array:
    return jnp.where(jnp.isnan(x), values, x)


def _leave_out(
    gaussians: Gaussians, z: Array, shares: Array, shrinkage: Array
) -> tuple[Array, Array]:
    """Log-densities and weights (k, rows) with each row's own `shares` taken out of the moments.

    Sherman and Morrison's formula makes this exact for one Gaussian without shrinkage.
    """
    counts, n, pooled = gaussians.counts[:, None], gaussians.counts.sum(), gs.POOLED_ROWS
    seen = shares.sum(0)
    weights = jnp.maximum(counts - shares, 0) / jnp.maximum(n - seen, 1)
    # Without the row, its error e grows by `recoil`, and Σ becomes `growth` × (Σ − leverage eeᵀ).
    # Through the pooled covariance, that holds for the other components too.
    recoil = 1 + shares / jnp.maximum(counts - shares, 1e-3)
    growth = (counts + pooled * n / jnp.maximum(n - seen, 1)) / (counts + pooled - shares)
    leverage = recoil * (shares + seen * pooled / n) / (counts + pooled)

    errors, log_dets = z - gaussians.means[:, :, None], gaussians.log_dets[:, None]
    whitened = gs.whiten(gaussians, z)
    distances = jnp.square(whitened)
    if not gaussians.is_diagonal:
        # Shrinkage put the row into each variance as well; take it out of each as if alone.
        lost = (shrinkage * leverage)[:, None] * errors**2
        left = jnp.maximum(1 - lost * jnp.square(gaussians.whitening).sum(1)[..., None], 1e-9)
        distances += lost * jnp.square(matmul(gaussians.whitening.mT, whitened)) / left
        distances, log_dets = distances.sum(1, keepdims=True), log_dets + jnp.log(left).sum(1)
    thinning = jnp.maximum(1 - leverage[:, None] * distances, 1e-9)
    distances = recoil**2 / growth * (distances / thinning).sum(1)
    log_dets += len(z) * jnp.log(growth) + jnp.log(thinning).sum(1)
    return -0.5 * (distances + log_dets + len(z) * gs.LOG_2PI), weights
