"""Restarts, spread as the schedule wants: over threads on a CPU, side by side elsewhere."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.core import trials
from unsup_jax.core.record import Record, static
from unsup_jax.core.trials import Job, Log, Trial


class Count(Record):
    """A number of steps. One that is fixed when compiling gives a loop of known length."""

    traced: Any
    fixed: int | None = static()

    @classmethod
    def of(cls, steps: Any, fix: bool) -> "Count":
        if isinstance(steps, jax.core.Tracer):
            return cls(steps.astype(jnp.int32), None)
        return cls(None, int(steps)) if fix or steps == 0 else cls(np.int32(steps), None)

    @property
    def value(self) -> Any:
        return self.traced if self.fixed is None else self.fixed


class Team(Record, saved_as="core.restarts.Team"):
    """Every restart, as a list of single trials or as one stack of them, with their histories."""

    groups: list[Trial]
    logs: list[Log]

    @classmethod
    def begin(cls, job: Job, key: Array | None, restarts: int, on_host: bool) -> "Team":
        if on_host:
            return cls([trials.begin_on_host(job, key, number) for number in range(restarts)], [])
        if restarts > 1 and (parallel.is_traced() or not parallel.on_cpu()):
            return cls([_begin(job, key, np.arange(restarts, dtype=np.int32))], [])
        numbers = np.arange(restarts, dtype=np.int32)
        return cls(_spread(partial(_begin, job, key), numbers), [])

    def resumed(self, job: Job, on_host: bool) -> "Team":
        """A copy to go on with. Steps use up their state, which the caller may want again."""

        def copy(leaf: Any) -> Any:
            is_usable = isinstance(leaf, jax.Array) and not parallel.is_traced()
            return jax.device_put(leaf, may_alias=False) if is_usable else leaf

        groups = jax.tree.map(copy, self.groups)
        if not (on_host or groups[0].info):
            groups = [trials.from_state(job, each.key, each.state, each.steps) for each in groups]
        return Team(groups, self.logs)

    def advance(self, job: Job, count: Count, on_host: bool) -> "Team":
        """The team `count` steps later. Its states are used up."""
        if on_host:
            done = [trials.advance_on_host(job, trial, count.value) for trial in self.groups]
        else:
            alone = len(self.groups) == 1 and job.algorithm.stepping != "one core"
            program = _advance_alone if alone else _advance_on_thread
            program = _advance_traced if parallel.is_traced() else program
            done = _spread(lambda group: program(job, group.replace(loss=None), count), self.groups)
        groups, logs = map(list, zip(*done, strict=True))
        if self.logs:
            logs = [_joined(before, after) for before, after in zip(self.logs, logs, strict=True)]
        return Team(groups, logs)

    def best(self) -> tuple[Trial, Log, Any]:
        """The trial with the lowest loss, its log, and every trial's loss."""
        first = self.groups[0]
        if np.ndim(first.steps):
            return *_least((first, self.logs[0])), first.loss
        if len(self.groups) == 1:  # choosing would make every leaf vary under vmap
            return (
                first,
                self.logs[0],
                first.loss[None] if parallel.is_traced() else np.array([first.loss]),
            )
        if parallel.is_traced():
            stack = stacked(self.groups, self), stacked_logs(self)
            return *_least(stack), stack[0].loss
        losses = np.array([trial.loss for trial in self.groups])
        return *self._pairs()[losses.argmin()], losses

    def stopped(self, job: Job) -> bool:
        """Whether `job.until` holds for every restart."""
        return job.until is not None and all(map(partial(_all_stopped, job), self.groups))

    def _pairs(self) -> list[tuple[Trial, Log]]:
        return list(zip(self.groups, self.logs, strict=True))


def best_of(
    job: Job,
    key: Array | None,
    restarts: int,
    count: Count,
    on_host: bool,
    progress: parallel.Progress | None,
) -> tuple[Trial, Log, Any]:
    """`Team.best` after `count` steps, with memory for only the restarts that are under way."""
    fills_cores = restarts == 1 and job.algorithm.stepping != "one core"
    if not on_host and (fills_cores or parallel.is_traced() or not parallel.on_cpu()):
        found = _best_of_all(job, key, count, restarts)
        if progress:
            jax.block_until_ready(found)
            progress(restarts, restarts)
        return found

    def attempt_on_host(number: int) -> tuple[Trial, Log]:
        return trials.advance_on_host(job, trials.begin_on_host(job, key, number), count.value)

    def best_between(edges: tuple[Any, Any]) -> tuple[Trial, Log]:
        if on_host:
            attempts = (noted(number, attempt_on_host(number)) for number in range(*edges))
            return min(attempts, key=lambda found: found[0].loss)
        trial, log, between = _best_between(job, key, count, restarts, *edges)
        losses[slice(*edges)] = np.asarray(between)[slice(*edges)]
        return trial, log

    def noted(number: int, found: tuple[Trial, Log]) -> tuple[Trial, Log]:
        losses[number] = found[0].loss
        return found

    shares = min(restarts, (16 if progress else 4) * parallel.core_count())
    edges, losses = np.arange(shares + 1, dtype=np.int32) * restarts // shares, np.empty(restarts)
    alone = on_host and job.algorithm.stepping == "host"  # it may talk to other processes
    found = parallel.map_threads(best_between, pairwise(edges), progress, alone)
    trial, log = found[edges.searchsorted(losses.argmin(), "right") - 1]
    return trial, log, losses.astype(trial.loss.dtype)


