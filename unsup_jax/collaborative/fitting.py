"""`fit`: checks its arguments, fills in the defaults and calls a solver."""

from typing import Any, get_args

import jax
import numpy as np

from unsup_jax import parallel
from unsup_jax.collaborative import als, gibbs, shares
from unsup_jax.collaborative.algebra import single_threaded_blas
from unsup_jax.collaborative.feedback import CONFIDENCE, Feedback, require_allowed
from unsup_jax.collaborative.model import Method, Model
from unsup_jax.collaborative.noise import Noise
from unsup_jax.collaborative.task import Baseline, Settings, Task
from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.parallel.arrays import namespace
from unsup_jax.ratings.matrix import Ratings, as_ratings

_STEPS = {"bayes": 150, "als": 10, "gradient": 200}
_FENCE = 3.0  # features are clipped at this multiple of the distance that holds nine in ten
_MOST_DRAWS, _FEWEST_DRAWS, _BYTES_FOR_DRAWS = 60, 10, 2**29


def fit(
    key: jax.Array,
    ratings: Ratings,
    *,
    method: Method | None = None,
    feedback: Feedback = "explicit",
    rank: int | None = None,
    steps: int | None = None,
    regularization: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    draws: int | None = None,
    confidence: Any = CONFIDENCE,
    solver_steps: Any = None,
    baseline: Baseline | None = None,
    optimizer: Any = None,
    learning_rate: Any = 0.1,
    sharded: bool = False,
    progress: parallel.Progress | None = None,
) -> Model:
    """Factorise `ratings`, which are `Ratings` or a SciPy sparse matrix.

    Args:
        method: "bayes" (Gibbs sampling), "als" or "gradient". The default is "bayes", or "als"
            for implicit feedback.
        feedback: "explicit" for ratings, "binary" for 0 and 1, "implicit" for counts of clicks or
            purchases, where a missing pair is a weak no.
        rank: the length of the vectors.
        regularization: λ. By default "bayes" learns it, and the others derive it from the data.
        user_features, item_features: for "bayes", numbers about each user or item, one row each.
        draws: for "bayes", how many draws to keep: by default 60, or what fits in half a gigabyte.
        confidence: for implicit feedback, the extra weight of a typical observed pair.
        solver_steps: for "bayes" and "als", conjugate-gradient iterations for a row in each step.
            By default "als" takes 2, and "bayes" 3 or more as the ratings get less noisy.
        baseline: for "gradient": "item_mean" (mean normalisation, the default), "learned" item
            biases, or "none".
        optimizer: for "gradient", any optax optimiser, in place of Adam at `learning_rate`.
        sharded: for "bayes" and "als", share the rows among all devices and processes. Each
            process then passes its own part of the ratings, and all pass the same key and options.
    """
    ratings = as_ratings(ratings)
    checks.require_choice(feedback, "feedback", get_args(Feedback))
    method = method or ("als" if feedback == "implicit" else "bayes")
    checks.require_choice(method, "method", get_args(Method))
    if (method, feedback) == ("bayes", "implicit"):
        raise ValueError('implicit feedback has no noise model to sample: use method="als"')
    _require_method(
        method, ["bayes"], user_features=user_features, item_features=item_features, draws=draws
    )
    _require_method(method, ["gradient"], baseline=baseline, optimizer=optimizer)
    _require_method(method, ["bayes", "als"], sharded=sharded or None)
    checks.require_choice(baseline := baseline or "item_mean", "baseline", get_args(Baseline))
    if solver_steps is not None and not isinstance(solver_steps, jax.core.Tracer):
        solver_steps = checks.require_count(solver_steps, "solver_steps")
    if sharded and jax.process_count() > 1:
        ratings = _joined(key, ratings, feedback)
    _require_values(ratings, feedback)

    rank = _default_rank(ratings, feedback) if rank is None else checks.require_count(rank, "rank")
    steps = _STEPS[method] if steps is None else checks.require_count(steps, "steps")
    table_bytes = 4 * sum(ratings.shape) * (rank + 2)
    draws = _kept_draws(draws, steps, table_bytes) if method == "bayes" else 0
    checks.require_memory(
        table_bytes * (draws + 8) + 40 * rank**2 + 60 * len(ratings.values),
        f"rank {rank} on ratings of shape {ratings.shape}",
    )

    features = (
        _standardised(user_features, "user_features", ratings.shape[0]),
        _standardised(item_features, "item_features", ratings.shape[1]),
    )
    settings = Settings(
        regularization=None
        if regularization is None
        else _amount(regularization, "regularization"),
        confidence=_amount(confidence, "confidence"),
        learning_rate=_amount(learning_rate, "learning_rate"),
        solver_steps=solver_steps,
        method=method,
        feedback=feedback,
        rank=rank,
        steps=steps,
        draws=draws,
        baseline=baseline,
        optimizer=optimizer,
        sharded=sharded,
    )
    if checks.is_traced(key, ratings, settings, features):
        # The barrier stops XLA from working through closed-over ratings while it compiles.
        return _fit_traced(*jax.lax.optimization_barrier((key, ratings, settings, features)))
    with single_threaded_blas():
        return jax.device_put(_fit(key, jax.device_get(ratings), settings, features, progress))


