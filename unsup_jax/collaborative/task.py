"""What the solvers have in common: standardised ratings going in, a model coming out."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative import shares, spectrum
from unsup_jax.collaborative.algebra import beside, sum_by, take
from unsup_jax.collaborative.factors import Factors, Loss
from unsup_jax.collaborative.feedback import Feedback, Observations, allowed, observe, user_weights
from unsup_jax.collaborative.model import Draws, Interest, Method, Model, Scale
from unsup_jax.collaborative.sides import Side
from unsup_jax.collaborative.stages import normal, stage
from unsup_jax.core.record import Record, static
from unsup_jax.ratings.matrix import Ratings

Baseline = Literal["item_mean", "learned", "none"]

BIAS_REGULARIZATION = 3.0
LEAST_REGULARIZATION = 1e-4  # keeps a row with fewer ratings than unknowns solvable
# The default λ removes singular values below this multiple of those that noise would give.
_NOISE_MULTIPLE = {"explicit": 0.55, "binary": 0.3, "implicit": 0.7}
_TYPICAL = 1024
_FEW_COMPONENTS = 16  # miss so much that a list leans more on popularity
_LIKING = 1 / 3  # see `Interest`


class Settings(Record):
    """The options of `fit`, checked. Those left at None depend on the ratings."""

    regularization: Any
    confidence: Any
    learning_rate: Array | None
    solver_steps: Array | int | None
    features: tuple[Array | None, Array | None]
    loss: Loss | None
    start: Factors | None
    start_noise_precision: Array | None
    method: Method = static()
    feedback: Feedback = static()
    rank: Any = static()
    draws: Any = static()
    most_solver_steps: int | None = static()
    neighbours: int | None = static()
    baseline: Baseline = static()
    optimizer: Any = static()
    sharded: bool = static()


class Statistics(Record):
    """What the solvers need to know of the ratings. Pairs are (for users, for items)."""

    scale: Scale
    counts: tuple[Array, Array]
    typical: tuple[Array, Array]  # samples of their indices, in proportion to those counts
    user_scale: Array  # (users,): for implicit feedback the root of each user's weight, else 1
    regularization: Array  # in standard units
    chance: Array  # the largest power in the pattern's spectrum that noise would give
    usable: Array  # whether the values are of the right kind, and not all alike


class Task(Record):
    """Ratings made ready for a solver."""

    settings: Settings
    ratings: Ratings
    statistics: Statistics
    by_user: Side  # None where the method needs no tiles
    by_item: Side


def prepare(ratings: Ratings, settings: Settings) -> Task:
    feedback, (users, items) = settings.feedback, ratings.shape
    pairs = ratings.replace(by_user=None, by_item=None)
    sums = shares.add_up(_first_sums, pairs, feedback=feedback)
    scale, user_scale = _measure(sums, *shares.value_range(ratings), feedback=feedback)
    options = scale, user_scale, sums["counts"][0], settings.confidence
    sums |= shares.add_up(_second_sums, pairs, *options, feedback=feedback)
    statistics = _statistics(sums, scale, user_scale, settings.regularization, feedback=feedback)
    if settings.method not in ("bayes", "als", "gradient"):
        return Task(settings, pairs, statistics, None, None)  # type: ignore[arg-type]
    observed = _observe(pairs, statistics.scale, user_scale, settings.confidence, feedback=feedback)
    spread = {"sharded": settings.sharded, "over_processes": isinstance(ratings, shares.Share)}
    by_user = Side.of(ratings.by_user, users, ratings.items, observed, **spread)
    by_item = Side.of(ratings.by_item, items, ratings.users, observed, **spread)
    return Task(settings, pairs, statistics, by_user, by_item)


def find_interest(key: Array, task: Task, rank: int = _FEW_COMPONENTS) -> Interest | None:
    """Who rates what, whatever the rating. With implicit feedback the factors say the same."""
    if task.settings.feedback == "implicit":
        return None
    pattern = spectrum.Pattern(task.by_user, task.by_item, *_scales(task.statistics.counts), rank)
    return _interest(spectrum.decompose(key, pattern), task.statistics.chance)


def starting_vectors(key: Array, task: Task, deviation: float = 0.1) -> tuple[Array, Array]:
    """Each user's and item's vector in standard units, with any bias last."""
    settings, biased = task.settings, task.settings.feedback != "implicit"
    noise = normal(key, sum(task.ratings.shape), settings.rank + biased)
    return _starts(noise, deviation, settings.start, task.statistics, biased=biased)


def as_model(
    task: Task,
    standard: Factors,
    loss: Array,
    interest: Interest | None,
    draws: Draws | None = None,
) -> Model:
    """The model of factors that are in standard units."""
    settings, statistics = task.settings, task.statistics
    learned = settings.method == "bayes" and settings.regularization is None
    fields = _in_own_units(standard, loss, statistics, settings.confidence, learned=learned)
    if settings.feedback != "implicit":
        fields["average_user"] = None
    return Model(
        **fields,
        draws=draws,
        interest=interest,
        seen=task.ratings.seen,
        item_counts=statistics.counts[1],
        scale=statistics.scale,
        method=settings.method,
        feedback=settings.feedback,
    )


def row_totals(ratings: Ratings, terms: Array) -> tuple[Array, Array]:
    """The sum of one term for each rating, for each user and for each item."""
    users, items = ratings.shape
    return sum_by(ratings.users, terms, users), sum_by(ratings.items, terms, items)


def noise_level(energies: tuple[Array, Array]) -> Array:
    """About the largest singular value of a matrix of noise, from its rows' and columns' squares.

    That is the length of a typical entry's row plus that of its column.
    """
    rows, columns = (jnp.sqrt(energy @ energy / energy.sum()) for energy in energies)
    return rows + columns


@stage
def _first_sums(ratings: Ratings, counted: Array, *, feedback: Feedback) -> dict[str, Any]:
    values = ratings.values
    terms = (jnp.log1p(values), jnp.sign(values)) if feedback == "implicit" else (values, 1)
    return {
        "counts": row_totals(ratings, jnp.broadcast_to(counted, values.shape)),
        "mean": [jnp.sum(jnp.broadcast_to(counted * term, values.shape)) for term in terms],
        "faults": jnp.sum(~allowed(values, feedback)),
    }


@stage
def _measure(
    sums: dict[str, Any], low: Array, high: Array, *, feedback: Feedback
) -> tuple[Scale, Array]:
    """The scale, but for its unit, and each user's."""
    mean, users = sums["mean"][0] / sums["mean"][1], sums["counts"][0]
    zero, one = jnp.zeros_like(mean), jnp.ones_like(mean)
    if feedback == "implicit":  # Weighing a user is the same as scaling that user's targets.
        return Scale(low, high, zero, one, mean), jnp.sqrt(user_weights(users))
    return Scale(low, high, mean if feedback == "explicit" else zero, one, one), jnp.ones_like(
        users
    )


