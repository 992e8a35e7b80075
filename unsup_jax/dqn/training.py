"""`train`: one scan when traced, and the same segments one by one when called plainly."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.core import checks
from unsup_jax.dqn.agent import Agent
from unsup_jax.dqn.checkpoints import Checkpoint, capture, restore
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.presets import preset
from unsup_jax.dqn.segments import run_segment
from unsup_jax.dqn.state import Run, State, start
from unsup_jax.parallel import Progress


def train(
    key: Array,
    env: Any,
    params: Any,
    config: Config | None = None,
    *,
    progress: Progress | None = None,
    checkpoint: Callable[[Checkpoint], Any] | None = None,
    resume: Checkpoint | None = None,
) -> Agent:
    """Train an agent in a gymnax environment. `config` defaults to the environment's preset.

    After each evaluation a plain call tells `progress` the steps done and in all, and hands a
    Checkpoint to `checkpoint`. Given one as `resume`, with the same other arguments, it goes on
    from there to the result of an unbroken run.
    """
    run = describe(key, env, params, preset(env.name) if config is None else config)
    layout = _start.eval_shape(run)
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(layout))
    checks.require_memory(size, f"training with a buffer of {run.config.capacity:,} steps")
    if checks.is_traced(run):
        if checkpoint or resume:
            raise ValueError("checkpoints need a plain call, outside jit and vmap")
        return _train_traced(run)

    state = _start(run) if resume is None else restore(run, resume, layout)
    steps = run.config.evaluation_rounds * run.config.round_steps
    for segment in range(resume.segments if resume else 0, len(steps) - 1):
        state = jax.block_until_ready(_run_segment(run, state, np.int32(segment)))
        if checkpoint:
            checkpoint(capture(run, state, segment + 1))
        if progress:
            progress(int(steps[segment + 1]), int(steps[-1]))
    return state.best


def describe(key: Array, env: Any, params: Any, config: Config) -> Run:
    """Check the arguments of `train`, and read off the environment what sets shapes."""
    from gymnax.environments.spaces import Discrete

    params = env.default_params if params is None else params
    actions = env.action_space(params)
    if not isinstance(actions, Discrete):
        raise ValueError(f"DQN needs discrete actions, but those of {env.name} are {actions}")
    categories = 0
    with suppress(NotImplementedError):  # an environment need not describe its observations
        if isinstance(observations := env.observation_space(params), Discrete):
            categories = int(observations.n)
    return Run(key, params, config.resolved(), env, int(actions.n), categories)


@jax.jit
def _start(run: Run) -> State:
    return _firmly_typed(start(run))


@partial(jax.jit, donate_argnames="state")
def _run_segment(run: Run, state: State, segment: Array) -> State:
    return _firmly_typed(run_segment(run, state, segment))


@jax.jit
def _train_traced(run: Run) -> Agent:
    segments = jnp.arange(len(run.config.evaluation_rounds) - 1, dtype=jnp.int32)
    state, _ = jax.lax.scan(
        lambda state, segment: (_run_segment(run, state, segment), None), _start(run), segments
    )
    return state.best


def _firmly_typed(state: State) -> State:
    """Environments hold Python numbers, whose weak types would cost a second compilation."""
    return jax.tree.map(
        lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf, state
    )
