"""Entry: reading an agent's shapes off an environment, and refusing one that does not suit."""

from contextlib import suppress
from typing import Any

import jax

from unsup_jax.dqn.agent import Agent
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.state import Task
from unsup_jax.envs.hosted import Hosted
from unsup_jax.envs.registry import is_gymnasium
from unsup_jax.envs.simulator import Simulator


def open_task(env: Any, env_params: Any) -> tuple[Simulator | Hosted, Any, Task]:
    """The environment as an agent sees it, its parameters, and its shapes."""
    if isinstance(env_params, Config):
        raise ValueError("params come before the config: pass None for the environment's own")
    if is_gymnasium(env):
        if env_params is not None:
            raise ValueError("a Gymnasium environment takes no params: pass None")
        hosted = Hosted(env)
        shapes = (
            hosted.observation_shape,
            hosted.num_actions,
            hosted.categories,
            hosted.first_action,
        )
        return hosted, None, Task(hosted.name, *shapes)

    from gymnax.environments.spaces import Discrete

    env_params = env.default_params if env_params is None else env_params
    actions = env.action_space(env_params)
    if not isinstance(actions, Discrete):
        raise ValueError(
            f"DQN needs discrete actions, but those of {env.name} are a {type(actions).__name__}"
        )
    categories = 0
    with suppress(NotImplementedError):  # an environment need not describe its observations
        if isinstance(observations := env.observation_space(env_params), Discrete):
            categories = int(observations.n)
    simulator = Simulator(env)
    shape = _first_observation.eval_shape(simulator, env_params).shape
    return simulator, env_params, Task(env.name, shape, int(actions.n), categories)


def require_fit(agent: Agent, task: Task) -> None:
    """Refuse a task whose actions or observations are not those that the agent knows."""
    name = task.name or "the data"
    if agent.num_actions != task.num_actions:
        raise ValueError(
            f"the agent has {agent.num_actions} actions, but {name} has {task.num_actions}"
        )
    if agent.observation_shape != task.observation_shape:
        raise ValueError(
            f"an observation must have shape {agent.observation_shape}, "
            f"but those of {name} have {task.observation_shape}"
        )
    if 0 < agent.scales.categories < task.categories:
        raise ValueError(
            f"the agent knows {agent.scales.categories} states, but {name} has {task.categories}"
        )


@jax.jit
def _first_observation(simulator: Simulator, env_params: Any) -> jax.Array:
    return simulator.reset(jax.random.key(0), env_params)[0]
