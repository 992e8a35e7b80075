"""Alternating least squares: solve every user given the items, then every item given the users."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.feedback import Feedback
from unsup_jax.collaborative.model import Interest, Model
from unsup_jax.collaborative.rows import (
    Basis,
    Regressions,
    Solutions,
    as_regressors,
    diagonalise,
    solve_tile,
)
from unsup_jax.collaborative.sides import Side
from unsup_jax.collaborative.stages import stage
from unsup_jax.collaborative.task import (
    BIAS_REGULARIZATION,
    LEAST_REGULARIZATION,
    Task,
    as_model,
    find_interest,
    starting_vectors,
)
from unsup_jax.core.algorithm import Info
from unsup_jax.core.record import Record

# Each step goes on from the last, so a row takes one iteration, or two if its system is stiff.
_MOST_ITERATIONS, _STIFF = 2, 0.25


class State(Record, saved_as="collaborative.als.State"):
    """In standard units, with the bias last. Implicit feedback has none, and scales the users."""

    users: Array
    items: Array
    interest: Interest | None
    loss: Any = jnp.nan


def init(key: Array, task: Task) -> State:
    users, items = starting_vectors(key, task)
    return State(users * task.statistics.user_scale[:, None], items, find_interest(key, task))


def step(key: Array, state: State, task: Task) -> tuple[State, Info]:
    statistics, feedback = task.statistics, task.settings.feedback
    users = _solve(task, task.by_user, state.users, state.items, statistics.typical[1]).vectors
    items = _solve(task, task.by_item, state.items, users, statistics.typical[0])
    terms = users, items.losses, items.penalties, statistics.regularization, statistics.scale.unit
    loss = _cost(*terms, feedback=feedback)
    return state.replace(users=users, items=items.vectors, loss=loss), {"loss": loss}


def result(state: State, task: Task) -> Model:
    scale, biased = task.statistics.user_scale, task.settings.feedback != "implicit"
    factors = _as_factors(state.users, state.items, scale, biased=biased)
    return as_model(task, factors, state.loss, state.interest)


def precision(others: Array, regularization: Array, feedback: Feedback) -> Array:
    """The part of a row's cost that does not depend on its ratings, as a quadratic form."""
    penalties = jnp.diag(_penalties(others.shape[1], regularization, feedback))
    # With implicit feedback every pair, observed or not, pays ½ score².
    return penalties + others.T @ others if feedback == "implicit" else penalties


def _solve(task: Task, side: Side, own: Array, others: Array, typical: Array) -> Solutions:
    settings, feedback = task.settings, task.settings.feedback
    given = others, typical, task.statistics.regularization, settings.confidence
    basis, offsets, iterations = _pose(*given, feedback=feedback)
    most: int | None = _MOST_ITERATIONS
    if settings.solver_steps is not None:
        iterations, most = settings.solver_steps, settings.most_solver_steps  # type: ignore[assignment]
    return side.map(solve_tile, Regressions(basis, own, iterations, most, feedback, offsets))


@stage
def _pose(
    others: Array, typical: Array, regularization: Array, confidence: Array, *, feedback: Feedback
) -> tuple[Basis, Array | None, Array]:
    table, offsets = (others, None) if feedback == "implicit" else as_regressors(others)
    basis = diagonalise(table, typical, precision(table, regularization, feedback))
    return basis, offsets, 1 + (basis.stiffness(confidence) > _STIFF).astype(jnp.int32)


@stage
def _cost(
    users: Array,
    item_losses: Array,
    item_penalties: Any,
    regularization: Array,
    unit: Array,
    *,
    feedback: Feedback,
) -> Array:
    """`cost`, from what solving the items has already summed."""
    penalty = jnp.sum(users * users @ _penalties(users.shape[1], regularization, feedback)) / 2
    return (item_losses.sum() + item_penalties.sum() + penalty) * unit**2


@stage
def _as_factors(users: Array, items: Array, user_scale: Array, *, biased: bool) -> Factors:
    if not biased:
        return Factors(users / user_scale[:, None], items)
    return Factors(users[:, :-1], items[:, :-1], users[:, -1], items[:, -1])


def _penalties(size: int, regularization: Array, feedback: Feedback) -> Array:
    """The λ of each coordinate."""
    is_bias = (jnp.arange(size) == size - 1) & (feedback != "implicit")
    return jnp.where(
        is_bias, BIAS_REGULARIZATION, jnp.maximum(regularization, LEAST_REGULARIZATION)
    )
