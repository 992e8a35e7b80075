"""Entry: building an MDP, and the checks on its tables, on policies and on the discount.

Concrete values are checked on the host and refused by name. Traced ones cannot be, so a faulty
probability, index or discount becomes NaN, which the solvers report as `failed`.
"""

from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax.core import checks
from unsup_jax.mdp.model import MDP
from unsup_jax.parallel import on_cpu
from unsup_jax.parallel.blocks import aligned_empty

SUM_TOLERANCE = 1e-5  # allows for float32's rounding
AXES = "state", "action"
# Their tables are read-only, so they need no second check, which can take longer than a solve.
_BUILT: WeakValueDictionary[int, MDP] = WeakValueDictionary()


def dense(probabilities: ArrayLike, rewards: ArrayLike, terminal: ArrayLike | None = None) -> MDP:
    """An MDP from a full table.

    Args:
        probabilities: (states, actions, states): the chance that action a leads from s to t.
        rewards: (states,) or (states, actions). A reward of -inf marks an unavailable action.
        terminal: A boolean mask (states,), or a list of states.

    Returns:
        The MDP. Terminal states and unavailable actions need no probabilities.
    """
    return _built(probabilities, rewards, terminal, None)


def sparse(
    successors: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    terminal: ArrayLike | None = None,
) -> MDP:
    """An MDP from a list of successors for each state and action.

    Args:
        successors: (states, actions, K) states. Pad a short list with any state at probability 0.
        probabilities: (states, actions, K): the chance of each.
        rewards: As in `dense`.
        terminal: As in `dense`.

    Returns:
        The MDP.
    """
    return _built(probabilities, rewards, terminal, successors)


def checked(mdp: MDP) -> MDP:
    """The MDP with its tables in full shape, and probabilities that sum to 1 to the last digit."""
    if _BUILT.get(id(mdp)) is mdp:
        return mdp
    return _built(mdp.probabilities, mdp.rewards, mdp.terminal, mdp.successors)


@jax.jit
def rescaled(mdp: MDP) -> MDP:
    """`checked` on the device, where a fault becomes NaN."""
    return checked(mdp)


def _built(probabilities: Any, rewards: Any, terminal: Any, successors: Any) -> MDP:
    mdp = _shaped(probabilities, rewards, terminal, successors)
    if not _stays(probabilities):
        mdp = mdp.replace(probabilities=_normalized(mdp.probabilities, "probabilities", mdp.stops))
    elif not _has_no_fault(mdp):
        _built(np.asarray(probabilities), rewards, terminal, jax.device_get(successors))  # raises
    for table in jax.tree.leaves(mdp):
        if isinstance(table, np.ndarray):
            table.flags.writeable = False
    _BUILT[id(mdp)] = mdp
    return mdp


def _shaped(probabilities: Any, rewards: Any, terminal: Any, successors: Any) -> MDP:
    """An MDP of which all but the values in the largest tables is checked."""
    stays = _stays(probabilities)
    probabilities = probabilities if stays else _as_floats(probabilities, "probabilities")
    shape = probabilities.shape
    if len(shape) != 3 or 0 in shape or (successors is None and shape[0] != shape[2]):
        last = "states" if successors is None else "successors"
        raise ValueError(f"probabilities must have shape (states, actions, {last}), not {shape}")

    rewards = _as_floats(rewards, "rewards")
    if rewards.shape not in (shape[:1], shape[:2]):
        raise ValueError(f"rewards must have shape {shape[:1]} or {shape[:2]}, not {rewards.shape}")
    rewards = rewards.reshape(shape[0], -1) + np.zeros(shape[1], rewards.dtype)
    _check_rewards(rewards)

    if successors is not None:
        if not (stays and _stays(successors)):
            successors = _own(checks.as_indices(successors, "successors", shape[0], AXES))
        if successors.shape != shape:
            raise ValueError(f"successors must have shape {shape}, not {successors.shape}")
    return MDP(probabilities, rewards, _as_mask(terminal, shape[0]), successors)


def _stays(table: Any) -> bool:
    """Whether a table is on an accelerator, which then checks it and keeps it as it is."""
    return isinstance(table, Array) and not on_cpu() and not checks.is_traced(table)


@jax.jit
def _has_no_fault(mdp: MDP) -> Array:
    mdp = checked(mdp)
    in_range = mdp.successors is None or (mdp.successors < mdp.num_states).all()
    return in_range & ~jnp.isnan(mdp.probabilities).any()


def _own(table: Any) -> Any:
    """A copy that the caller cannot change, and that a CPU device takes without another."""
    if not isinstance(table, np.ndarray):
        return table
    copy = aligned_empty(table.shape, table.dtype)
    copy[...] = table
    return copy


