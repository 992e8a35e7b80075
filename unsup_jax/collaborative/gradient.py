"""The textbook solver: an optax optimiser on `cost`, over all ratings at each step."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from unsup_jax.collaborative.algebra import repeat
from unsup_jax.collaborative.factors import Factors, cost
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.task import BIAS_REGULARIZATION, Settings, Task
from unsup_jax.parallel import Progress
from unsup_jax.parallel.arrays import namespace, sum_by
from unsup_jax.ratings.matrix import Ratings


def fit(task: Task, progress: Progress | None) -> Model:
    settings, (user_counts, item_counts) = task.settings, task.counts
    xp = namespace(user_counts)
    ratings = task.ratings.replace(values=task.values)
    users, items = task.starting_vectors(settings.rank)
    learned, fixed = {"users": users, "items": items}, {}
    if settings.feedback != "implicit":
        learned["user_bias"] = xp.zeros_like(user_counts)
        if settings.baseline == "learned":
            learned["item_bias"] = xp.zeros_like(item_counts)
        elif settings.baseline == "item_mean":
            fixed["item_bias"] = _item_means(ratings, item_counts, settings.feedback == "binary")
    given = jax.device_put((fixed, ratings, task.regularization))

    def step(state: Any, number: Any) -> tuple[Any, jax.Array]:
        return _step(*state, *given, settings, number)

    (learned, _), history = repeat(step, _start(learned, settings), settings.steps, progress)
    return task.model(Factors(**jax.tree.map(xp.asarray, learned), **fixed), history)


def _item_means(ratings: Ratings, counts: Any, binary: bool) -> Any:
    """Each item's mean value, or that of all values if it has none. For 0/1 values, as a logit."""
    xp = namespace(counts)
    sums, mean = sum_by(ratings.items, ratings.values, len(counts)), ratings.values.mean()
    if binary:  # One average rating more keeps the logit finite.
        return xp.log(sums + mean) - xp.log(counts - sums + 1 - mean)
    return xp.where(counts > 0, sums / xp.maximum(counts, 1), mean)


def _optimizer(settings: Settings, number: Any) -> optax.GradientTransformationExtraArgs:
    rate = settings.learning_rate * (1 + jnp.cos(jnp.pi * number / settings.steps)) / 2
    return optax.with_extra_args_support(settings.optimizer or optax.adam(rate))


@jax.jit
def _start(learned: dict[str, jax.Array], settings: Settings) -> tuple[Any, Any]:
    return learned, _optimizer(settings, 0).init(learned)


@partial(jax.jit, donate_argnames=("learned", "state"))
def _step(
    learned: dict[str, jax.Array],
    state: Any,
    fixed: dict[str, jax.Array],
    ratings: Ratings,
    regularization: Any,
    settings: Settings,
    number: Any,
) -> tuple[Any, jax.Array]:
    def objective(learned: dict[str, jax.Array]) -> jax.Array:
        return cost(
            Factors(**learned, **fixed),
            ratings,
            regularization,
            feedback=settings.feedback,
            bias_regularization=BIAS_REGULARIZATION * (settings.baseline == "learned"),
            confidence=settings.confidence,
        )

    value, slope = jax.value_and_grad(objective)(learned)
    updates, state = _optimizer(settings, number).update(
        slope, state, learned, value=value, grad=slope, value_fn=objective
    )
    return (optax.apply_updates(learned, updates), state), value
