"""Entry: `score` and `cost`, which check the factors that a user brings."""

from typing import Any, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from unsup_jax.collaborative.factors import Factors, Loss, pair_scores, total_cost
from unsup_jax.collaborative.feedback import CONFIDENCE, Feedback
from unsup_jax.collaborative.stages import stage
from unsup_jax.core import checks
from unsup_jax.core.algorithm import as_pytree
from unsup_jax.ratings.matrix import Ratings, as_ratings

_score, _cost = stage(pair_scores), jax.jit(total_cost, static_argnames="feedback")


def score(factors: Factors, users: ArrayLike, items: ArrayLike) -> Array:
    """ŷ for pairs of a user and an item.

    Args:
        factors: a model's `.factors`, or your own.
        users, items: indices whose shapes broadcast.

    Returns:
        For each pair a rating, a logit or an implicit score. NaN where an index is out of range.
    """
    users, items = checks.as_numbers(users, "users"), checks.as_numbers(items, "items")
    return _score(as_factors(factors), users, items)


def cost(
    factors: Factors,
    ratings: Ratings,
    regularization: ArrayLike,
    *,
    feedback: Feedback = "explicit",
    bias_regularization: ArrayLike = 0.0,
    confidence: ArrayLike = CONFIDENCE,
    loss: Loss | None = None,
) -> Array:
    """½ Σ (ŷ − y)² over the observed ratings + (λ/2)(Σ|w_u|² + Σ|x_m|²).

    Args:
        factors: `Factors(users, items)` of shapes (users, rank) and (items, rank), or a model's.
        ratings: `Ratings` or a SciPy sparse matrix.
        regularization: λ.
        feedback: "binary" has the cross-entropy of sigmoid(ŷ) in place of the squared error.
            "implicit" sums over every pair, without forming them, and has no biases.
        bias_regularization: the λ of the biases.
        confidence: for implicit feedback, the extra weight of a typical observed pair.
        loss: `(ŷ, y) -> cost` of one rating, in place of the feedback's own.

    Returns:
        A scalar, which passes `jax.grad`.
    """
    checks.require_choice(feedback, "feedback", get_args(Feedback))
    require_pairwise(loss, feedback)
    ratings = as_ratings(ratings, implicit=feedback == "implicit" or None)
    factors = as_factors(factors)
    require_shapes(factors, *ratings.shape)
    options = regularization, bias_regularization, confidence, as_pytree(loss)
    return _cost(factors, ratings, *options, feedback)


def as_factors(factors: Any) -> Factors:
    if not isinstance(factors, Factors):
        raise ValueError(
            f"factors must be uj.collaborative.Factors(users, items), not {type(factors).__name__}"
        )
    return Factors(*(checks.as_numbers(leaf, name) for name, leaf in vars(factors).items()))


def require_shapes(factors: Factors, users: int, items: int) -> None:
    rank = factors.users.shape[-1:]
    expected = {
        "users": [(users, *rank)],
        "items": [(items, *rank)],
        "user_bias": [(users,), ()],
        "item_bias": [(items,), ()],
    }
    for name, shapes in expected.items():
        if (shape := getattr(factors, name).shape) not in shapes:
            raise ValueError(
                f"factors.{name} has shape {shape}, but ratings by {users} users of {items} items "
                f"need {shapes[0]}"
            )


def require_pairwise(loss: Loss | None, feedback: Feedback) -> None:
    """Refuse a loss that cannot be summed over the ratings."""
    if loss is None:
        return
    if feedback == "implicit":
        raise ValueError(
            "implicit feedback sums over every pair, which only the squared error allows: "
            "leave out loss="
        )
    if not callable(loss) or jnp.shape(jax.eval_shape(loss, 0.0, 0.0)) != ():
        raise ValueError("loss must be a function from one prediction and one value to one number")