@stage
def _second_sums(
    ratings: Ratings,
    counted: Array,
    scale: Scale,
    user_scale: Array,
    user_counts: Array,
    confidence: Array,
    *,
    feedback: Feedback,
) -> dict[str, Any]:
    observed = _observe(ratings, scale, user_scale, confidence, feedback=feedback)
    squares = counted * observed.targets**2
    if feedback == "implicit":
        return {"energies": row_totals(ratings, squares * (1 + observed.weights))}
    shares = counted * take(1 / user_counts, ratings.users)
    return {"squares": squares.sum(), "shares": sum_by(ratings.items, shares, ratings.shape[1])}


@stage
def _statistics(
    sums: dict[str, Any],
    scale: Scale,
    user_scale: Array,
    regularization: Array | None,
    *,
    feedback: Feedback,
) -> Statistics:
    counts, chance = sums["counts"], jnp.zeros_like(scale.mean)
    if feedback == "explicit":
        scale = scale.replace(unit=jnp.sqrt(sums["squares"] / counts[0].sum()))
    if feedback != "implicit":
        chance = noise_level((jnp.sign(counts[0]), sums["shares"])) ** 2
    if regularization is None:
        regularization = _NOISE_MULTIPLE[feedback] * noise_level(sums.get("energies", counts))
    else:
        regularization /= scale.unit
    usable = (sums["faults"] == 0) & (scale.high > (0 if feedback == "implicit" else scale.low))
    typical = _in_proportion(counts[0]), _in_proportion(counts[1])
    return Statistics(scale, counts, typical, user_scale, regularization, chance, usable)


