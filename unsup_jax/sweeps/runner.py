"""`sweep` itself: plan the runs, spread them over cores, devices and processes, and collect."""

import json
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jax

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.sweeps.checkpoints import Checkpoint
from unsup_jax.sweeps.descriptions import hardware, provenance
from unsup_jax.sweeps.groups import EagerGroup, Group, Job
from unsup_jax.sweeps.outcomes import Outcome
from unsup_jax.sweeps.planning import plan
from unsup_jax.sweeps.results import OWN_COLUMNS, Sweep
from unsup_jax.sweeps.space import checked_seeds, lay_out

log = logging.getLogger(__name__)

Batch = tuple[Group, list[int]]


def sweep(
    fn: Callable[..., Any],
    key: jax.Array,
    /,
    *,
    seeds: int | Sequence[int] = 1,
    trials: int | None = None,
    static: str | Collection[str] = (),
    compiled: bool = True,
    checkpoint: str | Path | None = None,
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Sweep:
    """Call `fn(jax.random.fold_in(key, seed), **setting)` for every setting and seed.

    Args:
        fn: Returns a number, a dict of metrics, a model, or a dict that holds both.
        key: The root of every run's key, and of the draws of a random search.
        seeds: How many runs of each setting, or their seeds, such as `[1, 42, 7]`. Every setting
            gets the same keys, so comparisons are paired.
        trials: Draw this many settings at random, instead of trying the whole grid.
        static: Options that set a shape. Each of their values is compiled by itself, while all
            values of the others share one program. Text, tuples and the like need not be named.
        compiled: With False, `fn` is called eagerly, one run after another.
        checkpoint: A folder that keeps each finished run, so that a second call skips it.
        progress: Called with (runs done, runs in all).
        **options: A list, a range or a one-dimensional array is an axis; a `scipy.stats`
            distribution is drawn from; anything else, a tuple included, is one value.

    Returns:
        The runs, with their table, summaries and best setting.
    """
    job = checked_job(fn, key, seeds, trials, static, options)
    eager = EagerGroup(job, range(len(job.space.choices)))
    groups: list[Group] = plan(job) if compiled else [eager]
    with parallel.failing_together():
        outcomes = execute(groups, set(_own_runs(groups)), checkpoint, progress)
    outcomes = _of_all_processes(outcomes)
    point_out_trouble(groups, outcomes)
    in_order = [outcomes[run] for run in range(len(outcomes))]
    return Sweep(job.space, job.seeds, in_order, partial(provenance, job, hardware()), groups)


def checked_job(
    fn: Callable[..., Any],
    key: jax.Array,
    seeds: int | Sequence[int],
    trials: int | None,
    static: str | Collection[str],
    options: dict[str, Any],
) -> Job:
    if not hasattr(key, "dtype"):
        raise ValueError(f"key must be a JAX key, such as jax.random.key(0), but is {key!r}")
    if checks.is_traced(key):
        raise ValueError("sweep compiles its function itself, so call it outside jit and vmap")
    seeds = checked_seeds(seeds)
    trials = None if trials is None else checks.require_count(trials, "trials")
    static = [static] if isinstance(static, str) else static
    if unknown := [name for name in static if name not in options]:
        raise ValueError(f"static names {unknown[0]}, which is not among the options {[*options]}")
    space = lay_out(key, options, trials, len(seeds))
    if taken := [name for name in space.axes if name in OWN_COLUMNS]:
        raise ValueError(f"an axis cannot be named {taken[0]}: the table has such a column already")
    return Job(fn, key, space, seeds, static)


def execute(
    groups: list[Group],
    own: set[int],
    folder: str | Path | None = None,
    progress: parallel.Progress | None = None,
) -> dict[int, Outcome]:
    """Carry out these runs, less what the checkpoint in `folder` holds."""
    checkpoint = Checkpoint(Path(folder), groups) if folder else None
    outcomes = checkpoint.restore(own) if checkpoint else {}

    def finish(batch: Batch) -> None:
        group, runs = batch
        results = group.execute(runs)
        if checkpoint:
            checkpoint.store(group, runs, results)
        outcomes.update(zip(runs, results, strict=True))

    def report(*_: int) -> None:
        if progress:
            progress(len(outcomes), len(own))

    batches = _batches(groups, own - set(outcomes))
    report()
    with checkpoint.sources.watching() if checkpoint else nullcontext():
        parallel.map_threads(finish, [each for each in batches if each[0].is_thread_safe], report)
        for batch in batches:
            if not batch[0].is_thread_safe:
                finish(batch)
                report()
    return outcomes


def _own_runs(groups: list[Group]) -> list[int]:
    """Runs are dealt out in turn, so that each process gets cheap settings and costly ones."""
    runs = [run for group in groups for run in group.runs]
    return runs[jax.process_index() :: jax.process_count()]


def _batches(groups: list[Group], wanted: set[int]) -> list[Batch]:
    """The groups take turns, so that several compile at once."""
    queues = []
    for group in groups:
        runs = [run for run in group.runs if run in wanted]
        queues.append([(group, runs[i : i + group.size]) for i in range(0, len(runs), group.size)])
    return [batch for turn in zip_longest(*queues) for batch in turn if batch]


def _of_all_processes(outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
    """Metrics travel to every process; outputs stay where they were computed."""
    if jax.process_count() == 1:
        return outcomes
    own = [(run, outcome.metrics, outcome.failure) for run, outcome in outcomes.items()]
    parts = [json.loads(part.item()) for part in parallel.gather(json.dumps(own).encode())]
    return {run: Outcome(*rest) for part in parts for run, *rest in part} | outcomes


def point_out_trouble(groups: list[Group], outcomes: dict[int, Outcome]) -> None:
    failed = sorted(run for run, outcome in outcomes.items() if outcome.trouble)
    errors = [error for run in failed if (error := outcomes[run].error)]
    if errors and len(failed) == len(outcomes) and not any(o.metrics for o in outcomes.values()):
        raise errors[0]  # every run raised, so the fault is hardly in the settings
    if failed:
        first = f"run {failed[0]}: {outcomes[failed[0]].trouble}"
        log.warning("%d of %d runs failed, such as %s", len(failed), len(outcomes), first)
    for group in groups:
        if isinstance(group, EagerGroup) and group.why and not {*group.runs} <= {*failed}:
            log.warning("the function cannot be compiled, so it runs eagerly (%s)", group.why)
            break
