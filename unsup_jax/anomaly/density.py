"""A fitted density, and what it says about one tile of rows."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from unsup_jax import parallel
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly import polynomials
from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.matrices import matmul
from unsup_jax.anomaly.missing import marginalise
from unsup_jax.anomaly.transforms import Transform
from unsup_jax.core.record import Record


class Density(Record, saved_as="anomaly.density.Density"):
    """Members, each a mixture of Gaussians over the transformed columns. Only an ensemble has many.

    In its methods `x` and `z` are rows × columns, and `gaps`, which is static, is the most values
    that a row may lack. With 0, an incomplete row gives NaN.
    """

    transform: Transform
    gaussians: Gaussians  # with a leading axis of members
    columns: Array | None = None  # (members, width): what each member sees, unless it sees all
    support: Array | None = None  # an ensemble's: the least share of the rows in a normal cluster
    log_weights: Array | None = None  # (members, k); format 1 has none, and uses `support`
    polynomials: Array | None = None  # (members, k, terms): an ensemble's distances, multiplied out
    gap_offsets: Array | None = None  # taken off the score of a row that lacks 0, 1, ... values

    def log_densities(self, x: Array, gaps: int) -> Array:
        """(rows, 2): log p of the values present, and the log p to expect of the completed row."""
        z, log_slopes = self.transform.with_gaps(x) if gaps else self.transform(x)
        marginal, completed = self._of_members(z, gaps).mean(0) * self.stretch
        present = jnp.where(jnp.isnan(x), 0, log_slopes) if gaps else log_slopes
        completed += log_slopes.sum(1) - (self.offsets(z) if gaps else 0)
        return jnp.stack([marginal + present.sum(1), completed], axis=1)

    def responsibilities(self, x: Array, gaps: int) -> Array:
        """(rows, k), of the one member."""

        def of_member(gaussians: Gaussians, log_weights: None, z: Array) -> Array:
            return self.combine(marginalise(gaussians, z, gaps).log_densities, gaussians)[1]

        z = (self.transform.with_gaps(x) if gaps else self.transform(x))[0]
        shares = self.map_members(of_member, z)[0].T
        return shares if gaps else jnp.where(jnp.isnan(x).any(1, keepdims=True), jnp.nan, shares)

    def held_out_scores(self, z: Array, seen: Array, shrinkage: Array, gaps: int) -> Array:
        """(rows, 1): the scores of training rows as if they were new, in the units of z.

        `seen` (rows, members) says how often each member counted a row. An ensemble asks those that
        did not. One mixture takes the row out of its estimates, which were given `shrinkage`.
        """

        def of_member(gaussians: Gaussians, log_weights: None, z: Array) -> Array:
            return _leave_out(gaussians, z, seen[:, 0], shrinkage[:, 0], gaps)

        if self.support is None:
            return self.map_members(of_member, z).T
        return self.mean_of_unseen(self._of_members(z, gaps)[:, 1], seen)

    def mean_of_unseen(self, scores: Array, seen: Array) -> Array:
        """(rows, 1): an ensemble's score by those of its (members, rows) that did not see a row."""
        asked = (seen == 0) | seen.all(1, keepdims=True)
        return jnp.average(scores, 0, weights=asked.T)[:, None] * self.stretch

    def offsets(self, z: Array) -> Array:
        """Each row's own of the `gap_offsets`."""
        if self.gap_offsets is None:
            return jnp.zeros(len(z), z.dtype)
        return jnp.take(self.gap_offsets, jnp.isnan(z).sum(1), mode="clip")

    @property
    def stretch(self) -> float:
        """What scales a member's log-density up to all the columns."""
        return self.transform.origin.shape[-1] / self.gaussians.means.shape[-1]

    @property
    def log_volume(self) -> Array:
        """½ log det Σ of a typical component: the wider the density, the lower all its scores."""
        return (self.gaussians.weights * self.gaussians.log_dets).sum(-1).mean(-1) / 2

    @property
    def log_peak(self) -> Array:
        """The log-density at the mean of such a component."""
        return -self.log_volume - self.gaussians.means.shape[-1] * gs.LOG_2PI / 2

    def combine(
        self, log_densities: Array, gaussians: Gaussians, log_weights: Array | None = None
    ) -> tuple[Array, Array]:
        """A member's log-density (rows,) from its components' (k, rows), and their shares in it."""
        weights = gaussians.weights[:, None]
        if log_weights is not None:
            return gs.mix(log_densities, log_weights[:, None] - self.log_volume)
        if self.support is None:
            return gs.mix(log_densities, jnp.log(weights))
        return gs.supported_log_density(log_densities, weights, self.support.astype(weights.dtype))

    def map_members(self, function: Callable[..., Any], z: Array, *own: Array) -> Any:
        """`function(gaussians, log_weights, its columns × rows, *own)` of each member, stacked."""
        z = z.astype(self.gaussians.means.dtype).T

        def of_member(member: tuple[Any, ...]) -> Any:
            gaussians, log_weights, columns, *own = member
            return function(gaussians, log_weights, z if columns is None else z[columns], *own)

        return parallel.map_runs(of_member, (self.gaussians, self.log_weights, self.columns, *own))

    def _of_members(self, z: Array, gaps: int) -> Array:
        """(members, 2, rows): the two log-densities, in the units of z."""

        def by_whitening(gaussians: Gaussians, log_weights: Array | None, z: Array) -> Array:
            each = marginalise(gaussians, z, gaps)
            marginal, shares = self.combine(each.log_densities, gaussians, log_weights)
            completed = marginal - (shares * each.entropies).sum(0) if gaps else marginal
            return jnp.stack([marginal, completed])

        if gaps or self.polynomials is None or self.log_weights is None:
            return self.map_members(by_whitening, z)
        own = self.polynomials, self.log_weights - self.gaussians.log_dets / 2 + self.log_peak
        if self.columns is None:  # one product serves all members
            scores = polynomials.mix(*own, z.astype(self.polynomials.dtype).T)
        else:
            scores = self.map_members(
                lambda _, __, z, coefficients, peaks: polynomials.mix(coefficients, peaks, z),
                z,
                *own,
            )
        return jnp.stack([scores, scores], axis=1)