def _in_proportion(counts: Array) -> Array:
    """Evenly spaced among the ratings, as if those were sorted by row."""
    ends = jnp.cumsum(counts.astype(jnp.int32))
    passed = (ends / ends[-1] * _TYPICAL + 0.5).astype(jnp.int32)
    return jnp.cumsum(sum_by(passed, jnp.ones_like(counts), _TYPICAL + 1))[:-1].astype(jnp.int32)


@stage
def _observe(
    ratings: Ratings, scale: Scale, user_scale: Array, confidence: Array, *, feedback: Feedback
) -> Observations:
    standard = (ratings.values - scale.mean) / scale.unit
    observed = observe(feedback, standard, scale.typical_count, confidence)
    if feedback == "implicit":
        return observed.replace(targets=observed.targets * take(user_scale, ratings.users))
    return observed


@stage
def _scales(counts: tuple[Array, Array]) -> tuple[Array, Array]:
    return jnp.maximum(counts[0], 1)[:, None] ** -0.5, jnp.ones_like(counts[1])[:, None]


@stage
def _interest(found: spectrum.Spectrum, chance: Array) -> Interest:
    caution, popularity = (1, 0.3) if len(found.powers) > _FEW_COMPONENTS else (2, 1.0)
    signal = found.powers**2 / (found.powers**2 + (caution * chance) ** 2)
    weights = jnp.array([popularity, _LIKING], signal.dtype)
    return Interest(found.users, found.items, signal, *weights)


@stage
def _starts(
    noise: Array, deviation: float, start: Factors | None, statistics: Statistics, *, biased: bool
) -> tuple[Array, Array]:
    """Random, except for rows that `start` has. One without ratings starts at 0."""
    scale, counts = statistics.scale, statistics.counts
    users, items = jnp.split(noise, [len(counts[0])])
    if start is not None:
        given = [start.users / jnp.sqrt(scale.unit), start.items / jnp.sqrt(scale.unit)]
        if biased:
            biases = start.user_bias, start.item_bias + start.mean - scale.mean
            given = [beside(v, bias / scale.unit) for v, bias in zip(given, biases, strict=True)]
        users = jnp.concat([given[0] / deviation, users[len(start.users) :]])
        items = jnp.concat([given[1] / deviation, items[len(start.items) :]])
    user_size, item_size = (deviation * jnp.sign(count)[:, None] for count in counts)
    return users * user_size, items * item_size


@stage
def _in_own_units(
    standard: Factors, loss: Array, statistics: Statistics, confidence: Array, *, learned: bool
) -> dict[str, Any]:
    unit = statistics.scale.unit
    factors = Factors(
        standard.users * jnp.sqrt(unit),
        standard.items * jnp.sqrt(unit),
        standard.user_bias * unit,
        standard.item_bias * unit,
        statistics.scale.mean,
    )
    average_user = factors.users.mean(0)
    return {
        "factors": factors,
        "average_user": average_user,
        "regularization": statistics.regularization * (jnp.nan if learned else unit),
        "confidence": confidence.astype(unit.dtype),
        "history": loss[None],
        "failed": ~(statistics.usable & jnp.isfinite(average_user.sum() + factors.items.sum())),
    }
