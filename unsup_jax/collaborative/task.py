"""What the three solvers have in common: standardised ratings going in, a model coming out."""

from typing import Any, Literal

import jax

from unsup_jax.collaborative import interest, shares
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.feedback import Feedback, allowed, observe, typical_count, user_weights
from unsup_jax.collaborative.model import Draws, Method, Model, Scale
from unsup_jax.collaborative.noise import Noise
from unsup_jax.collaborative.sides import Side
from unsup_jax.core.record import Record, static
from unsup_jax.parallel.arrays import namespace, put
from unsup_jax.ratings.matrix import Ratings

Baseline = Literal["item_mean", "learned", "none"]

BIAS_REGULARIZATION = 3.0
LEAST_REGULARIZATION = 1e-4  # keeps a row with fewer ratings than unknowns solvable
# The default λ removes singular values below this multiple of those that noise would give.
_NOISE_MULTIPLE = {"explicit": 0.5, "binary": 0.25, "implicit": 0.7}


class Settings(Record):
    """The options of `fit`, checked and with their defaults filled in."""

    regularization: Any
    confidence: Any
    learning_rate: Any
    solver_steps: Any
    method: Method = static()
    feedback: Feedback = static()
    rank: int = static()
    steps: int = static()
    draws: int = static()
    baseline: Baseline = static()
    optimizer: Any = static()
    sharded: bool = static()


class Task:
    """Ratings made ready for a solver, in standard units. Pairs are (for users, for items)."""

    def __init__(self, noise: Noise, ratings: Ratings, settings: Settings) -> None:
        self.ratings, self.settings, self.noise = ratings, settings, noise
        feedback, (users, items) = settings.feedback, ratings.shape
        xp = namespace(ratings.values)
        self.scale = _measure(ratings, feedback)
        self.values = (ratings.values - self.scale.mean) / self.scale.unit
        ones = xp.ones_like(self.values)
        self.counts = shares.row_totals(ratings, ones)

        observed = observe(feedback, self.values, self.scale.typical_count, settings.confidence)
        squares = ones
        if feedback == "implicit":  # Weighing a user is the same as scaling that user's targets.
            self.user_scale = xp.sqrt(user_weights(self.counts[0]))
            observed = observed.replace(targets=observed.targets * self.user_scale[ratings.users])
            squares = observed.targets**2 * (1 + observed.weights)
        if settings.regularization is None:
            self.regularization = _NOISE_MULTIPLE[feedback] * interest.noise_level(ratings, squares)
        else:
            self.regularization = settings.regularization / self.scale.unit

        spread = {
            "over_devices": settings.sharded and jax.local_device_count() > 1,
            "over_processes": isinstance(ratings, shares.Share),
        }
        self.sides = (
            Side(ratings.by_user, users, ratings.items, observed, **spread),
            Side(ratings.by_item, items, ratings.users, observed, **spread),
        )
        self.interest = None
        if feedback != "implicit":
            self.interest = interest.find(noise.at(0), ratings, self.sides, self.counts[0])

    def streams(self, step: Any, count: int) -> list[Noise]:
        """Streams of noise that only this step uses."""
        return [self.noise.at(2 + count * step + offset) for offset in range(count)]

    def starting_vectors(self, size: int, deviation: float = 0.1) -> tuple[Any, Any]:
        """Random. A row without ratings starts at 0, where a penalty wants it."""
        users, items = self.ratings.shape
        starts = deviation * self.noise.at(1).normal(users + items, size)
        rated = [counts[:, None] > 0 for counts in self.counts]
        return starts[:users] * rated[0], starts[users:] * rated[1]

    def model(self, standard: Factors, history: Any, draws: Draws | None = None) -> Model:
        """The model of factors and costs that are in standard units."""
        scale, settings, values = self.scale, self.settings, self.ratings.values
        xp = namespace(values)
        factors = Factors(
            standard.users * xp.sqrt(scale.unit),
            standard.items * xp.sqrt(scale.unit),
            standard.user_bias * scale.unit,
            standard.item_bias * scale.unit,
            scale.mean,
        )
        learned = settings.method == "bayes" and settings.regularization is None
        informative = scale.high > (0 if settings.feedback == "implicit" else scale.low)
        finite = xp.isfinite(history[-1] + factors.users.sum() + factors.items.sum())
        return Model(
            factors=factors,
            draws=draws,
            interest=self.interest,
            average_user=factors.users.mean(0) if settings.feedback == "implicit" else None,
            seen=self.ratings.seen,
            item_counts=self.counts[1],
            scale=scale,
            regularization=self.regularization * (xp.nan if learned else scale.unit),
            confidence=xp.asarray(settings.confidence, values.dtype),
            history=history * scale.unit**2,
            failed=~(informative & finite & allowed(values, settings.feedback).all()),
            method=settings.method,
            feedback=settings.feedback,
        )


def as_regressors(vectors: Any) -> tuple[Any, Any]:
    """What the other side regresses on: a 1 for its own bias, and this side's as an offset."""
    return put(vectors.copy(), (..., -1), 1), vectors[..., -1]


def _measure(ratings: Ratings, feedback: Feedback) -> Scale:
    xp = namespace(values := ratings.values)
    zero, one = xp.zeros((), values.dtype), xp.ones((), values.dtype)
    mean, unit = zero, one
    if feedback == "explicit":
        mean = shares.total(ratings, values) / len(ratings)
        unit = xp.sqrt(shares.total(ratings, (values - mean) ** 2) / len(ratings))
    typical = typical_count(ratings) if feedback == "implicit" else one
    return Scale(*shares.value_range(ratings), mean, unit, typical)
