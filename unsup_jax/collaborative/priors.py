"""What the sampler expects of a user or an item before it sees the values of their ratings.

A row's vector is normal around a linear function of the row's features: how many ratings it has,
which ones (`interest`), and whatever the caller knows of it.
"""

from typing import Any

from unsup_jax.collaborative.algebra import eigh
from unsup_jax.collaborative.model import Prior
from unsup_jax.collaborative.noise import Noise
from unsup_jax.parallel.arrays import namespace, put

_IMPUTATION_RIDGE = 10.0  # in rows
_OUTLIER_LOG_ODDS, _OUTLIER_VARIANCE = -6.0, 4.0
_SCATTER = 0.2  # of the prior on the covariance: small, so that needless dimensions can fade


class Design:
    """One side's features, centred and rotated so that their coefficients are independent."""

    def __init__(self, counts: Any, interest: Any, given: Any) -> None:
        xp = namespace(counts)
        # Rows without ratings only echo the prior, which would slow the chain down.
        self.rated = xp.sign(counts)
        features = pattern_features(counts, interest)
        edges = [2, features.shape[1]]
        if given is None:
            self.stranger = self.rated @ features / self.rated.sum()
            features = xp.where(counts[:, None] > 0, features, self.stranger)
        else:
            features = xp.hstack([_imputed(features, counts, given), given])
            self.stranger = counts @ features / counts.sum()
        means = self.rated @ features / self.rated.sum()
        centred = features - means
        gram = (centred.T * self.rated) @ centred

        # Interest gets a total variance of 1, and so do the given features.
        own, *groups = xp.split(gram.diagonal() / self.rated.sum(), edges)
        variances = xp.concat([xp.ones_like(own), *(xp.full_like(g, g.sum()) for g in groups)])
        scales = xp.where(variances > 1e-9, variances, xp.inf)[1:, None] ** -0.5
        energy, rotation = eigh(scales * gram[1:, 1:] * scales.T)
        rotation = xp.pad(scales * rotation, (1, 0))

        # Takes a row's features to the rotated ones, the first of which stays the constant.
        self.transform = put(rotation, 0, put(-means @ rotation, 0, 1))
        self.features = features @ self.transform
        self.energy = xp.concat([self.rated.sum()[None], energy])

    def start(self, size: int) -> Prior:
        xp, dtype = namespace(self.energy), self.energy.dtype
        return Prior(xp.ones((len(self.energy), size), dtype), xp.eye(size, dtype=dtype))

    def sample(self, last: Prior, vectors: Any, noise: Noise) -> Prior:
        """Draw the prior given the rows' vectors.

        It is a conjugate regression: the covariance is inverse Wishart, and the coefficients are
        normal with that covariance over a shrinkage, which is drawn first.
        """
        xp = namespace(vectors)
        count, size = last.coefficients.shape
        normal = noise.normal(count + size + 1, size)
        slopes = last.coefficients[1:]
        steepness = (slopes @ xp.linalg.inv(last.covariance) * slopes).sum()
        shrinkage = gamma(1 + slopes.size / 2, (0.1 + steepness) / 2, normal[-1, 0])
        certainty = (self.energy + put(xp.full_like(self.energy, shrinkage), 0, 1))[:, None]

        vectors = vectors * self.rated[:, None]
        estimate = self.features.T @ vectors / certainty
        scatter = vectors.T @ vectors - estimate.T @ (certainty * estimate)
        identity = xp.eye(size, dtype=vectors.dtype)
        root = _inverse_wishart_root(
            scatter + _SCATTER * identity, self.energy[0] + size + 2, normal[count:-1]
        )
        return Prior(estimate + normal[:count] @ root / xp.sqrt(certainty), root.T @ root)

    def finish(self, prior: Prior) -> Prior:
        """The prior as a model keeps it: for the features as they were before the rotation."""
        coefficients = self.transform @ prior.coefficients
        return Prior(coefficients, prior.covariance, self.stranger @ coefficients)


def pattern_features(counts: Any, interest: Any) -> Any:
    """A constant, then what a row's pattern of ratings says."""
    xp = namespace(interest)
    return xp.column_stack([xp.ones_like(counts), xp.log1p(counts) / 2, interest])


def outlying_offset(pull: Any, weight: Any, variance: Any, normal: Any) -> Any:
    """A draw of what each row adds to its bias: 0 for most, and anything for a few.

    A normal prior alone learns that nobody has a bias, and then dismisses the one user who does.
    A row's mean residual is `pull / weight`, with variance `1 / weight`, and its usual bias has
    `variance`. `normal` is (3, rows).
    """
    xp = namespace(pull)
    pull, weight = pull / (1 + weight * variance), weight / (1 + weight * variance)
    certainty = weight + 1 / _OUTLIER_VARIANCE
    evidence = (pull**2 / certainty - xp.log(certainty * _OUTLIER_VARIANCE)) / 2
    chance = xp.exp(-xp.logaddexp(0, -evidence - _OUTLIER_LOG_ODDS))
    uniform = xp.exp(-(normal[0] ** 2 + normal[1] ** 2) / 2)
    return (uniform < chance) * (pull / certainty + normal[2] / xp.sqrt(certainty))


def gamma(shape: Any, rate: Any, normal: Any) -> Any:
    """A gamma draw from a normal one (Wilson and Hilferty), close from a shape of about 2.

    `jax.random.gamma` is exact, but takes longer to compile and to run than the rest of a step.
    """
    root = namespace(normal).maximum(1 - 1 / (9 * shape) + normal / (9 * shape) ** 0.5, 0.1)
    return shape / rate * root * root * root


def _imputed(pattern: Any, counts: Any, given: Any) -> Any:
    """`pattern`, where a row without ratings gets what its `given` features suggest.

    Such a row is new, not obscure, so the regression weighs the other rows by their ratings.
    """
    xp = namespace(pattern)
    shares = counts / counts.sum()
    given, mean = given - shares @ given, shares @ pattern
    weighted = given.T * shares
    ridge = _IMPUTATION_RIDGE * (shares @ shares) * xp.eye(given.shape[1], dtype=shares.dtype)
    slopes = xp.linalg.solve(weighted @ given + ridge, weighted @ (pattern - mean))
    return xp.where(counts[:, None] > 0, pattern, mean + given @ slopes)


def _inverse_wishart_root(scatter: Any, freedom: Any, normal: Any) -> Any:
    """R such that RᵀR is an inverse Wishart draw, by Bartlett's decomposition."""
    xp = namespace(scatter)
    chi_squares = gamma(
        (freedom - xp.arange(len(scatter), dtype=scatter.dtype)) / 2, 0.5, normal.diagonal()
    )
    triangle = xp.tril(normal, -1) + xp.diag(xp.sqrt(chi_squares))
    return xp.linalg.solve(triangle, xp.linalg.cholesky(scatter).T)
