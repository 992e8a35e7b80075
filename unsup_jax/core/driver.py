"""`run`: the one driver of every algorithm."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.algorithm import Algorithm, Info, as_pytree
from unsup_jax.core.record import Record
from unsup_jax.core.restarts import Count, Team, best_of, stacked, stacked_logs, used_part
from unsup_jax.core.trials import Job, Log, Trial

ENDLESS = 2**30  # steps, for a run that only `until` ends
SEGMENTS = 20  # how often a run is watched, unless `every` says otherwise
LEAST_ROOM = 256  # for an eager run's history, so that few numbers of steps compile anew


class Run(Record, saved_as="core.driver.Run"):
    """What `run` returns. All but the last two fields are those of the best restart."""

    model: Any
    state: Any
    history: Info  # (steps,) for each name in the info; traced, NaN or 0 after an early stop
    info: Info  # of the last step
    steps: Any  # taken in all
    loss: Any  # infinity in place of NaN
    losses: Any  # (restarts,)
    team: Team  # what `start=` continues

    @classmethod
    def at(cls, key: Array | None, state: Any, steps: Any = 0) -> "Run":
        """A `start` for `run`: a state of your own, as if `steps` had been taken with `key`."""
        steps = steps if isinstance(steps, jax.Array) else np.int32(steps)
        trial = Trial(key, state, steps, {}, np.False_, None)
        return cls(None, state, {}, {}, steps, np.inf, np.full(1, np.inf), Team([trial], []))

    @property
    def states(self) -> Any:
        """Every kept restart's state, stacked along a new first axis."""
        return stacked([trial.state for trial in self.team.groups], self.team)

    @property
    def histories(self) -> Info:
        """Every kept restart's history, (restarts, steps), with zeros after an early stop."""
        return stacked_logs(self.team).infos

    @property
    def metrics(self) -> Info:
        return self.info | {"loss": self.loss}

    @property
    def failed(self) -> Any:
        return ~(self.loss < np.inf)


def run(
    algorithm: Algorithm,
    key: Array | None,
    data: Any,
    *,
    steps: Any = 100,
    restarts: int = 1,
    until: Callable[[Info], Any] | None = None,
    callback: Callable[[int, Info], Any] | None = None,
    progress: parallel.Progress | None = None,
    checkpoint: Callable[[Run], Any] | None = None,
    every: int | None = None,
    start: Run | None = None,
    history: bool = True,
    keep_all: bool = True,
) -> Run:
    """Step an algorithm from one or many starts, and keep the run with the lowest loss.

    Under `jit` or `vmap` it is one program with no host callback.

    Args:
        algorithm: a method's `algorithm(...)`, or your own `Algorithm(init, step, result)`.
        key: a step's key comes from this and the step's number. None if nothing is drawn.
        data: any pytree of arrays. The algorithm's functions get it as their last argument.
        steps: the most to take. It may be traced if `history` is off.
        restarts: independent runs. A NaN loss never wins, and of equal ones the first does.
        until: `info -> bool`. A restart stops after the first step for which it holds.
        callback: `(steps taken, info)` of the best restart so far, called on the host.
        progress: `(done, total)`, called on the host; ignored under a trace.
        checkpoint: called on the host with the `Run` so far, which `start=` can continue.
        every: the steps between two such calls. By default, a twentieth of `steps`.
        start: an earlier run, which goes on for `steps` more, with its own key and restarts.
        history: whether to record each step's info.
        keep_all: whether to keep every restart's state. Without it, memory does not grow with
            `restarts`, and `start=` continues the winner alone.

    Returns:
        A `Run`: `model`, `state`, `history`, `info`, `steps`, `loss` and each restart's `losses`.
    """
    restarts = checks.require_count(restarts, "restarts")
    if history or not isinstance(steps, jax.core.Tracer):
        steps = checks.require_count(steps, "steps", least=0)
    if start is not None and not isinstance(start, Run):
        raise ValueError(f"start must be what run returned, but is a {type(start).__name__}")
    if algorithm.prepare is not None:
        data, algorithm = algorithm.prepare(data), algorithm.replace(prepare=None)

    traced = parallel.is_traced(algorithm, key, data, steps, start)
    streamed = any(isinstance(leaf, parallel.Rows) for leaf in jax.tree.leaves(data))
    if streamed:
        algorithm = algorithm.replace(stepping="host")
    watched = callback or checkpoint
    if traced and (watched or algorithm.stepping == "host"):
        what = "a callback or checkpoint" if watched else "an algorithm that steps on the host"
        raise ValueError(f"{what} needs an eager call, outside jit and vmap")
    staged = algorithm.stepping == "staged" and parallel.on_cpu() and not traced
    on_host, progress = staged or algorithm.stepping == "host", None if traced else progress
    if not (traced or on_host):
        data = jax.tree.map(_placed, data)

    counts_steps = progress and restarts == 1 and steps < ENDLESS  # or else restarts
    in_one_call = not (keep_all or watched or start or counts_steps)
    stride = steps
    if not in_one_call and (watched or progress):
        stride = -(-steps // SEGMENTS) if every is None else checks.require_count(every, "every")
    job = Job(algorithm, data, as_pytree(until), _room(stride, traced) if history else 0)
    # A loop of unknown length makes the host wait for an accelerator at every step.
    fix = until is None and (traced or not parallel.on_cpu())

    if in_one_call:
        trial, log, losses = best_of(job, key, restarts, Count.of(steps, fix), on_host, progress)
        return _finish(job, trial, log, losses, Team([trial], [log]))

    team = (
        Team.begin(job, key, restarts, on_host)
        if start is None
        else start.team.resumed(job, on_host)
    )
    if stride is steps or steps == 0:
        strides = [steps]
    else:
        strides = [min(stride, steps - done) for done in range(0, steps, stride)]
    for segment, count in enumerate(strides):
        team = team.advance(job, Count.of(count, fix), on_host)
        ended = (watched or progress) and team.stopped(job)
        if callback:
            leader = team.best()[0]
            callback(int(leader.steps), jax.tree.map(lambda a: np.array(a)[()], leader.info))
        if checkpoint:
            kept = team.resumed(job, on_host)
            checkpoint(_finish(job, *kept.best(), kept))
        if progress:
            progress(steps if ended else segment * stride + count, steps)
        if ended:
            break
    trial, log, losses = team.best()
    return _finish(job, trial, log, losses, team if keep_all else Team([trial], [log]))


def _room(steps: int, traced: bool) -> int:
    return steps if traced else max(LEAST_ROOM, 1 << (steps - 1).bit_length())


def _placed(leaf: Any) -> Any:
    """A large array goes to the device once, and not with every call."""
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray) and leaf.size > 2**16 else leaf


def _finish(job: Job, trial: Trial, log: Log, losses: Any, team: Team) -> Run:
    def padded(values: Array) -> Array:
        blank = jnp.nan if jnp.issubdtype(values.dtype, jnp.inexact) else values.dtype.type(0)
        return jnp.where(jnp.expand_dims(log.ran, range(1, values.ndim)), values, blank)

    def trimmed(values: Array) -> np.ndarray:
        return np.asarray(values)[np.asarray(log.ran)]

    if not parallel.is_traced():  # so that a traced run can join its history on
        team = team.replace(logs=[used_part(each) for each in team.logs])
    history = jax.tree.map(padded if parallel.is_traced() else trimmed, log.infos)
    model = job.algorithm.result(trial.state, job.data)
    return Run(model, trial.state, history, trial.info, trial.steps, trial.loss, losses, team)
