"""Tuned options for known environments."""

from contextlib import suppress
from typing import Any, get_args

from unsup_jax.core import checks
from unsup_jax.dqn.config import Config, Method
from unsup_jax.dqn.state import Task
from unsup_jax.dqn.tasks import open_task
from unsup_jax.envs.registry import GYMNASIUM, make

SMALL_IMAGE = 48 * 48  # pixels

_PRESETS = {
    "CartPole-v1": Config(
        steps=100_000, round_steps=128, dueling=False, double=False, n_step=5, evaluations=10
    ),
    "Acrobot-v1": Config(
        steps=150_000, learning_rate=2e-3, tau=0.03, epsilon_fraction=0.1, evaluation_episodes=64
    ),
    # Random steps cancel out here, so the car needs runs of them to find the goal.
    "MountainCar-v0": Config(
        steps=100_000, learning_rate=2e-3, tau=0.03, persistence=0.95, evaluation_episodes=32
    ),
    "LunarLander-v3": Config(
        steps=600_000,
        steps_per_update=8,
        round_steps=128,
        gamma=0.995,
        buffer_size=200_000,
        batch_size=128,
        learning_rate=7e-4,
        learning_rate_decay=0.98,
        epsilon_fraction=0.15,
        persistence=0.6,
        evaluation_episodes=32,
    ),
    "Truck-v0": Config(gamma=0.98),
    "Helicopter-v0": Config(steps=300_000, gamma=0.95),
}

_PQN = Config(
    method="pqn",
    steps=1220 * 4096,
    num_envs=128,
    round_steps=4096,
    steps_per_update=64,
    batch_size=128,  # so each step is fitted twice
    warmup_steps=0,
    hidden=(64,),
    layer_norm=True,
    learning_rate=2e-3,
    learning_rate_decay=1.0,
    epsilon_end=0.05,  # with less, an agent may stay for ever on a plateau
    epsilon_fraction=0.1,
    evaluations=40,
    evaluation_episodes=32,
)
_IMAGE_PRESETS = {
    "pqn": _PQN,
    "dqn": Config(
        steps=2_000_000,
        num_envs=32,
        steps_per_update=32,
        round_steps=512,
        warmup_steps=5_000,
        hidden=(128,),
        layer_norm=True,
        tau=0.02,
        double=False,
        epsilon_end=0.05,
        epsilon_fraction=0.1,
        evaluations=5,
        evaluation_episodes=32,
    ),
}
_PQN_FOR_VECTORS = _PQN.replace(
    steps=500_000,
    num_envs=32,
    round_steps=1024,
    steps_per_update=32,
    hidden=(64, 64),
    learning_rate=1e-3,
    epsilon_end=0.01,
    epsilon_fraction=0.2,
    evaluations=20,
)


def preset(env: Any, method: Method | None = None) -> Config:
    """The options that suit an environment.

    Args:
        env: an id, or a gymnax or Gymnasium environment.
        method: "dqn" or "pqn". By default PQN where observations are small images, else DQN.

    Returns:
        Tuned options for a known id or for small images, and otherwise the defaults.
    """
    if method is not None:
        checks.require_choice(method, "method", get_args(Method))
    if not isinstance(env, str):
        return preset_for(open_task(env, None)[2], method)
    task = Task(env.removeprefix(GYMNASIUM), (), 0)
    if task.name not in _PRESETS:
        with suppress(ValueError):  # the id of nothing, or of nothing with discrete actions
            task = open_task(*make(env))[2]
    return preset_for(task, method)


def preset_for(task: Task, method: Method | None = None) -> Config:
    shape = task.observation_shape
    if len(shape) == 3 and shape[0] * shape[1] <= SMALL_IMAGE:
        return _IMAGE_PRESETS[method or "pqn"]
    return _PQN_FOR_VECTORS if method == "pqn" else _PRESETS.get(task.name, Config())


def textbook() -> Config:
    """DQN with no refinement: replay, mini-batches, squared error, soft updates, ε-greedy.

    Returns:
        Its options.
    """
    return Config(
        num_envs=1,
        round_steps=1,
        dueling=False,
        normalize=False,
        double=False,
        n_step=1,
        buffer_size=10_000,
        learning_rate_decay=0.0,
    )
