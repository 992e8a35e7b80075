"""Entry: `algorithm` joins a solver to its options, and `fit` runs it."""

import inspect
from importlib import import_module
from types import ModuleType
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.collaborative import options, task
from unsup_jax.collaborative.factors import Factors, Loss
from unsup_jax.collaborative.feedback import Feedback
from unsup_jax.collaborative.model import Method, Model
from unsup_jax.collaborative.task import Baseline, Settings, Task
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import Run, run
from unsup_jax.core.record import Record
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
        method: "bayes" (Gibbs sampling), "als" or "gradient". The default is "bayes", or "als"
            for implicit feedback.
        feedback: "explicit" for ratings, "binary" for 0 and 1, "implicit" for counts of clicks or
            purchases, where a missing pair is a weak no.
        rank: the length of the vectors.
        steps: how many the solver takes.
        regularization: λ. By default "bayes" learns it, and the others derive it from the data.
        user_features, item_features: for "bayes", (users, d) and (items, d) numbers.
        draws: for "bayes", how many draws to keep: by default 60, or what fits in half a gigabyte.
        confidence: for implicit feedback, the extra weight of a typical observed pair; 1.
        solver_steps: for "bayes" and "als", conjugate-gradient iterations for a row in each step.
            By default "als" takes 2, and "bayes" 3 or more as the ratings get less noisy.
        baseline: for "gradient": "item_mean" (mean normalisation, the default), "learned" item
            biases, or "none".
        loss: for "gradient", `(prediction, value) -> cost` of one rating, in the ratings' units.
            For binary feedback the prediction is a logit.
        optimizer: for "gradient", an optax optimiser, or a function of the rate that makes one.
        learning_rate: for "gradient", the first rate; 0.1.
        start: a model or `Factors` to go on from. The ratings may have more users or items.
        sharded: for "bayes" and "als", share the rows among all devices and processes. Each
            process then passes its own part of the ratings, and all pass the same key and options.
        progress: called with (steps done, steps) during an eager call.

    Returns:
        A `Model` for `predict`, `recommend`, `similar` and `fold_in`.
    """
    settings = options.as_settings(**locals())
    steps = steps or options.STEPS[settings.method]
    ratings, settings = options.for_ratings(settings, ratings)
    in_steps = parallel.on_cpu() or progress or options.over_processes(settings)
    if parallel.is_traced(key, ratings, settings) or not in_steps:
        return _fit_whole(*_hidden((key, ratings, settings)), steps)
    return jax.device_put(_fit(key, ratings, settings, steps, progress))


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
    return _algorithm(options.as_settings(**given.arguments))


class Solver(Record):
    """A solver's module, given ratings in any form."""

    settings: Settings

    def prepare(self, data: Ratings | Task) -> Task:
        if isinstance(data, Task):
            return data
        ratings, settings = options.for_ratings(self.settings, data)
        if parallel.is_traced() or not (parallel.on_cpu() or options.over_processes(settings)):
            return _prepare_whole(_hidden(ratings), settings)
        return task.prepare(ratings, settings)

    def init(self, key: Array, data: Ratings | Task) -> Record:
        return self._module.init(key, self.prepare(data))

    def step(self, key: Array, state: Record, data: Ratings | Task) -> tuple[Record, Info]:
        return self._module.step(key, state, self.prepare(data))

    def result(self, state: Record, data: Ratings | Task) -> Model:
        return self._module.result(state, self.prepare(data))

    @property
    def _module(self) -> ModuleType:
        name = "gibbs" if self.settings.method == "bayes" else self.settings.method
        return import_module(f"unsup_jax.collaborative.{name}")  # late, since optax is slow to load


def _algorithm(settings: Settings) -> Algorithm:
    return Algorithm.of(Solver(settings), "host" if options.over_processes(settings) else "staged")


def _fit(
    key: Array,
    ratings: Ratings,
    settings: Settings,
    steps: int,
    progress: parallel.Progress | None = None,
) -> Model:
    data, every = task.prepare(ratings, settings), 1 if parallel.on_cpu() else None
    watching = {"progress": progress, "every": every, "keep_all": False}
    return _with_history(run(_algorithm(settings), key, data, steps=steps, **watching))


def _with_history(done: Run) -> Model:
    history, failed = done.history["loss"], done.failed | done.model.failed
    return done.model.replace(history=history, failed=failed)


def _hidden(tree: Any) -> Any:
    """Behind a barrier, XLA does not work through closed-over ratings while it compiles."""
    return jax.lax.optimization_barrier(tree) if parallel.is_traced() else tree


def _fit_in_turn(key: Array, ratings: Ratings, settings: Settings, steps: int) -> Model:
    # On a CPU, the tiles of several fits side by side would leave the cache.
    return parallel.in_turn(lambda *arrays: _fit(*arrays, steps))(key, ratings, settings)


_fit_whole = jax.jit(_fit_in_turn, static_argnums=3)
_prepare_whole = jax.jit(task.prepare)
