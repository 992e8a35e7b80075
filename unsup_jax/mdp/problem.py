"""An MDP's tables, and the checks on them, on policies and on the discount.

Concrete values are checked on the host and refused by name. Traced ones cannot be, so a faulty
probability, index or discount becomes NaN, which the solvers report as `failed`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.core import checks
from unsup_jax.core.record import Record
from unsup_jax.parallel.blocks import ALIGNMENT, aligned_empty

SUM_TOLERANCE = 1e-5  # allows for float32's rounding
AXES = "state", "action"


class MDP(Record, saved_as="mdp.MDP"):
    """A finite MDP. Build one with `dense` or `sparse`."""

    probabilities: Any  # (states, actions, outcomes)
    rewards: Any  # (states, actions), paid on leaving the state
    terminal: Any  # (states,); the episode ends after this state's reward
    successors: Any = None  # each outcome's state; None when outcome i is state i

    @property
    def num_states(self) -> int:
        return self.probabilities.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.probabilities.shape[-2]

    @property
    def unused(self) -> Any:
        """(states, actions): where nothing follows, since the state or the action is ruled out."""
        return self.terminal[:, None] | (self.rewards == -np.inf)


def dense(probabilities: Any, rewards: Any, terminal: Any = None) -> MDP:
    """An MDP in which `probabilities[s, a, t]` is the chance that action a leads from s to t.

    `rewards` has shape (states,) or (states, actions). `terminal` is a boolean mask or a list of
    states; their probabilities are not used.
    """
    return checked(MDP(probabilities, rewards, terminal))


def sparse(successors: Any, probabilities: Any, rewards: Any, terminal: Any = None) -> MDP:
    """An MDP in which action a leads from s to `successors[s, a, i]` with `probabilities[s, a, i]`.

    Pad a short list with any state at probability 0. The rest is as in `dense`.
    """
    return checked(MDP(probabilities, rewards, terminal, successors))


def checked(mdp: MDP) -> MDP:
    """The MDP with its tables in full shape, and probabilities that sum to 1 to the last digit."""
    probabilities = _as_floats(mdp.probabilities, "probabilities")
    shape = probabilities.shape
    if len(shape) != 3 or 0 in shape or (mdp.successors is None and shape[0] != shape[2]):
        last = "states" if mdp.successors is None else "successors"
        raise ValueError(f"probabilities must have shape (states, actions, {last}), not {shape}")

    rewards = _as_floats(mdp.rewards, "rewards")
    if rewards.shape not in (shape[:1], shape[:2]):
        raise ValueError(f"rewards must have shape {shape[:1]} or {shape[:2]}, not {rewards.shape}")
    rewards = rewards.reshape(shape[0], -1) + np.zeros(shape[1], rewards.dtype)
    _check_rewards(rewards)

    successors = mdp.successors
    if successors is not None:
        successors = checks.as_indices(successors, "successors", shape[0], AXES)
        if successors.shape != shape:
            raise ValueError(f"successors must have shape {shape}, not {successors.shape}")

    terminal = _as_mask(mdp.terminal, shape[0])
    unused = terminal[:, None] | (rewards == -np.inf)
    probabilities = _normalized(probabilities, "probabilities", unused)
    return MDP(probabilities, rewards, terminal, successors)


def checked_policy(mdp: MDP, policy: Any) -> Any:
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
    allowed = ~taken | (mdp.rewards != -np.inf)
    if not isinstance(allowed, jax.core.Tracer) and not allowed.all():
        _, place = checks.first_fault(allowed, AXES)
        raise ValueError(f"the policy takes an unavailable action, whose reward is -inf,{place}")
    return policy


def checked_start(mdp: MDP, start: Any) -> Any:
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


def checked_gamma(gamma: Any) -> Any:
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
    totals = np.where(valid, totals, 1)
    exact = abs(totals - 1).max() <= 4 * np.finfo(float).eps
    if exact and not chances.ctypes.data % ALIGNMENT:  # so that no solver has to copy the table
        return chances
    return np.divide(chances, totals[..., None], out=aligned_empty(chances.shape, chances.dtype))