def _leave_out(gaussians: Gaussians, z: Array, seen: Array, shrinkage: Array, gaps: int) -> Array:
    """Each row's score once it has been taken out of the moments `seen` times.

    Sherman and Morrison's formula makes this exact for one Gaussian without shrinkage or gaps.
    """
    counts, n, pooled = gaussians.counts[:, None], gaussians.counts.sum(), gs.POOLED_ROWS
    each, seen = marginalise(gaussians, z, gaps), seen.astype(z.dtype)
    shares = seen * gs.mix(each.log_densities, jnp.log(gaussians.weights)[:, None])[1]
    left = jnp.maximum(counts - shares, 0)
    # Without the row, its error e grows by `recoil`, and Σ becomes `growth` × (Σ − leverage eeᵀ).
    # Through the pooled covariance, that holds for the other components too.
    recoil = 1 + shares / jnp.maximum(left, 1e-3)
    growth = (counts + pooled * n / jnp.maximum(n - seen, 1)) / (left + pooled)
    leverage = recoil * (shares + seen * pooled / n) / (counts + pooled)

    distances, log_dets = jnp.square(each.whitened), (~jnp.isnan(z)).sum(0) * jnp.log(growth)
    if not gaussians.is_diagonal:
        # Shrinkage put the row into each variance as well; take it out of each as if alone.
        errors = jnp.nan_to_num(z - gaussians.means[:, :, None])
        lost = (shrinkage.astype(z.dtype) * leverage)[:, None] * errors**2
        kept = jnp.maximum(1 - lost * jnp.square(gaussians.whitening).sum(1)[..., None], 1e-9)
        distances += lost * jnp.square(matmul(gaussians.whitening.mT, each.whitened)) / kept
        distances, log_dets = distances.sum(1, keepdims=True), log_dets + jnp.log(kept).sum(1)
    thinning = jnp.maximum(1 - leverage[:, None] * distances, 1e-9)
    distances = recoil**2 / growth * (distances / thinning).sum(1)
    log_dets += gaussians.log_dets[:, None] + jnp.log(thinning).sum(1) + len(z) * gs.LOG_2PI
    # A gap adds to the marginal's constant what its entropy takes away, but for a distance of 1.
    completed = -0.5 * (distances + jnp.isnan(z).sum(0) + log_dets)
    return gs.mix(completed, jnp.log(left / jnp.maximum(n - seen, 1)))[0]
