"""Entry: `algorithm`, `train` and `fit`, which check their input and hand it to `run`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import Run, run
from unsup_jax.dqn import checkpoints, recordings, tasks
from unsup_jax.dqn.agent import Agent
from unsup_jax.dqn.algorithms import QLearning
from unsup_jax.dqn.checkpoints import Checkpoint
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.evaluation import Evaluated
from unsup_jax.dqn.hosting import HostedQLearning
from unsup_jax.dqn.modules import build_network
from unsup_jax.dqn.offline import OfflineQLearning
from unsup_jax.dqn.presets import preset_for
from unsup_jax.dqn.state import Setup, Task
from unsup_jax.envs.hosted import Hosted

Callback = Callable[[int, Info], Any]


def algorithm(env: Any, config: Config | None = None, *, start: Agent | None = None) -> Algorithm:
    """Q-learning for `uj.run`. One step is one round, and the data is the environment's `params`.

    Args:
        env: a gymnax environment with discrete actions, or a Gymnasium one (the data is then None).
        config: by default `start`'s, or else the environment's preset.
        start: an agent whose network is trained further.

    Returns:
        An algorithm whose info has "loss", "steps", "epsilon", and the round's "updates", ended
        "episodes" and the sum of their "returns". Its result is the latest network as an `Agent`.
    """
    return _in_environment(env, None, config, start)[0].of_rounds


def train(
    key: Array,
    env: Any,
    params: Any,
    config: Config | None = None,
    *,
    start: Agent | None = None,
    callback: Callback | None = None,
    progress: parallel.Progress | None = None,
    checkpoint: Callable[[Checkpoint], Any] | None = None,
    resume: Checkpoint | None = None,
) -> Agent:
    """Train an agent: the rounds of `algorithm`, with greedy evaluations between them.

    Args:
        key: decides the initial network, exploration, replay and the episodes.
        env: a gymnax environment with discrete actions, a Gymnasium one, or a list of the latter.
        params: a gymnax environment's parameters; None for its defaults, and for Gymnasium.
        config: by default `start`'s, or else the environment's preset.
        start: an agent whose network is trained further, with a new buffer and new schedules.
        callback: called after each evaluation with the steps taken and that entry of the history.
        progress: called then with the steps taken and the steps in all.
        checkpoint: called then with a `Checkpoint`.
        resume: a checkpoint of a run with the same arguments. It ends as an unbroken run would.

    Returns:
        The agent at its best evaluation. `agent.final` is the agent at the end.
    """
    evaluated, params = _in_environment(env, params, config, start)
    if not (checkpoint or resume):
        return _drive(evaluated, key, params, callback, progress)
    if checks.is_traced():
        raise ValueError("checkpoints need an eager call, outside jit and vmap")

    layout = jax.eval_shape(evaluated.init, key, params)
    settings = checkpoints.settings_of(evaluated.rounds, key, params, layout.state)
    options: dict[str, Any] = {}
    if checkpoint:
        options["checkpoint"] = lambda run: checkpoint(checkpoints.capture(run.state, settings))
    if resume:
        training = checkpoints.restore(resume, settings, layout)
        options["start"] = Run.at(key, training, resume.segments)
    return _drive(evaluated, key, params, callback, progress, **options)


def fit(
    key: Array,
    transitions: Mapping[str, Any],
    config: Config | None = None,
    *,
    num_actions: int | None = None,
    start: Agent | None = None,
    callback: Callback | None = None,
    progress: parallel.Progress | None = None,
) -> Agent:
    """Learn Q offline, by `config.steps / config.steps_per_update` updates with one-step targets.

    Args:
        key: decides the initial network and the mini-batches.
        transitions: a dict of "observation" and "next_observation", (n, ...), and of "action",
            "reward" and "terminated", (n,), in any order of rows.
        config: by default `start`'s, or else `Config()`.
        num_actions: by default `start`'s, or else one more than the highest action.
        start: an agent whose network is trained further.
        callback: as in `train`.
        progress: as in `train`.

    Returns:
        The agent after the last update. Its `score` is NaN, since it has played nowhere.
    """
    if num_actions is None and isinstance(start, Agent):
        num_actions = start.num_actions
    recorded, task = recordings.as_steps(transitions, num_actions)
    config = _chosen(config, start, Config())
    if config.method != "dqn":
        raise ValueError(f'recorded transitions need method="dqn", not {config.method!r}')
    setup = _setup(config.replace(n_step=1, every_action=False), task, start)
    evaluated = Evaluated(OfflineQLearning(setup), "compiled")
    return _drive(evaluated, key, recorded, callback, progress)


def _in_environment(
    env: Any, params: Any, config: Config | None, start: Agent | None
) -> tuple[Evaluated, Any]:
    world, params, task = tasks.open_task(env, params)
    config = _chosen(config, start, preset_for(task))
    if isinstance(world, Hosted):
        if config.every_action:
            raise ValueError("every_action needs a gymnax environment, whose state can be copied")
        config = config.replace(num_envs=len(world.envs))
    setup = _setup(config, task, start)

    config, tried = setup.config, task.num_actions if config.every_action else 1
    rows = config.capacity if config.method == "dqn" else config.round_steps
    size = rows * (4 * math.prod(task.observation_shape) + 5) * (1 + tried)
    checks.require_memory(size, f"training with a buffer of {rows:,} steps")
    if isinstance(world, Hosted):
        return Evaluated(HostedQLearning(jax.device_put(setup), world), "host"), None
    return Evaluated(QLearning(setup, world), "compiled"), params


def _chosen(config: Config | None, start: Agent | None, default: Config) -> Config:
    if start is not None and not isinstance(start, Agent):
        raise ValueError(f"start must be an Agent, but is a {type(start).__name__}")
    if config is not None and not isinstance(config, Config):
        raise ValueError(f"config must be a dqn.Config, but is a {type(config).__name__}")
    return config or (start.config if start else default)


def _setup(config: Config, task: Task, start: Agent | None) -> Setup:
    config = config.resolved()
    if start is not None:
        tasks.require_fit(start, task)
        if start.scales.normalize != config.normalize:
            raise ValueError(f"start was trained with normalize={start.scales.normalize}")
        task = task._replace(categories=start.scales.categories)
    return Setup(config, build_network(config, task.num_actions), start, task)


def _drive(
    evaluated: Evaluated,
    key: Array,
    data: Any,
    callback: Callback | None,
    progress: parallel.Progress | None,
    start: Run | None = None,
    checkpoint: Callable[[Run], Any] | None = None,
) -> Agent:
    config, done = evaluated.rounds.setup.config, int(start.steps) if start else 0
    steps = [rounds * config.round_steps for rounds in config.evaluation_rounds[done:]]

    def told(segments: int, _: int) -> None:
        if progress and segments:
            progress(steps[segments], steps[-1])

    return run(
        Algorithm.of(evaluated, evaluated.stepping),
        key,
        data,
        steps=len(steps) - 1,
        callback=callback and (lambda _, metrics: callback(int(metrics["steps"]), metrics)),
        progress=told if progress or parallel.on_cpu() else None,  # which lets Ctrl-C through
        checkpoint=checkpoint,
        every=1,
        start=start,
        history=False,
    ).model
