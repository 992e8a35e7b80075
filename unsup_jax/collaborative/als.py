"""Alternating least squares: solve every user given the items, then every item given the users."""

from typing import Any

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
from unsup_jax.parallel.arrays import namespace, put

_SOLVER_STEPS = 2  # Each step goes on from the last, so rows need not be solved exactly.


def fit(task: Task, progress: Progress | None) -> Model:
    settings, feedback = task.settings, task.settings.feedback
    (by_user, by_item), (user_counts, item_counts) = task.sides, task.counts
    biased = feedback != "implicit"
    iterations = _SOLVER_STEPS if settings.solver_steps is None else settings.solver_steps

    def solve(side: Side, own: Any, others: Any, gram: Any, popularity: Any) -> tuple[Any, Any]:
        table, offsets = as_regressors(others) if biased else (others, None)
        basis = diagonalise(table, popularity, precision(gram, task.regularization, feedback))
        return side.map(solve_tile, Regressions(basis, own, iterations, feedback, offsets))

    def step(state: tuple[Any, Any, Any], _: Any) -> tuple[tuple[Any, Any, Any], Any]:
        users, items, item_gram = state
        users, _ = solve(by_user, users, items, item_gram, item_counts)
        user_gram = users.T @ users
        items, sums = solve(by_item, items, users, user_gram, user_counts)
        item_gram = items.T @ items
        penalties = _penalties(item_gram, task.regularization, feedback)
        penalty = (user_gram + item_gram).diagonal() @ penalties
        unobserved = 0 if biased else (user_gram * item_gram).sum()
        return (users, items, item_gram), sums[:, 0].sum() + (penalty + unobserved) / 2

    users, items = task.starting_vectors(settings.rank + biased)
    start = (users, items, items.T @ items)
    (users, items, _), history = repeat(step, start, settings.steps, progress)
    if biased:
        return task.model(
            Factors(users[:, :-1], items[:, :-1], users[:, -1], items[:, -1]), history
        )
    return task.model(Factors(users / task.user_scale[:, None], items), history)


def precision(gram: Any, regularization: Any, feedback: Feedback) -> Any:
    """The part of a row's cost that does not depend on its ratings, as a quadratic form.

    `gram` is Σ x xᵀ over the other side's vectors.
    """
    penalties = namespace(gram).diag(_penalties(gram, regularization, feedback))
    # With implicit feedback every pair, observed or not, pays ½ score².
    return penalties + gram if feedback == "implicit" else penalties


def _penalties(gram: Any, regularization: Any, feedback: Feedback) -> Any:
    """The λ of each coordinate."""
    xp = namespace(gram)
    penalties = xp.full_like(gram[0], xp.maximum(regularization, LEAST_REGULARIZATION))
    return penalties if feedback == "implicit" else put(penalties, -1, BIAS_REGULARIZATION)
