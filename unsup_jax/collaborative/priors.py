"""What the sampler expects of a user or an item before it sees the values of their ratings.

A row's vector is normal around a linear function of the row's features: how many ratings it has,
which ones (`Interest`), and whatever the caller knows of it. A few rows have an outlying bias.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import cholesky, eigh, solve, solve_lower
from unsup_jax.collaborative.model import Prior
from unsup_jax.core.record import Record
from unsup_jax.ratings.outliers import winsorised

INTEREST_FEATURES = 16  # the strongest components
_IMPUTATION_RIDGE = 10.0  # in rows
_OUTLIER_LOG_ODDS, _OUTLIER_VARIANCE = -6.0, 4.0
_SCATTER = 0.2  # of the prior on the covariance: small, so that needless dimensions can fade


class Design(Record):
    """One side's features, centred and rotated so that their coefficients are independent."""

    features: Array  # (rows, features)
    energy: Array  # (features,): their sums of squares
    transform: Array  # from a row's own features to those; the first stays the constant
    stranger: Array  # the own features of a row of which nothing is known
    rated: Array  # (rows,): rows without ratings only echo the prior, and would slow the chain

    @classmethod
    def of(cls, counts: Array, interest: Array, given: Array | None) -> Self:
        rated, features = jnp.sign(counts), pattern_features(counts, interest)
        edges = [2, features.shape[1]]
        if given is None:
            stranger = rated @ features / rated.sum()
            features = jnp.where(counts[:, None] > 0, features, stranger)
        else:
            features = jnp.hstack([_imputed(features, counts, given), given])
            stranger = counts @ features / counts.sum()
        means = rated @ features / rated.sum()
        centred = features - means
        gram = (centred.T * rated) @ centred

        # Interest gets a total variance of 1, and so do the given features.
        own, *groups = jnp.split(gram.diagonal() / rated.sum(), edges)
        variances = jnp.concat([jnp.ones_like(own), *(jnp.full_like(g, g.sum()) for g in groups)])
        scales = jnp.where(variances > 1e-9, variances, jnp.inf)[1:, None] ** -0.5
        energy, rotation = eigh(scales * gram[1:, 1:] * scales.T)
        rotation = jnp.pad(scales * rotation, (1, 0))
        transform = rotation.at[0].set((-means @ rotation).at[0].set(1))
        return cls(
            features @ transform, jnp.append(rated.sum(), energy), transform, stranger, rated
        )

    def start(self, size: int) -> Prior:
        dtype = self.energy.dtype
        return Prior(jnp.ones((len(self.energy), size), dtype), jnp.eye(size, dtype=dtype))

    def sample(self, last: Prior, precision: Array, vectors: Array, noise: Array) -> Prior:
        """Draw the prior given the rows' vectors and normal `noise` (features + size + 1, size).

        It is a conjugate regression: the covariance is inverse Wishart, and the coefficients are
        normal with that covariance over a shrinkage, which is drawn first. `precision` is the
        inverse of the last covariance.
        """
        count, size = last.coefficients.shape
        slopes = last.coefficients[1:]
        steepness = (slopes @ precision * slopes).sum()
        shrinkage = gamma(1 + slopes.size / 2, (0.1 + steepness) / 2, noise[-1, 0])
        certainty = (self.energy + jnp.where(jnp.arange(count) > 0, shrinkage, 1))[:, None]

        vectors = vectors * self.rated[:, None]
        estimate = self.features.T @ vectors / certainty
        scatter = vectors.T @ vectors - estimate.T @ (certainty * estimate)
        scatter += _SCATTER * jnp.eye(size, dtype=vectors.dtype)
        root = _inverse_wishart_root(scatter, self.energy[0] + size + 2, noise[count:-1])
        return Prior(estimate + noise[:count] @ root / jnp.sqrt(certainty), root.T @ root)

    def finish(self, prior: Prior) -> Prior:
        """The prior as a model keeps it: for the features as they were before the rotation."""
        coefficients = self.transform @ prior.coefficients
        return Prior(coefficients, prior.covariance, self.stranger @ coefficients)


def standardised(features: Array) -> Array:
    """Columns without wild values, with mean 0 and, unless they are flags, deviation 1."""
    tame = winsorised(features) == features
    low = features.min(0, where=tame, initial=jnp.inf)
    features = features.clip(low, features.max(0, where=tame, initial=-jnp.inf))
    # Scaling a rare flag up would let a handful of rows set a large coefficient.
    is_flag = ((features == 0) | (features == 1)).all(0)
    deviation = jnp.where(is_flag | (jnp.ptp(features, 0) == 0), 1, features.std(0))
    return (features - features.mean(0)) / deviation


def pattern_features(counts: Array, interest: Array) -> Array:
    """A constant, then what a row's pattern of ratings says."""
    columns = [jnp.ones_like(counts), jnp.log1p(counts) / 2, interest[:, -INTEREST_FEATURES:]]
    return jnp.column_stack(columns)


def outlying_offset(residuals: Array, weights: Array, variance: Array, noise: Array) -> Array:
    """A draw of what each row adds to its bias: a spike at 0, and a wide slab for a few.

    A normal prior alone learns that nobody has a bias, and then dismisses the one user who does.
    A row's mean residual is `residuals / weights`, with variance `1 / weights`, and its usual bias
    has `variance`. `noise` is (3, rows) and normal.
    """
    residuals, weights = (sums / (1 + weights * variance) for sums in (residuals, weights))
    certainty = weights + 1 / _OUTLIER_VARIANCE
    evidence = (residuals**2 / certainty - jnp.log(certainty * _OUTLIER_VARIANCE)) / 2
    uniform = jnp.exp(-(noise[0] ** 2 + noise[1] ** 2) / 2)
    is_outlier = uniform < jax.nn.sigmoid(evidence + _OUTLIER_LOG_ODDS)
    return is_outlier * (residuals / certainty + noise[2] / jnp.sqrt(certainty))


def gamma(shape: Array | float, rate: Array | float, noise: Array) -> Array:
    """A gamma draw from a normal one (Wilson and Hilferty), close from a shape of about 2.

    `jax.random.gamma` is exact, but takes longer to compile and to run than the rest of a step.
    """
    root = jnp.maximum(1 - 1 / (9 * shape) + noise / jnp.sqrt(9 * shape), 0.1)
    return shape / rate * root * root * root


def _imputed(pattern: Array, counts: Array, given: Array) -> Array:
    """`pattern`, where a row without ratings gets what its `given` features suggest.

    Such a row is new, not obscure, so the regression weighs the other rows by their ratings.
    """
    shares = counts / counts.sum()
    given, mean = given - shares @ given, shares @ pattern
    weighted = given.T * shares
    ridge = _IMPUTATION_RIDGE * (shares @ shares) * jnp.eye(given.shape[1], dtype=shares.dtype)
    slopes = solve(weighted @ given + ridge, weighted @ (pattern - mean))
    return jnp.where(counts[:, None] > 0, pattern, mean + given @ slopes)


def _inverse_wishart_root(scatter: Array, freedom: Array, noise: Array) -> Array:
    """R such that RᵀR is an inverse Wishart draw, by Bartlett's decomposition."""
    degrees = freedom - jnp.arange(len(scatter), dtype=scatter.dtype)
    chi_squares = gamma(degrees / 2, 0.5, noise.diagonal())
    return solve_lower(jnp.tril(noise, -1) + jnp.diag(jnp.sqrt(chi_squares)), cholesky(scatter).T)
