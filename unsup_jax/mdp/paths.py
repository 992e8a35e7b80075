"""Entry: sampled paths through an MDP, and their returns."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.precision import unshared
from unsup_jax.mdp import sampling
from unsup_jax.mdp.model import MDP
from unsup_jax.mdp.picking import pick
from unsup_jax.mdp.problem import checked, checked_gamma, checked_policy, checked_start
from unsup_jax.mdp.sampling import Path


def returns(rewards: ArrayLike, gamma: ArrayLike) -> Array:
    """The return Σ γᵗ rₜ from each step on.

    Args:
        rewards: (..., steps).
        gamma: The discount.

    Returns:
        (..., steps).
    """
    return _returns(_checked_rewards(rewards), checked_gamma(gamma))


def discounted_return(rewards: ArrayLike, gamma: ArrayLike) -> Array:
    """The return Σ γᵗ rₜ of a whole path.

    Args:
        rewards: (..., steps).
        gamma: The discount.

    Returns:
        (...).
    """
    paid = _checked_rewards(rewards)
    return (paid * checked_gamma(gamma) ** np.arange(paid.shape[-1])).sum(axis=-1)


def rollout(
    key: Array, mdp: MDP, policy: ArrayLike, *, steps: int, start: ArrayLike | None = None
) -> Path:
    """Follow a policy.

    Args:
        key: For many paths, vmap over it.
        mdp: From `dense` or `sparse`.
        policy: An action for each state (states,), or probabilities (states, actions).
        steps: The path's length.
        start: A state, or each state's probability; by default any state that is not terminal.

    Returns:
        A `Path` of arrays (steps,).
    """
    mdp, steps = checked(mdp), checks.require_count(steps, "steps")
    tables = unshared((mdp, checked_policy(mdp, policy), checked_start(mdp, start)))
    dtype = jax.dtypes.canonicalize_dtype(float)
    # Narrowing a large table would take longer than the path.
    with nullcontext() if parallel.is_traced() else jax.enable_x64(parallel.has_float64()):
        return _rollout(key, *tables, steps, dtype)


@jax.jit
def step(key: Array, mdp: MDP, state: Array, action: Array) -> tuple[Array, Array, Array]:
    """Take one step.

    Args:
        key: Decides the next state.
        mdp: From `dense` or `sparse`.
        state: An index.
        action: An index. An unavailable action pays -inf and leaves the state as it is.

    Returns:
        The next state, the reward for leaving `state`, and whether that ended the episode.
    """
    return sampling.transition(mdp, state, action, 1 - jax.random.uniform(key))


def draw(key: Array, chances: Array) -> Array:
    """An index with the given probabilities; out of range if they are NaN."""
    return pick(jnp.asarray(chances), 1 - jax.random.uniform(key))


def _checked_rewards(rewards: ArrayLike) -> Array:
    paid = checks.as_numbers(rewards, "rewards")
    if paid.ndim == 0 or paid.shape[-1] == 0:
        raise ValueError(f"rewards must hold at least one step, but has shape {paid.shape}")
    checks.require_finite(paid, "rewards")
    return paid * 1.0


_returns = jax.jit(sampling.returns)


@partial(jax.jit, static_argnums=(4, 5))
def _rollout(
    key: Array, mdp: MDP, policy: Array, start: Array, steps: int, dtype: DTypeLike
) -> Path:
    path = sampling.path(key, mdp, policy, start, steps)
    return path.replace(rewards=path.rewards.astype(dtype))
