"""Entry: `fit`, and the `algorithm` that it runs."""

import inspect
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.collaborative import baselines, options, search, solving
from unsup_jax.collaborative.factors import Factors, Loss
from unsup_jax.collaborative.feedback import Feedback
from unsup_jax.collaborative.model import Method, Model
from unsup_jax.collaborative.task import Baseline
from unsup_jax.core.algorithm import Algorithm
from unsup_jax.ratings.matrix import Ratings


def fit(
    key: Array,
    ratings: Ratings,
    *,
    method: Method | None = None,
    feedback: Feedback = "explicit",
    rank: int | None = None,
    steps: int | None = None,
    regularization: ArrayLike | None = None,
    neighbours: int | None = None,
    user_features: ArrayLike | None = None,
    item_features: ArrayLike | None = None,
    draws: int | None = None,
    confidence: ArrayLike | None = None,
    solver_steps: ArrayLike | None = None,
    baseline: Baseline | None = None,
    loss: Loss | None = None,
    optimizer: Any = None,
    learning_rate: ArrayLike | None = None,
    start: Model | Factors | None = None,
    sharded: bool = False,
    progress: parallel.Progress | None = None,
) -> Model:
    """Learn a model of `ratings`.

    Args:
        key: a JAX random key.
        ratings: `Ratings`, or a users × items SciPy sparse matrix.
        method: "bayes" (Gibbs sampling, the default), "als" or "gradient". For implicit feedback
            "blend" (the default, which tunes itself), "als", "gradient", "bpr", "ease",
            "neighbours" or "popularity". There "als" is the default if one of its options is given,
            under `jit` or `vmap`, and over processes.
        feedback: "explicit" for ratings, "binary" for 0 and 1, "implicit" for counts of clicks or
            purchases, where a missing pair is a weak no.
        rank: the length of the vectors.
        steps: how many the solver takes.
        regularization: λ. By default "bayes" learns it, and the others derive it from the data.
            For "neighbours" it is added to the cosine's denominator.
        neighbours: for "neighbours", how many each item keeps; 200.
        user_features, item_features: for "bayes", (users, d) and (items, d) numbers.
        draws: for "bayes", how many draws to keep: by default 60, or what fits in half a gigabyte.
        confidence: for implicit feedback, the extra weight of a typical observed pair; 1.
        solver_steps: for "bayes" and "als", conjugate-gradient iterations for a row in each step.
            By default "als" takes 1 or 2, and "bayes" 2 or more as the ratings get less noisy.
        baseline: for "gradient": "item_mean" (mean normalisation, the default), "learned" item
            biases, or "none".
        loss: for "gradient", `(prediction, value) -> cost` of one rating, in the ratings' units.
            For binary feedback the prediction is a logit.
        optimizer: for "gradient", an optax optimiser, or a function of the rate that makes one.
        learning_rate: the first rate of "gradient" (0.1) or "bpr" (0.07).
        start: a model or `Factors` to go on from. The ratings may have more users or items.
        sharded: share the rows among all devices, and for "bayes" and "als" all processes.
            Each process passes its own part of the ratings, and all pass the same key and options.
        progress: called with (steps done, steps) during an eager call.

    Returns:
        A `Model` for `predict`, `recommend`, `similar` and `fold_in`.
    """
    settings = options.as_settings(**locals())
    ratings, settings = options.for_ratings(settings, ratings)
    if settings.method in options.STEPS:
        model = solving.fit(
            key, ratings, settings, steps or options.STEPS[settings.method], progress
        )
    elif settings.method == "blend":
        model = search.fit(key, ratings, settings, progress)
    else:
        model = baselines.fit(ratings, settings)
    return model if parallel.is_traced() else jax.device_put(model).replace(chosen=model.chosen)


def algorithm(**fit_options: Any) -> Algorithm:
    """The solver that `fit` runs, for `uj.run` or for stepping by hand. Its data is `Ratings`.

    A step updates the users and the items once, or is one step of the optimiser. Its "loss" is the
    cost, or for "bayes" the loss of the draw on the ratings.

    Args:
        fit_options: the keywords of `fit`, such as `method`, `rank` and `loss`.

    Returns:
        An `Algorithm` whose `result` is a `Model`.
    """
    given = inspect.signature(fit).bind(None, None, **fit_options)
    given.apply_defaults()
    settings = options.as_settings(**given.arguments, may_search=False)
    if settings.method not in options.STEPS:
        raise ValueError(
            f"method {settings.method} takes no steps: use fit, or {', '.join(options.STEPS)}"
        )
    return solving.as_algorithm(settings)
