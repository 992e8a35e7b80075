"""The textbook solver: an optax optimiser on `cost`, over all ratings at each step."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from unsup_jax.collaborative.algebra import sum_by, take
from unsup_jax.collaborative.factors import Factors, Loss, total_cost
from unsup_jax.collaborative.model import Interest, Model, Scale
from unsup_jax.collaborative.task import (
    BIAS_REGULARIZATION,
    Settings,
    Statistics,
    Task,
    as_model,
    find_interest,
    starting_vectors,
)
from unsup_jax.core.algorithm import Info
from unsup_jax.core.record import Record
from unsup_jax.ratings.matrix import Ratings

_LEARNING_RATE = 0.1
_BISECTIONS = 24


class State(Record):
    """The fields of `Factors` in standard units, split by whether they are learned."""

    params: dict[str, Array]
    fixed: dict[str, Array]
    optimizer_state: optax.OptState
    slope: Array  # of the loss at a typical rating, against the squared error's
    interest: Interest | None
    loss: Any = jnp.nan


def init(key: Array, task: Task) -> State:
    start = _start(*starting_vectors(key, task), task.settings, task.ratings, task.statistics)
    return State(*start, find_interest(key, task))  # type: ignore[call-arg]


def step(key: Array, state: State, task: Task) -> tuple[State, Info]:
    given = task.settings, task.ratings, task.statistics
    params, optimizer_state, loss = _descend(state.replace(interest=None, loss=0.0), *given)
    return state.replace(params=params, optimizer_state=optimizer_state, loss=loss), {"loss": loss}


def result(state: State, task: Task) -> Model:
    statistics = task.statistics
    regularization = _regularization(task.settings, statistics, state.slope)
    statistics = statistics.replace(regularization=regularization)
    factors = Factors(**state.params, **state.fixed)
    return as_model(task.replace(statistics=statistics), factors, state.loss, state.interest)


@jax.jit
def _descend(
    state: State, settings: Settings, ratings: Ratings, statistics: Statistics
) -> tuple[dict[str, Array], optax.OptState, Array]:
    scale = statistics.scale
    bias_regularization = BIAS_REGULARIZATION * state.slope * (settings.baseline == "learned")

    def objective(params: dict[str, Array]) -> Array:
        return total_cost(
            Factors(**params, **state.fixed),
            _standardised(ratings, scale),
            _regularization(settings, statistics, state.slope),
            feedback=settings.feedback,
            bias_regularization=bias_regularization,
            confidence=settings.confidence,
            loss=settings.loss and Partial(_standard_loss, settings.loss, scale),
        )

    value, grad = jax.value_and_grad(objective)(state.params)
    updates, optimizer_state = _optimizer(settings).update(
        grad, state.optimizer_state, state.params, value=value, grad=grad, value_fn=objective
    )
    return optax.apply_updates(state.params, updates), optimizer_state, value * scale.unit**2


def _optimizer(settings: Settings) -> optax.GradientTransformationExtraArgs:
    """A ready-made one as it is. Else the rate falls whenever a step fails to lower the cost."""
    if hasattr(settings.optimizer, "update"):
        return optax.with_extra_args_support(settings.optimizer)
    rate = _LEARNING_RATE if settings.learning_rate is None else settings.learning_rate
    decay = optax.contrib.reduce_on_plateau(factor=0.9, patience=1, rtol=1e-7, min_scale=1e-3)
    return optax.chain((settings.optimizer or optax.adam)(rate), decay)


@jax.jit
def _start(
    users: Array, items: Array, settings: Settings, ratings: Ratings, statistics: Statistics
) -> tuple[dict[str, Array], dict[str, Array], optax.OptState, Array]:
    rank, slope = settings.rank, jnp.ones_like(statistics.regularization)
    params = {"users": users[:, :rank], "items": items[:, :rank]}
    ratings, fixed = _standardised(ratings, statistics.scale), {}
    loss = settings.loss and Partial(_standard_loss, settings.loss, statistics.scale)
    if loss and settings.feedback == "explicit":
        centre = _minimisers(loss, ratings.values, jnp.zeros_like(ratings.items), 1)
        slope = jnp.sqrt(jnp.mean(_slopes(loss, centre[0], ratings.values) ** 2))
    if settings.feedback != "implicit":
        continued = settings.start is not None
        params["user_bias"] = users[:, -1] * continued
        if settings.baseline == "learned":
            params["item_bias"] = items[:, -1] * continued
        elif settings.baseline == "item_mean":
            fixed["item_bias"] = _item_means(ratings, statistics.counts[1], settings, loss)
    return params, fixed, _optimizer(settings).init(params), slope


def _item_means(ratings: Ratings, counts: Array, settings: Settings, loss: Loss | None) -> Array:
    """The one score that suits each item's values best, or all values if it has none."""
    sums, mean = sum_by(ratings.items, ratings.values, len(counts)), ratings.values.mean()
    if settings.feedback == "binary":  # One average rating more keeps the logit finite.
        return jnp.log(sums + mean) - jnp.log(counts - sums + 1 - mean)
    means = sums / counts
    if loss:
        means = _minimisers(loss, ratings.values, ratings.items, len(counts))
        mean = means @ counts / counts.sum()
    return jnp.where(counts > 0, means, mean)


def _minimisers(loss: Loss, values: Array, groups: Array, count: int) -> Array:
    """For each group, the score with the least loss on its values, by bisection on the slope."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        rises = sum_by(groups, _slopes(loss, take(middle, groups), values), count) >= 0
        return jnp.where(rises, ends[0], middle), jnp.where(rises, middle, ends[1])

    ends = jax.ops.segment_min(values, groups, count), jax.ops.segment_max(values, groups, count)
    return jnp.nan_to_num(jax.lax.fori_loop(0, _BISECTIONS, halve, ends)[0], posinf=0)


def _slopes(loss: Loss, scores: Array, values: Array) -> Array:
    return jax.vmap(jax.grad(loss))(jnp.broadcast_to(scores, values.shape), values)


def _standard_loss(loss: Loss, scale: Scale, score: Array, value: Array) -> Array:
    return loss(score * scale.unit + scale.mean, value * scale.unit + scale.mean) / scale.unit**2


def _standardised(ratings: Ratings, scale: Scale) -> Ratings:
    return ratings.replace(values=(ratings.values - scale.mean) / scale.unit)


def _regularization(settings: Settings, statistics: Statistics, slope: Array) -> Array:
    """The default λ is set against the pull of noise, which is in proportion to the slope."""
    return statistics.regularization * (slope if settings.regularization is None else 1)
