"""Integrating missing values, which are NaN, out of Gaussians.

With u = W (z − μ), the marginal's distance is the least |u|² over the missing values. So u is
projected off their columns of W, whose Gram determinant is that of the conditional precision.

`z` is columns × rows. `gaps`, which is static, is the most values that a row may lack.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.gaussians import Gaussians, Moments
from unsup_jax.anomaly.matrices import add_to_diagonal, diagonals, einsum, matmul
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record


class Marginal(Record):
    """What each Gaussian says of the values that are present."""

    whitened: Array  # (k, d, rows): the errors, with the gaps at their conditional means
    distances: Array  # (k, rows)
    log_densities: Array  # (k, rows)
    entropies: Array  # (k, rows): of the missing values given the others


def marginalise(gaussians: Gaussians, z: Array, gaps: int) -> Marginal:
    if not gaps:
        whitened = gs.whiten(gaussians, z - gaussians.means[:, :, None])
        distances = gs.distances(gaussians, z)
        return Marginal(whitened, distances, gs.log_densities(gaussians, z), 0 * distances)
    missing = jnp.isnan(z)
    whitened = gs.whiten(gaussians, _errors(z, gaussians.means))
    if gaussians.is_diagonal:
        log_precision = 2 * jnp.where(missing, jnp.log(gaussians.whitening)[..., None], 0).sum(1)
    else:
        whitened, _, log_precision = _project(whitened, gaussians.whitening, missing, gaps)
    absent, distances = missing.sum(0, dtype=z.dtype), jnp.square(whitened).sum(1)
    log_dets = gaussians.log_dets[:, None] + log_precision
    log_densities = -0.5 * (distances + log_dets + (len(z) - absent) * gs.LOG_2PI)
    entropies = 0.5 * (absent * (1 + gs.LOG_2PI) - log_precision)
    return Marginal(whitened, distances, log_densities, entropies)


def moments(gaussians: Gaussians, z: Array, shares: Array, gaps: int) -> Moments:
    """The moments about the means to expect of the completed rows, as in EM."""
    if not gaps:
        return gs.moments(z, shares, gaussians.means, gaussians.is_diagonal)
    if gaussians.is_diagonal:
        return _independent(z, shares, gaussians.means, gaussians.whitening**-2, diagonal=True)
    # Carried along below W, the identity turns into the errors and their conditional covariance.
    d, errors = len(z), _errors(z, gaussians.means)
    identity = jnp.broadcast_to(jnp.eye(d, dtype=z.dtype), gaussians.whitening.shape)
    basis = jnp.concatenate([gaussians.whitening, identity], axis=1)
    errors, units, _ = _project(matmul(basis, errors), basis, jnp.isnan(z), gaps)
    found = gs.moments(errors[:, d:], shares, 0 * gaussians.means)
    doubt = einsum("gkar,gkbr->kab", units[:, :, d:] * shares[:, None], units[:, :, d:])
    return found.replace(squares=found.squares + doubt)


def first_moments(z: Array, shares: Array, centres: Array, gaps: int) -> Moments:
    """`moments` before any covariance is known: a gap varies as the column's other values do."""
    if not gaps:
        return gs.moments(z, shares, centres)
    squares = (shares[:, None] * _errors(z, centres) ** 2).sum((0, 2))
    present = matmul(~jnp.isnan(z), shares.sum(0))
    variances = jnp.where(present > 1, squares / jnp.maximum(present, 1), 1)
    return _independent(z, shares, centres, variances, diagonal=False)


def redraw(key: Array, gaussians: Gaussians, labels: Array, z: Array, missing: Array) -> Array:
    """A Gibbs sweep: draw each `missing` value of complete rows from its own cluster's Gaussian."""
    precisions = matmul(gaussians.whitening.mT, gaussians.whitening)
    means, own = gaussians.means[labels].T, diagonals(precisions)[labels].T
    noise = jax.random.normal(fork(key, 0), z.shape, z.dtype) * lax.rsqrt(own)

    def draw(j: Array, errors: Array) -> Array:
        pull = (precisions[labels, j].T * errors).sum(0) / own[j]
        return errors.at[j].add(jnp.where(missing[j], noise[j] - pull, 0))

    return jnp.where(missing, means + lax.fori_loop(0, len(z), draw, z - means), z)


def _errors(z: Array, means: Array) -> Array:
    return jnp.where(jnp.isnan(z), 0, z - means[:, :, None])


def _independent(
    z: Array, shares: Array, centres: Array, variances: Array, diagonal: bool
) -> Moments:
    found = gs.moments(_errors(z, centres), shares, 0 * centres, diagonal)
    doubt = matmul(shares, jnp.isnan(z).T) * variances
    squares = found.squares + doubt if diagonal else add_to_diagonal(found.squares, doubt)
    return found.replace(squares=squares)


def _project(errors: Array, basis: Array, missing: Array, gaps: int) -> tuple[Array, Array, Array]:
    """Modified Gram-Schmidt for all rows at once: step j removes each row's j-th missing column.

    Lengths are those of the first d entries. It gives what is left of the errors, the unit
    directions (gaps, k, d or more, rows), and the logarithm of their Gram determinant.
    """
    d = len(missing)
    slots = jnp.argsort(~missing, axis=0)[:gaps]
    used = jnp.take_along_axis(missing, slots, axis=0)
    directions = jnp.moveaxis(basis[:, :, slots], 2, 0) * used[:, None, None]

    def remove(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        errors, directions, log_det = state
        squared_length = jnp.where(used[j], jnp.square(directions[j, :, :d]).sum(1), 1)
        unit = directions[j] * lax.rsqrt(squared_length)[:, None]

        def without(vectors: Array) -> Array:
            return vectors - unit * (unit * vectors)[..., :d, :].sum(-2, keepdims=True)

        return (
            without(errors),
            without(directions).at[j].set(unit),
            log_det + jnp.log(squared_length),
        )

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return lax.cond(used[j].any(), remove, lambda _, state: state, j, state)

    return lax.fori_loop(0, len(slots), step, (errors, directions, 0 * errors[:, 0]))
