"""One restart of an algorithm: how it begins, and the loop that advances it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record, static

# Branches of the run's key, far from those that an algorithm takes for itself.
_RESTARTS, _STEPS = 0x3C6EF372, 0x510E527F


class Job(Record):
    algorithm: Algorithm
    data: Any
    until: Callable[[Info], Any] | None
    room: int = static()  # for the history of one segment


class Trial(Record, saved_as="core.trials.Trial"):
    key: Array | None
    state: Any
    steps: Any  # taken so far
    info: Info  # of the last of them, if `stepped`
    stepped: Any
    loss: Any  # what ranks it: infinity in place of NaN


class Log(Record, saved_as="core.trials.Log"):
    """Each step's info. The room that an early stop leaves holds zeros, and `ran` is False."""

    infos: Info
    ran: Any


@jax.jit
def restart_key(key: Array | None, number: Any) -> Array | None:
    """The first restart has the run's own key, so that it is the run that one makes by hand."""
    if key is None:
        return None
    key = jax.random.wrap_key_data(jax.random.key_data(key), impl=jax.random.key_impl(key))
    return lax.select(number == 0, key, fork(fork(key, _RESTARTS), number))


@jax.jit
def step_key(key: Array | None, number: Any) -> Array | None:
    return None if key is None else fork(fork(key, _STEPS), number)


def begin(job: Job, key: Array | None, number: Any) -> Trial:
    key = restart_key(key, number)
    return _firmly_typed(from_state(job, key, job.algorithm.init(key, job.data), np.int32(0)))


def from_state(job: Job, key: Array | None, state: Any, steps: Any) -> Trial:
    """A trial with the types that it will have after a step."""
    later = _step.eval_shape(job.algorithm, key, state, job.data)[0]
    if jax.tree.structure(later) != jax.tree.structure(state):  # type: ignore[operator]
        raise ValueError(
            f"step must return a state like init's, {jax.tree.structure(state)}, "
            f"but returns {jax.tree.structure(later)}"
        )
    state = jax.tree.map(_as, state, later)
    info = _step.eval_shape(job.algorithm, key, state, job.data)[1]
    blank = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), info)
    return Trial(key, state, steps, blank, np.False_, None)


def advance(job: Job, trial: Trial, count: Any) -> tuple[Trial, Log]:
    """Take `count` steps, or fewer if `job.until` holds. Traceable."""

    def take(number: Array, carry: tuple[Trial, Info]) -> tuple[Trial, Info]:
        trial, infos = carry
        state, info = _step(job.algorithm, step_key(trial.key, trial.steps), trial.state, job.data)
        if job.room:
            infos = jax.tree.map(lambda past, new: past.at[number].set(new), infos, info)
        return Trial(trial.key, state, trial.steps + 1, info, np.True_, None), infos

    def goes_on(carry: tuple[Trial, Info]) -> Array:
        return (carry[0].steps - first < count) & ~stopped(job, carry[0])

    first, trial = trial.steps, trial.replace(loss=None)
    carry = trial, jax.tree.map(lambda a: jnp.zeros((job.room, *a.shape), a.dtype), trial.info)
    if job.until is not None:
        carry = lax.while_loop(goes_on, lambda carry: take(carry[0].steps - first, carry), carry)
    elif not (isinstance(count, int) and count == 0):
        # A loop of known length needs no wait for the host, and has a gradient.
        carry = lax.fori_loop(0, count, take, carry)
    trial, infos = carry
    loss = _loss(job, trial)
    trial = trial.replace(loss=jnp.where(jnp.isnan(loss), jnp.inf, loss))
    return _firmly_typed(trial), Log(infos, jnp.arange(job.room) < trial.steps - first)


def begin_on_host(job: Job, key: Array | None, number: int) -> Trial:
    key = restart_key(key, np.int32(number)) if number else key
    return Trial(key, job.algorithm.init(key, job.data), np.int32(0), {}, np.False_, None)


def advance_on_host(job: Job, trial: Trial, count: int) -> tuple[Trial, Log]:
    """`advance` for a step that is called from Python."""
    infos: list[Info] = []
    while len(infos) < count and not (trial.stepped and job.until and job.until(trial.info)):
        key = None if trial.key is None else step_key(trial.key, trial.steps)
        state, info = job.algorithm.step(key, trial.state, job.data)
        infos.append(jax.tree.map(np.asarray, _checked(info)))
        trial = Trial(trial.key, state, np.int32(trial.steps) + 1, infos[-1], np.True_, None)
    loss, kept = np.asarray(_loss(job, trial)), infos[: job.room]
    stacked = jax.tree.map(lambda *each: np.stack(each)[1:], trial.info, *kept)
    trial = trial.replace(loss=np.where(np.isnan(loss), np.inf, loss))
    return trial, Log(stacked, np.ones(len(kept), bool))


def stopped(job: Job, trial: Trial) -> Array:
    return trial.stepped & jnp.asarray(job.until is not None and job.until(trial.info), bool)


@jax.jit
def _step(algorithm: Algorithm, key: Any, state: Any, data: Any) -> tuple[Any, Info]:
    """Compiled so that it is traced once, for its shapes and for the loop."""
    state, info = algorithm.step(key, state, data)
    return state, _checked(info)


def _checked(info: Any) -> Info:
    if not isinstance(info, dict) or "loss" not in info or np.shape(info["loss"]) != ():
        found = jax.tree.map(np.shape, info)
        raise ValueError(
            f'step\'s info must be a dict with a scalar "loss", but has shapes {found}'
        )
    return info


def _loss(job: Job, trial: Trial) -> Any:
    if job.algorithm.loss is not None:
        return job.algorithm.loss(trial.state, job.data)
    loss = trial.info.get("loss", np.inf)
    return jnp.where(trial.stepped, loss, jnp.inf) if isinstance(loss, Array) else loss


def _as(leaf: Any, like: Any) -> Any:
    """A Python number in a state takes the type that a step gives it."""
    return jnp.asarray(leaf).astype(like.dtype) if jax.typeof(leaf).weak_type else leaf


def _firmly_typed(trial: Trial) -> Trial:
    """Weak types would cost a second compilation when the trial comes back."""
    return jax.tree.map(lambda leaf: _as(leaf, jax.typeof(leaf)), trial)