def checked_policy(mdp: MDP, policy: Any) -> Array:
    """A policy as one action for each state, or as each action's probability in each state."""
    policy = checks.as_numbers(policy, "policy")
    if policy.shape == (mdp.num_states,):
        policy = checks.as_indices(policy * 1, "policy", mdp.num_actions, AXES)  # True is action 1
        taken = policy[:, None] == np.arange(mdp.num_actions)
    elif policy.shape == (mdp.num_states, mdp.num_actions):
        policy = _normalized(_as_floats(policy, "policy"), "the policy's probabilities")
        taken = policy > 0
    else:
        shapes = f"{mdp.rewards.shape[:1]} or {mdp.rewards.shape}"
        raise ValueError(f"policy must have shape {shapes}, not {policy.shape}")
    allowed = ~taken | ~mdp.unavailable
    if not isinstance(allowed, jax.core.Tracer) and not allowed.all():
        _, place = checks.first_fault(allowed, AXES)
        raise ValueError(f"the policy takes an unavailable action, whose reward is -inf,{place}")
    return policy


def checked_start(mdp: MDP, start: Any) -> Array:
    """Each state's chance of being the first: from a state, such chances, or None for any inner."""
    if start is None:
        inner = ~mdp.terminal | mdp.terminal.all()
        return inner / inner.sum()
    start = checks.as_numbers(start, "start")
    if start.ndim == 0:
        start = checks.as_indices(start, "start", mdp.num_states) == np.arange(mdp.num_states)
    if start.shape != (mdp.num_states,):
        raise ValueError(f"start must be a state or {mdp.num_states} probabilities: {start.shape}")
    return _normalized(_as_floats(start, "start"), "the start's probabilities")


def checked_values(mdp: MDP | None, values: ArrayLike) -> Array:
    """Values to start from, for `mdp` if it is known yet."""
    start = _as_floats(values, "start")
    if start.ndim != 1 or (mdp and len(start) != mdp.num_states):
        raise ValueError(f"start must hold one value for each state, but has shape {start.shape}")
    checks.require_finite(start, "start")
    return start


def checked_gamma(gamma: Any) -> Array:
    gamma = _as_floats(gamma, "gamma")
    if gamma.ndim:
        raise ValueError(f"gamma must be one number, not of shape {gamma.shape}: vmap over several")
    valid = (gamma >= 0) & (gamma < 1)
    if isinstance(gamma, jax.core.Tracer):
        return jnp.where(valid, gamma, jnp.nan)
    if not valid:
        raise ValueError(f"gamma must be at least 0 and below 1, but is {gamma}")
    return gamma


def _check_rewards(rewards: Any) -> None:
    """A reward of -inf marks an action as unavailable. Every state needs one that is not."""
    if isinstance(rewards, jax.core.Tracer) or np.isfinite(rewards).all():
        return
    available = rewards != -np.inf
    checks.require_finite(np.where(available, rewards, 0), "rewards")
    if not available.any(axis=1).all():
        _, place = checks.first_fault(available.any(axis=1), AXES)
        raise ValueError(f"no action is available{place}: all its rewards are -inf")


def _as_floats(values: Any, name: str) -> Any:
    values = checks.as_numbers(values, name)
    if isinstance(values, jax.core.Tracer):
        return values.astype(float)
    return values.astype(np.float64, copy=False)


def _as_mask(terminal: Any, states: int) -> Any:
    terminal = checks.as_numbers([] if terminal is None else terminal, "terminal")
    if terminal.shape == (states,):
        return checks.as_indices(terminal * 1, "a terminal mask", 2, AXES) == 1
    if terminal.dtype == bool or terminal.ndim != 1:
        raise ValueError(f"terminal must be {states} booleans or a shorter list of states")
    if isinstance(terminal, jax.core.Tracer):
        return jnp.isin(np.arange(states), terminal)
    return np.isin(np.arange(states), checks.as_indices(terminal, "terminal", states))


def _normalized(chances: Any, name: str, unused: Any = np.False_) -> Any:
    """Distributions along the last axis, rescaled so that rounding cannot act as a discount."""
    if any(isinstance(array, jax.core.Tracer) for array in (chances, unused)):
        totals = chances.sum(axis=-1, keepdims=True)
        valid = (abs(totals - 1) <= SUM_TOLERANCE) & (chances.min(axis=-1, keepdims=True) >= 0)
        return jnp.where(valid, chances / totals, jnp.where(unused, 0, jnp.nan)[..., None])

    # NumPy's own sum and min are slow along a short axis.
    totals = np.einsum("...i->...", chances)
    valid = abs(totals - 1) <= SUM_TOLERANCE
    if not chances.min() >= 0:
        valid &= chances.min(axis=-1) >= 0
    if not (valid | unused).all():
        index, place = checks.first_fault(valid | unused, AXES)
        least = chances[index].min()
        fault = f"hold {least:g}" if least < 0 else f"sum to {totals[index]:.7g}"
        raise ValueError(f"{name}{place} must be at least 0 and sum to 1, but {fault}")
    scaled = aligned_empty(chances.shape, chances.dtype)  # so that no solver has to copy it
    np.divide(chances, np.where(valid, totals, 1)[..., None], out=scaled)
    scaled[~valid] = 0
    return scaled
