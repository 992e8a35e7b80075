"""Entry: joins a solver to its options as an `Algorithm`, and runs it."""

from functools import partial
from types import ModuleType
from typing import Any

import jax
from jax import Array

from unsup_jax import parallel
from unsup_jax.collaborative import als, bpr, gibbs, options, task
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.task import Settings, Task
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import Run, run
from unsup_jax.core.record import Record
from unsup_jax.ratings.matrix import Ratings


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
        if self.settings.method == "gradient":
            from unsup_jax.collaborative import gradient  # late, since optax is slow to load

            return gradient
        return {"bayes": gibbs, "als": als, "bpr": bpr}[self.settings.method]


def fit(
    key: Array, ratings: Ratings, settings: Settings, steps: int, progress: parallel.Progress | None
) -> Model:
    in_steps = parallel.on_cpu() or progress or options.over_processes(settings)
    if parallel.is_traced(key, ratings, settings) or not in_steps:
        return _fit_whole(*_hidden((key, ratings, settings)), steps)
    return _fit(key, ratings, settings, steps, progress)


def as_algorithm(settings: Settings) -> Algorithm:
    return Algorithm.of(Solver(settings), "host" if options.over_processes(settings) else "staged")


def _fit(
    key: Array,
    ratings: Ratings,
    settings: Settings,
    steps: int,
    progress: parallel.Progress | None = None,
) -> Model:
    data, every = task.prepare(ratings, settings), 1 if parallel.on_cpu() else None
    watching: dict[str, Any] = {"progress": progress, "every": every, "keep_all": False}
    return _with_history(run(as_algorithm(settings), key, data, steps=steps, **watching))


def _with_history(done: Run) -> Model:
    history, failed = done.history["loss"], done.failed | done.model.failed
    return done.model.replace(history=history, failed=failed)


def _hidden(tree: Any) -> Any:
    """Behind a barrier, XLA does not work through closed-over ratings while it compiles."""
    return jax.lax.optimization_barrier(tree) if parallel.is_traced() else tree


def _fit_in_turn(key: Array, ratings: Ratings, settings: Settings, steps: int) -> Model:
    # On a CPU, the tiles of several fits side by side would leave the cache.
    return parallel.in_turn(partial(_fit, steps=steps))(key, ratings, settings)


_fit_whole = jax.jit(_fit_in_turn, static_argnums=3)
_prepare_whole = jax.jit(task.prepare)
