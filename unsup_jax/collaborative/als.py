"""Alternating least squares: solve every user given the items, then every item given the users."""

from typing import Any

from unsup_jax.arrays import namespace, put
from unsup_jax.collaborative.algebra import repeat
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.feedback import Feedback
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.rows import Regressions, diagonalise, solve_tile
from unsup_jax.collaborative.sides import Side
from unsup_jax.collaborative.task import (
    BIAS_REGULARIZATION,
    LEAST_REGULARIZATION,
    Task,
    as_regressors,
)
from unsup_jax.parallel import Progress

_SOLVER_STEPS = 2  # Each step goes on from the last, so rows need not be solved exactly.


def fit(task: Task, progress: Progress | None) -> Model:
    settings, feedback = task.settings, task.settings.feedback
    (by_user, by_item), (user_counts, item_counts) = task.sides, task.counts
    biased = feedback != "implicit"
    iterations = _SOLVER_STEPS if settings.solver_steps is None else settings.solver_steps

    def solve(side: Side, own: Any, others: Any, popularity: Any) -> tuple[Any, Any]:
        table, offsets = as_regressors(others) if biased else (others, None)
        basis = diagonalise(table, popularity, precision(others, task.regularization, feedback))
        return side.map(solve_tile, Regressions(basis, own, iterations, feedback, offsets))

    def step(vectors: tuple[Any, Any], _: Any) -> tuple[tuple[Any, Any], Any]:
        users, items = vectors
        users, _ = solve(by_user, users, items, item_counts)
        items, losses = solve(by_item, items, users, user_counts)
        user_gram, item_gram = users.T @ users, items.T @ items
        penalty = (user_gram + item_gram).diagonal() @ _penalties(
            users, task.regularization, feedback
        )
        unobserved = 0 if biased else (user_gram * item_gram).sum()
        return (users, items), losses.sum() + (penalty + unobserved) / 2

    starts = task.starting_vectors(settings.rank + biased)
    (users, items), history = repeat(step, starts, settings.steps, progress)
    if biased:
        return task.model(
            Factors(users[:, :-1], items[:, :-1], users[:, -1], items[:, -1]), history
        )
    return task.model(Factors(users / task.user_scale[:, None], items), history)


def precision(others: Any, regularization: Any, feedback: Feedback) -> Any:
    """The part of a row's cost that does not depend on its ratings, as a quadratic form."""
    penalties = namespace(others).diag(_penalties(others, regularization, feedback))
    # With implicit feedback every pair, observed or not, pays ½ score².
    return penalties + others.T @ others if feedback == "implicit" else penalties


def _penalties(vectors: Any, regularization: Any, feedback: Feedback) -> Any:
    """The λ of each coordinate."""
    xp = namespace(vectors)
    penalties = xp.full(
        vectors.shape[1], xp.maximum(regularization, LEAST_REGULARIZATION), vectors.dtype
    )
    return penalties if feedback == "implicit" else put(penalties, -1, BIAS_REGULARIZATION)
