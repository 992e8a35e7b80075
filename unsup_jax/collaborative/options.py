"""Entry: checks the options of a fit, and fills in the defaults that depend on the ratings."""

from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.collaborative import bpr, priors, shares
from unsup_jax.collaborative.draws import burn_in
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.feedback import CONFIDENCE, Feedback, allowed
from unsup_jax.collaborative.model import Method, Model
from unsup_jax.collaborative.own_factors import as_factors, require_pairwise, require_shapes
from unsup_jax.collaborative.stages import stage
from unsup_jax.collaborative.task import Baseline, Settings
from unsup_jax.core import checks
from unsup_jax.core.algorithm import as_pytree
from unsup_jax.core.precision import in_default_float
from unsup_jax.ratings.matrix import Ratings, as_ratings

STEPS = {"bayes": 150, "als": 10, "gradient": 200, "bpr": 30}
_MOST_DRAWS, _FEWEST_DRAWS, _BYTES_FOR_DRAWS = 60, 10, 2**29
_METHODS_OF = {
    "user_features": ["bayes"],
    "item_features": ["bayes"],
    "draws": ["bayes"],
    "baseline": ["gradient"],
    "optimizer": ["gradient"],
    "loss": ["gradient"],
    "sharded": ["bayes", "als", "blend"],
    "neighbours": ["neighbours"],
    "rank": [*STEPS],
    "steps": [*STEPS],
    "start": [*STEPS],
    "regularization": [*STEPS, "ease", "neighbours"],
    "learning_rate": ["gradient", "bpr"],
    "solver_steps": ["bayes", "als"],
    "confidence": ["als", "gradient"],
}
_OPTIONS_OF_ALS = ("rank", "steps", "regularization", "confidence", "solver_steps", "start")


def as_settings(*, may_search: bool = True, **given: Any) -> Settings:
    """The options of `fit`, of which those that were not given are None."""
    feedback, start = given["feedback"], given["start"]
    checks.require_choice(feedback, "feedback", get_args(Feedback))
    method = _method(given, may_search)
    for name, methods in _METHODS_OF.items():
        if given[name] is not None and given[name] is not False and method not in methods:
            raise ValueError(
                f"{name} is an option of method {' and '.join(methods)}, not of {method}"
            )
    checks.require_choice(
        baseline := given["baseline"] or "item_mean", "baseline", get_args(Baseline)
    )
    if given["confidence"] is not None and feedback != "implicit":
        raise ValueError(f'confidence is an option of feedback="implicit", not of {feedback}')
    require_pairwise(given["loss"], feedback)
    if given["learning_rate"] is not None and hasattr(given["optimizer"], "update"):
        raise ValueError(
            "learning_rate has no effect on a ready-made optimizer: leave it out, "
            "or pass a function of the rate such as optimizer=optax.adam"
        )
    rank, steps, draws = (_count(given[name], name) for name in ("rank", "steps", "draws"))
    solver_steps, most = given["solver_steps"], None
    if not isinstance(solver_steps, jax.core.Tracer):
        solver_steps = most = _count(solver_steps, "solver_steps")
    factors, noise_precision = (None, None) if start is None else _start(start, method, feedback)
    if factors is not None and rank not in (None, found := factors.users.shape[1]):
        raise ValueError(f"rank is {rank}, but start has rank {found}")
    confidence = _amount(given["confidence"], "confidence")
    regularization = _amount(given["regularization"], "regularization")
    if method == "bpr" and regularization is None:
        regularization = bpr.REGULARIZATION
    return Settings(
        regularization=regularization,
        confidence=CONFIDENCE if confidence is None else confidence,
        learning_rate=_amount(given["learning_rate"], "learning_rate"),
        solver_steps=solver_steps,
        features=tuple(_standardised(given[n], n) for n in ("user_features", "item_features")),
        loss=as_pytree(given["loss"]),
        start=factors,
        start_noise_precision=noise_precision,
        method=method,
        feedback=feedback,
        rank=rank if factors is None else factors.users.shape[1],
        draws=(draws, steps and steps - burn_in(steps)) if method == "bayes" else 0,
        most_solver_steps=most,
        neighbours=_count(given["neighbours"], "neighbours"),
        baseline=baseline,  # type: ignore[arg-type]
        optimizer=given["optimizer"],
        sharded=bool(given["sharded"]),
    )


def for_ratings(settings: Settings, ratings: Any) -> tuple[Ratings, Settings]:
    """The ratings checked, and the settings with their defaults filled in."""
    feedback = settings.feedback
    ratings = as_ratings(ratings, implicit=feedback == "implicit")
    if over_processes(settings):
        ratings = _joined(ratings, feedback)
    _require_values(ratings, feedback)
    sides = zip(("user", "item"), settings.features, ratings.shape, strict=True)
    for side, (name, features, rows) in enumerate(sides):
        if features is not None and len(features) != rows:
            raise ValueError(
                f"{name}_features has {len(features)} rows, but the ratings need {rows}"
            )
        if settings.start and (known := len(jax.tree.leaves(settings.start)[side])) > rows:
            raise ValueError(f"start has {known} {name}s, but the ratings have only {rows}")

    rank = settings.rank or _default_rank(ratings, settings)
    table_bytes = 4 * sum(ratings.shape) * (rank + 2)
    draws = settings.draws and _kept_draws(*settings.draws, table_bytes)  # type: ignore[call-arg]
    checks.require_memory(
        table_bytes * (draws + 8) + 40 * rank**2 + 60 * len(ratings.values),
        f"rank {rank} on ratings of shape {ratings.shape}",
    )
    return ratings.replace(times=None), settings.replace(rank=rank, draws=draws)


