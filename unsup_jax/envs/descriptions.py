"""What a saved agent remembers of its environment, so that it can be made again."""

import ast
import hashlib
import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import keystr

from unsup_jax.core.record import Record, static
from unsup_jax.envs.registry import GYMNASIUM, ids, is_gymnasium, make

_PLAIN = bool | int | float | str


class Description(Record, saved_as="envs.descriptions.Description"):
    env_id: str = static()
    options: str = static()  # the arguments of `make`, as a Python literal
    fingerprint: str = static()  # of what those may not capture; empty if `make` built it
    params: dict[str, Array]


def describe(env: Any, params: Any) -> Description | None:
    """The description of an environment that has an id, or else None. `params` may be traced."""
    if is_gymnasium(env):
        if env.spec is None:
            return None
        options = env.spec.kwargs | {"max_episode_steps": env.spec.max_episode_steps}
        options.pop("render_mode", None)
        return Description(GYMNASIUM + env.spec.id, repr(options), _fingerprint(env), {})
    if env.name not in ids():
        return None
    values = {keystr(path): jnp.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(params)}
    if "made_with" in vars(env):
        return Description(env.name, repr(env.made_with), "", values)
    names = inspect.signature(type(env)).parameters
    options = {name: value for name, value in vars(env).items() if isinstance(value, _PLAIN)}
    options = {name: options[name] for name in names if name in options}
    return Description(env.name, repr(options), _fingerprint(env), values)


def remake(agent: Any) -> tuple[Any, Any]:
    """The environment that an agent was trained in.

    Args:
        agent: what `uj.dqn.train` returned, or `uj.load` read.

    Returns:
        The environment and the parameters that training had.
    """
    if not agent.environment:
        raise ValueError("the agent learnt from recorded transitions, and knows no environment")
    if (described := agent.trained_in) is None:
        return make(agent.environment)
    altered = ValueError(
        f"the agent was trained in an altered {agent.environment}, which its id does not make: "
        "pass that environment to uj.dqn.evaluate"
    )
    try:
        options = ast.literal_eval(described.options)
    except (ValueError, SyntaxError):
        raise altered from None
    env, defaults = make(described.env_id, **options)
    places, structure = jax.tree.flatten_with_path(defaults)
    names = [keystr(path) for path, _ in places]
    if described.fingerprint not in ("", _fingerprint(env)) or {*names} != {*described.params}:
        raise altered
    return env, jax.tree.unflatten(structure, [described.params[name] for name in names])


def _fingerprint(env: Any) -> str:
    """Of a Gymnasium environment, its wrappers. Of gymnax's, its class and its constants."""
    if is_gymnasium(env):
        return repr([wrapper.name for wrapper in env.spec.additional_wrappers])
    digest = hashlib.sha256(type(env).__qualname__.encode())
    for name, value in sorted(vars(env).items()):
        is_array = isinstance(value, np.ndarray | Array) and not isinstance(value, jax.core.Tracer)
        if isinstance(value, _PLAIN | tuple) or (is_array and isinstance(value.dtype, np.dtype)):
            digest.update(name.encode() + repr(np.asarray(value, object).tolist()).encode())
    return digest.hexdigest()[:16]
