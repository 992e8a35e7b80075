"""Successive halving: every setting takes a few steps, and only the better ones go on."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.algorithm import Algorithm
from unsup_jax.core.driver import Run, run
from unsup_jax.core.record import Record
from unsup_jax.sweeps.descriptions import hardware, provenance
from unsup_jax.sweeps.groups import Group, Job
from unsup_jax.sweeps.outcomes import Outcome, read_scalars
from unsup_jax.sweeps.planning import plan
from unsup_jax.sweeps.results import Best, Direction, Sweep
from unsup_jax.sweeps.runner import checked_job, execute, point_out_trouble

GROWTH = 3  # of the steps from rung to rung, unless they are listed


class Halving(Record, saved_as="sweeps.Halving"):
    """The rungs of a search. Each is a sweep of the settings that reached it."""

    rungs: list[Sweep]  # a run's output is its model
    steps: list[int]  # that each run of a rung has taken in all
    metric: str
    direction: Direction

    @property
    def best(self) -> Best:
        """The winner of the last rung."""
        return self.rungs[-1].best(self.metric, self.direction)

    def __repr__(self) -> str:
        pairs = zip(self.steps, self.rungs, strict=True)
        rungs = ", ".join(f"{len(rung)} runs to step {steps}" for steps, rung in pairs)
        return f"Halving({rungs})"


def halving(
    algorithm: Callable[..., Algorithm],
    key: Array,
    data: Any,
    /,
    *,
    steps: int | Sequence[int],
    score: Callable[[Array, Any], Array] | None = None,
    direction: Direction | None = None,
    keep: float = 0.25,
    seeds: int | Sequence[int] = 1,
    trials: int | None = None,
    static: str | Collection[str] = (),
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Halving:
    """Find a good setting for a fraction of a sweep's work.

    Survivors go on from their state, so a run of the last rung ends as
    `uj.run(algorithm(**setting), jax.random.fold_in(key, seed), data, steps=steps)` would.

    Args:
        algorithm: `(**setting) -> Algorithm`, such as `uj.collaborative.algorithm`.
        key: As in `sweep`.
        data: What the algorithm learns from.
        steps: Of a whole run. Or the step at which each rung ends, such as `[10, 30, 100]`.
        score: `(key, model) -> number`, which ranks the runs. By default their loss does.
        direction: "min" or "max", whichever score is better.
        keep: The share of settings that goes on from each rung.
        seeds: As in `sweep`. Settings are ranked by their mean.
        trials: As in `sweep`.
        static: As in `sweep`.
        progress: Called with (steps done, steps in all), summed over the runs.
        **options: The axes and the fixed options, as in `sweep`.

    Returns:
        The rungs, and the `best` setting with its model.
    """
    if not callable(algorithm):
        raise ValueError("algorithm must be a function that builds an Algorithm from a setting")
    if score and direction is None:
        raise ValueError('say whether a higher score is better: direction="max", or else "min"')
    metric, direction = "score" if score else "loss", direction or "min"
    checks.require_choice(direction, "direction", ("min", "max"))
    if not 0 < keep < 1:
        raise ValueError(f"keep must be above 0 and below 1, but is {keep}")
    job = checked_job(partial(_begin, algorithm, data), key, seeds, trials, static, options)
    sizes, ends = _ladder(len(job.space.choices), keep, steps)

    begun = execute(plan(job), set(range(sizes[0] * len(job.seeds))))
    point_out_trouble([], begun)
    carried = {run: (_state(outcome), np.array([0, 1], np.int32)) for run, outcome in begun.items()}
    job = dataclasses.replace(
        job, function=partial(_advance, algorithm, data, score), carried=carried
    )
    groups = plan(job)

    costs = np.multiply(sizes, np.diff(ends, prepend=0)) * len(job.seeds)
    settings = list(range(sizes[0]))
    rungs: list[Sweep] = []
    for rung, (first, last) in enumerate(pairwise([0, *ends])):
        if rungs:
            order, _ = rungs[-1].ranking(metric, direction)
            settings = sorted(settings[place] for place in order[: sizes[rung]])

        def report(done: int, runs: int, rung: int = rung) -> None:
            if progress:
                progress(int(costs[:rung].sum() + costs[rung] * done // runs), int(costs.sum()))

        counts = np.array([first, last - first], np.int32)
        rungs.append(_rung(job, groups, settings, counts, report))
    return Halving(rungs, ends, metric, direction)


class _Reached(Record):
    """Where a run stands. Only `metrics` and `failed` go into the table."""

    state: Any
    model: Any
    metrics: dict[str, Array]
    failed: Array | bool = False


def _begin(
    algorithm: Callable[..., Algorithm], data: Any, key: Array, /, **setting: Any
) -> _Reached:
    return _Reached(run(algorithm(**setting), key, data, steps=0, history=False).state, None, {})


def _advance(
    algorithm: Callable[..., Algorithm],
    data: Any,
    score: Callable[[Array, Any], Array] | None,
    key: Array,
    carried: tuple[Any, Array],
    /,
    **setting: Any,
) -> _Reached:
    if isinstance(carried[0], Exception):
        raise carried[0]
    done, steps = jax.jit(_common)(carried[1])  # which JAX traces once, so programs are reused
    start = Run.at(key, carried[0], done)
    reached = run(algorithm(**setting), key, data, steps=steps, start=start, history=False)
    metrics = read_scalars(reached.metrics)
    if score:
        metrics["score"] = score(jax.random.fold_in(key, done), reached.model)
    return _Reached(reached.state, reached.model, metrics, getattr(reached.model, "failed", False))


@jax.custom_batching.custom_vmap
def _common(counts: Array) -> Array:
    """Counts that all runs share. A loop with one for each would copy the state at every step."""
    return counts


_common.def_vmap(lambda size, batched, counts: (counts[0], False))


def _rung(
    job: Job,
    groups: list[Group],
    settings: list[int],
    counts: np.ndarray,
    report: parallel.Progress,
) -> Sweep:
    """Advance these settings' runs, and leave only their states in `job.carried`."""
    runs = job.runs(settings)
    going = {run: (job.carried[run][0], counts) for run in runs}
    job.carried.clear()
    job.carried.update(going)
    for group in groups:
        group.expect(len(going.keys() & group.runs) or 1)
    outcomes = execute(groups, set(runs), progress=report)
    point_out_trouble([] if counts[0] else groups, outcomes)  # one warning of eager runs is enough
    job.carried.update({run: (_state(outcomes[run]), counts) for run in runs})
    space = dataclasses.replace(job.space, choices=[job.space.choices[i] for i in settings])
    models = [_with_model(outcomes[run]) for run in runs]
    described = dataclasses.replace(job, carried={})
    return Sweep(space, job.seeds, models, partial(provenance, described, hardware()))


def _state(outcome: Outcome) -> Any:
    """The state to go on from, or the error that ended the run."""
    return outcome.error or (outcome.output and outcome.output().state)


def _with_model(outcome: Outcome) -> Outcome:
    model = outcome.output and getattr(outcome.output(), "model", None)
    return outcome._replace(output=lambda: model)


def _ladder(settings: int, keep: float, steps: int | Sequence[int]) -> tuple[list[int], list[int]]:
    """How many settings each rung has, and the step at which it ends."""
    if isinstance(steps, Sequence) or np.ndim(steps):
        ends = [checks.require_count(end, "steps") for end in np.ravel(steps)]
        if not ends or ends != sorted(set(ends)):
            raise ValueError(f"steps must rise from rung to rung, but are {steps}")
    else:
        steps = checks.require_count(steps, "steps")
        rungs = max(math.ceil(math.log(settings, 1 / keep) - 1e-9), 1)
        ends = sorted({math.ceil(steps / GROWTH**rung) for rung in range(rungs)})
    return [math.ceil(settings * keep**rung - 1e-9) for rung in range(len(ends))], ends