def over_processes(settings: Settings) -> bool:
    return settings.sharded and jax.process_count() > 1


def require_allowed(values: Any, feedback: Feedback) -> None:
    checks.require_finite(values := np.asarray(values), "values")
    if len(others := values[~allowed(values, feedback)]):
        rule = "only 0 and 1" if feedback == "binary" else "counts of 0 or more"
        raise ValueError(f"{feedback} feedback takes {rule}, but a value is {others[0]:g}")


def _method(given: dict[str, Any], may_search: bool) -> Method:
    method, feedback = given["method"], given["feedback"]
    is_free = not (parallel.is_traced() or (given["sharded"] and jax.process_count() > 1))
    if method is None and isinstance(given["start"], Model) and given["start"].method in STEPS:
        method = given["start"].method
    if method is None and feedback == "implicit":
        is_tuned = any(given[name] is not None for name in _OPTIONS_OF_ALS)
        method = "blend" if may_search and is_free and not is_tuned else "als"
    checks.require_choice(method := method or "bayes", "method", get_args(Method))
    if (method, feedback) == ("bayes", "implicit"):
        raise ValueError('implicit feedback has no noise model to sample: use method="als"')
    if feedback != "implicit" and method not in ("bayes", "als", "gradient"):
        raise ValueError(f'method {method} ranks items by who picked them: use feedback="implicit"')
    if method == "blend" and not is_free:
        raise ValueError(
            'the blend is tuned in one process, outside jit and vmap: use method="als"'
        )
    return method  # type: ignore[return-value]


def _start(start: Any, method: Method, feedback: Feedback) -> tuple[Factors, Array | None]:
    """The factors to go on from, and for the sampler its noise precision, in the user's units."""
    if not isinstance(start, Model | Factors):
        raise ValueError(f"start must be a model or Factors, not {type(start).__name__}")
    if isinstance(start, Factors):
        factors = as_factors(start)
        require_shapes(factors, len(factors.users), len(factors.items))
        return in_default_float(factors), None
    if start.method not in STEPS:
        raise ValueError(f"start must be a model of {', '.join(STEPS)}, not of {start.method}")
    if start.feedback != feedback:
        raise ValueError(f"start was fitted to {start.feedback} feedback, but this is {feedback}")
    if method == "bayes" and start.draws is not None:
        return _last_draw(start.replace(seen=None))
    return start.factors, None


@stage
def _last_draw(model: Model) -> tuple[Factors, Array]:
    draw, unit = jax.tree.map(lambda leaf: leaf[-1], model.draws), model.scale.unit
    vectors = [side[:, :-1] * jnp.sqrt(unit) for side in (draw.users, draw.items)]
    biases = [side[:, -1] * unit for side in (draw.users, draw.items)]
    return Factors(*vectors, *biases, model.scale.mean), draw.noise_precision / unit**2  # type: ignore[call-arg]


def _joined(ratings: Ratings, feedback: Feedback) -> shares.Share:
    if checks.is_traced(ratings):
        raise ValueError("processes exchange ratings on the host: fit outside jit and vmap")
    with parallel.failing_together():
        require_allowed(ratings.values, feedback)
    return shares.join(jax.device_get(ratings), feedback == "implicit")


def _require_values(ratings: Ratings, feedback: Feedback) -> None:
    if isinstance(ratings.values, jax.core.Tracer):
        return
    with jax.ensure_compile_time_eval():  # On a device, only the verdict comes to the host.
        if not allowed(ratings.values, feedback).all():
            require_allowed(ratings.values, feedback)
        low, high = map(float, shares.value_range(ratings))
    if feedback == "implicit" and high == 0:
        raise ValueError("every count is 0, so there is nothing to learn")
    if feedback != "implicit" and low == high:
        raise ValueError(
            f"every rating is {low:g}, so there is nothing to predict: "
            'for clicks or purchases use feedback="implicit"'
        )


def _default_rank(ratings: Ratings, settings: Settings) -> int:
    if settings.feedback == "implicit":
        return {"als": 128, "gradient": 128, "blend": 128, "bpr": 64}.get(settings.method, 1)
    return 16 if len(ratings) < 300_000 else 32


def _kept_draws(asked: int | None, most: int | None, bytes_each: int) -> int:
    asked = asked or int(np.clip(_BYTES_FOR_DRAWS // bytes_each, _FEWEST_DRAWS, _MOST_DRAWS))
    return min(asked, most or asked)


def _count(number: Any, name: str) -> int | None:
    return None if number is None else checks.require_count(number, name)


def _amount(number: Any, name: str) -> Any:
    """A number of 0 or more, as a float so that 1 and 1.0 share a compiled program."""
    if number is None:
        return None
    checks.require_between(number, name, 0)
    checks.require_finite(number, name)
    return number.astype(float) if isinstance(number, jax.core.Tracer) else float(number)


def _standardised(features: Any, name: str) -> Any:
    if features is None:
        return None
    checks.require_finite(features := checks.as_matrix(features, name), name)
    # An offset such as 1.7e9 needs float64.
    return in_default_float(parallel.precisely(priors.standardised, features.astype(float)))