def _fit(
    key: jax.Array,
    ratings: Ratings,
    settings: Settings,
    features: tuple[Any, Any],
    progress: parallel.Progress | None = None,
) -> Model:
    task = Task(Noise.from_key(key), ratings, settings)
    if settings.method == "bayes":
        return gibbs.fit(task, features, progress)
    if settings.method == "als":
        return als.fit(task, progress)
    from unsup_jax.collaborative import gradient  # optax is slow to import

    return gradient.fit(task, progress)


@jax.jit
def _fit_traced(*arguments: Any) -> Model:
    # On a CPU, batched tiles would leave the cache, and batched factorisations can deadlock.
    with jax.default_matmul_precision("highest"):
        return parallel.in_turn(_fit)(*arguments)


def _joined(key: jax.Array, ratings: Ratings, feedback: Feedback) -> shares.Share:
    if checks.is_traced(key, ratings):
        raise ValueError("processes exchange ratings on the host: fit outside jit and vmap")
    with parallel.failing_together():
        require_allowed(np.asarray(ratings.values), feedback)
    return shares.join(jax.device_get(ratings))


def _default_rank(ratings: Ratings, feedback: Feedback) -> int:
    if feedback == "implicit":
        return 128
    return 16 if len(ratings) < 300_000 else 32


def _kept_draws(asked: int | None, steps: int, bytes_each: int) -> int:
    if asked is None:
        asked = int(np.clip(_BYTES_FOR_DRAWS // bytes_each, _FEWEST_DRAWS, _MOST_DRAWS))
    return min(checks.require_count(asked, "draws"), steps - gibbs.burn_in(steps))


def _amount(number: Any, name: str) -> Any:
    """A number of 0 or more, as a float so that 1 and 1.0 share a compiled program."""
    checks.require_between(number, name, 0)
    checks.require_finite(number, name)
    return number.astype(float) if isinstance(number, jax.core.Tracer) else float(number)


def _require_method(method: Method, allowed: list[Method], **options: Any) -> None:
    for name, value in options.items():
        if value is not None and method not in allowed:
            raise ValueError(
                f"{name} is an option of method {' and '.join(allowed)}, not of {method}"
            )


def _require_values(ratings: Ratings, feedback: Feedback) -> None:
    if isinstance(ratings.values, jax.core.Tracer):
        return
    require_allowed(values := np.asarray(ratings.values), feedback)
    low, high = shares.value_range(ratings.replace(values=values))
    if feedback == "implicit" and high == 0:
        raise ValueError("every count is 0, so there is nothing to learn")
    if feedback != "implicit" and low == high:
        raise ValueError(
            f"every rating is {low:g}, so there is nothing to predict: "
            'for clicks or purchases use feedback="implicit"'
        )


def _standardised(features: Any, name: str, rows: int) -> Any:
    """Columns without wild values, with mean 0 and, unless they are flags, deviation 1."""
    if features is None:
        return None
    features = checks.as_matrix(features, name)
    if len(features) != rows:
        raise ValueError(f"{name} has {len(features)} rows, but the ratings need {rows}")
    checks.require_finite(features, name)
    xp = namespace(features)
    features = features.astype(float)
    features = features - xp.sort(features, axis=0)[len(features) // 2]
    # One wild cell would squash its column. Distances of 0 do not count, or it would erase a flag.
    distances, nonzero = xp.sort(abs(features), axis=0), (features != 0).sum(0)
    place = xp.minimum(rows - nonzero + 9 * xp.maximum(nonzero - 1, 0) // 10, rows - 1)
    reach = xp.take_along_axis(distances, place[None], 0)[0]
    features = features.clip(-_FENCE * reach, _FENCE * reach)
    # Scaling a rare flag up would let a handful of rows set a large coefficient.
    as_it_is = (reach == 0) | ((abs(features) == 1).sum(0) >= 0.9 * nonzero)
    features = (features - features.mean(0)) / xp.where(as_it_is, 1, features.std(0))
    return in_default_float(features)
