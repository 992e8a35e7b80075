"""Which method fits some ratings, with which options, and which package serves it."""

import logging
from types import ModuleType
from typing import Any, get_args

import numpy as np

import unsup_jax as uj
from unsup_jax.core import checks
from unsup_jax.recommender.rating_tables import IndexedRatings

log = logging.getLogger(__name__)

TWO_TOWER = "two-tower"
FEEDBACKS = ("explicit", "binary", "implicit")
WITH_FEATURES = ("bayes", TWO_TOWER)
_FOR_RATINGS = (None, "bayes", "als", "gradient", TWO_TOWER)  # the others only rank


def choose_method(
    data: IndexedRatings, method: str | None, feedback: str | None
) -> tuple[str | None, str]:
    """The method and the kind of feedback, where not given: the ratings' values tell the kind.

    For implicit feedback the method may stay None, which leaves it to `collaborative.fit`.
    """
    if method not in (None, TWO_TOWER):
        checks.require_choice(method, "method", method_names())
    if feedback is None:
        values, feedback = data.ratings.values, "explicit"
        if data.are_counts or data.ratings.is_log or values.min() == values.max():
            feedback = "implicit"
            log.warning("the ratings are counts, absent or all equal: they are implicit feedback")
        elif method not in _FOR_RATINGS:
            feedback = "implicit"
            log.warning(f"{method} predicts no ratings, so it takes them as implicit feedback")
        elif np.isin(values, (0, 1)).all():
            feedback = "binary"
            log.info("the ratings are all 0 or 1, so they count as binary feedback")
    checks.require_choice(feedback, "feedback", FEEDBACKS)
    return method or (None if feedback == "implicit" else "bayes"), feedback


def method_names() -> tuple[str, ...]:
    return *get_args(uj.collaborative.model.Method), TWO_TOWER


def named_for(method: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """The options that all methods share, under one method's names for them."""
    renamed = {"regularization": "weight_decay"} if method == TWO_TOWER else {}
    return {renamed.get(name, name): value for name, value in options.items()}


def goal_of(feedback: str) -> dict[str, Any]:
    """The score of `Recommender.evaluate` that chooses among settings, and its better direction."""
    if feedback == "implicit":
        return {"metric": "ndcg_at_10", "direction": "max"}
    return {"metric": "rmse", "direction": "min"}


def package_of(method: str | None) -> ModuleType:
    """The package that fits and serves a method. The two share their functions' names."""
    return uj.two_tower if method == TWO_TOWER else uj.collaborative