def _best_in_groups(
    job: Job, key: Array | None, count: Count, restarts: int, first: Any = 0, stop: Any = None
) -> tuple[Trial, Log, Array]:
    """The best of groups `first` to `stop`. A CPU's groups are single restarts."""
    width = parallel.width(_attempt, (job, key, count, np.int32(0)), restarts)
    groups = -(-restarts // width)

    @jax.jit
    def best_in(group: Array) -> tuple[tuple[Trial, Log], Array]:
        if width == 1:
            found = _attempt(job, key, count, group)
            return found, found[0].loss[None]
        numbers = jnp.minimum(group * width + jnp.arange(width, dtype=jnp.int32), restarts - 1)
        stack = jax.vmap(partial(_attempt, job, key, count))(numbers)
        return _least(stack), stack[0].loss

    def visit(group: Array, carry: tuple[tuple[Trial, Log], Array]) -> Any:
        (best, losses), (found, more) = carry, best_in(jnp.int32(group))
        better = (group == first) | (found[0].loss < best[0].loss)
        best = jax.tree.map(lambda new, old: lax.select(better, new, old), found, best)
        return best, losses.at[group].set(more)

    if groups == 1:
        best, losses = best_in(jnp.int32(0))
    else:
        blank, losses = jax.tree.map(jnp.zeros_like, best_in.eval_shape(jnp.int32(0)))
        start = blank, jnp.tile(losses, (groups, 1))
        best, losses = lax.fori_loop(first, groups if stop is None else stop, visit, start)
    return *best, losses.ravel()[:restarts]


_best_of_all = jax.jit(_best_in_groups, static_argnums=3)
_best_between = parallel.jit_for_threads(_best_in_groups, static_argnums=3)


@jax.jit
def _attempt(job: Job, key: Array | None, count: Count, number: Array) -> tuple[Trial, Log]:
    return trials.advance(job, trials.begin(job, key, number), count.value)


@jax.jit
def _begin(job: Job, key: Array | None, numbers: Array) -> Trial:
    begin = partial(trials.begin, job, key)
    return parallel.map_runs(begin, numbers) if numbers.ndim else begin(numbers)


def _advance(job: Job, group: Trial, count: Count) -> tuple[Trial, Log]:
    advance = partial(trials.advance, job, count=count.value)
    return parallel.map_runs(advance, group) if group.steps.ndim else advance(group)


_advance_traced = jax.jit(_advance)
_advance_alone = jax.jit(_advance, donate_argnums=1)
_advance_on_thread = parallel.jit_for_threads(_advance, donate_argnums=1)


@jax.jit
def _least(stack: tuple[Trial, Log]) -> tuple[Trial, Log]:
    number = stack[0].loss.argmin()
    return jax.tree.map(lambda leaf: leaf[number], stack)


def _all_stopped(job: Job, group: Trial) -> bool:
    assert job.until is not None
    info = jax.device_get(group.info)
    places = np.ndindex(np.shape(group.steps))
    return all(job.until(jax.tree.map(lambda leaf, i=i: leaf[i], info)) for i in places)


def _joined(before: Log, after: Log) -> Log:
    """Two logs end to end."""
    axis = np.ndim(after.ran) - 1
    if parallel.is_traced():
        return jax.tree.map(lambda *both: jnp.concatenate(both, axis), before, after)
    if not before.infos:  # stepped on the host, for no steps
        return after
    return jax.tree.map(lambda *both: np.concatenate(both, axis), *map(used_part, (before, after)))


def stacked_logs(team: Team) -> Log:
    """Every restart's log as one, with zeros after an early stop."""
    xp: Any = jnp if parallel.is_traced() else np
    longest = max(len(log.ran) for log in team.logs)

    def padded(leaf: np.ndarray) -> np.ndarray:
        return xp.pad(leaf, [(0, longest - len(leaf))] + [(0, 0)] * (leaf.ndim - 1))

    return stacked(jax.tree.map(padded, team.logs), team)


def used_part(log: Log) -> Log:
    """A log on the host, without the room that no restart used."""
    steps, axis = np.flatnonzero(np.atleast_2d(log.ran).any(0)), np.ndim(log.ran) - 1
    return jax.tree.map(lambda leaf: np.take(np.asarray(leaf), steps, axis), log)


def stacked(parts: list[Any], team: Team) -> Any:
    """A pytree for each of the team's groups as one, with a first axis of restarts."""
    if np.ndim(team.groups[0].steps):
        return parts[0]

    def stack(*each: Any) -> Any:
        is_key = jnp.issubdtype(jnp.result_type(each[0]), jax.dtypes.prng_key)
        return (jnp if is_key or parallel.is_traced() else np).stack(each)

    return jax.tree.map(stack, *parts)


def _spread(function: Callable[[Any], Any], items: Any) -> list[Any]:
    if parallel.is_traced():
        return [function(item) for item in items]
    return parallel.map_threads(function, items)
