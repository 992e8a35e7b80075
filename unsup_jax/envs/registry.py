"""Making an environment from its id. gymnax and Gymnasium are imported only when asked."""

from difflib import get_close_matches
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import jax

if TYPE_CHECKING:
    from gymnax.environments.environment import Environment, EnvParams

    from unsup_jax.mdp import MDP

GYMNASIUM = "gymnasium:"
_OURS = {
    "LunarLander-v3": ("lander", "LunarLander"),
    "Truck-v0": ("truck", "Truck"),
    "Helicopter-v0": ("helicopter", "Helicopter"),
    "MarsRover-v0": ("finite", "MarsRover"),
    "Asterix-MinAtar": ("asterix", "Asterix"),
}


def ids() -> list[str]:
    """The ids of the environments that run inside a compiled program.

    Returns:
        Ours, then gymnax's.
    """
    import gymnax

    return list(dict.fromkeys([*_OURS, *gymnax.registered_envs]))


def make(env_id: str, **options: Any) -> tuple[Any, Any]:
    """An environment and its default parameters.

    Args:
        env_id: one of `ids()`, or else Gymnasium's. "gymnasium:CartPole-v1" is always Gymnasium's.
        options: for the environment's constructor. For gymnax they must be hashable: equal calls
            return the same object, so that programs compiled for one serve the next.

    Returns:
        A gymnax environment and its parameters, or a Gymnasium environment and None.
    """
    import gymnasium

    if env_id in (known := ids()):
        env = _build(env_id, **options)
        return env, env.default_params
    if str(env_id).startswith(GYMNASIUM) or env_id in gymnasium.registry:
        try:
            return gymnasium.make(env_id.removeprefix(GYMNASIUM), **options), None
        except (gymnasium.error.Error, ImportError) as error:
            raise ValueError(f"Gymnasium cannot make {env_id!r}: {error}") from None
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(str(env_id).lower(), by_lower_case, n=1)
    close = [by_lower_case[name] for name in close] or get_close_matches(env_id, gymnasium.registry)
    hint = f"did you mean {close[0]}?" if close else f"try {', '.join(known)}"
    raise ValueError(f"unknown environment {env_id!r}: {hint}")


def from_mdp(mdp: "MDP", start: Any = None) -> tuple["Environment", "EnvParams"]:
    """A finite MDP as an environment with one-hot observations.

    Args:
        mdp: the process.
        start: a state, or each state's probability, (states,). By default any that is not terminal.

    Returns:
        The environment, and its parameters, which hold the MDP's tables.
    """
    from unsup_jax.envs.finite import FiniteEnv

    env = FiniteEnv(mdp, start)
    return env, env.default_params


def is_gymnasium(env: Any) -> bool:
    """Whether `env` keeps its own state and steps on the host, unlike gymnax's."""
    return not hasattr(env, "default_params")


@cache
def _build(env_id: str, **options: Any) -> "Environment":
    import gymnax

    # The first call may come from traced code, whose tracers must not end up in the cache.
    with jax.ensure_compile_time_eval():
        if env_id in _OURS:
            module, name = _OURS[env_id]
            env = getattr(import_module(f"unsup_jax.envs.{module}"), name)(**options)
        else:
            env = gymnax.make(env_id, **options)[0]
    env.made_with = options
    return env
