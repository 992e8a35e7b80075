"""Sampled paths through an MDP, and their returns."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax.core import checks
from unsup_jax.core.record import Record
from unsup_jax.mdp.problem import MDP, checked, checked_gamma, checked_policy, checked_start


class Path(Record):
    """One entry for each step. After the episode's end the state stays and the reward is 0."""

    states: jax.Array
    actions: jax.Array
    rewards: jax.Array
    active: jax.Array  # whether the step belongs to the episode


def returns(rewards: Any, gamma: Any) -> jax.Array:
    """The return Σ γᵗ rₜ from each step on. Time is the last axis."""
    return _returns(_checked_rewards(rewards), checked_gamma(gamma))


def discounted_return(rewards: Any, gamma: Any) -> Any:
    """The return Σ γᵗ rₜ of a whole path. Time is the last axis."""
    rewards = _checked_rewards(rewards)
    return (rewards * checked_gamma(gamma) ** np.arange(rewards.shape[-1])).sum(axis=-1)


def rollout(key: jax.Array, mdp: MDP, policy: Any, *, steps: int, start: Any = None) -> Path:
    """Follow a policy for `steps` steps. For many paths, vmap over the key.

    `start` is a state or each state's probability; by default any state that is not terminal.
    """
    mdp, steps = checked(mdp), checks.require_count(steps, "steps")
    return _rollout(key, mdp, checked_policy(mdp, policy), checked_start(mdp, start), steps)


@jax.jit
def step(key: jax.Array, mdp: MDP, state: Any, action: Any) -> tuple[jax.Array, ...]:
    """A sampled next state, the reward for leaving `state`, and whether that ended the episode."""
    chances = mdp.probabilities[state, action]
    outcome = draw(key, chances)
    reached = outcome if mdp.successors is None else mdp.successors[state, action, outcome]
    ended = mdp.terminal[state]
    known = (state >= 0) & (state < mdp.num_states) & (action >= 0) & (action < mdp.num_actions)
    reward = jnp.where(known & (ended | (chances.sum() > 0)), mdp.rewards[state, action], jnp.nan)
    return jnp.where(ended, state, reached), reward, ended


def draw(key: jax.Array, chances: jax.Array) -> jax.Array:
    """An index with the given probabilities; out of range if they are NaN."""
    index = jax.random.choice(key, len(chances), p=chances)
    return jnp.where(jnp.isnan(chances[0]), len(chances), index).astype(jnp.int32)


def _checked_rewards(rewards: Any) -> Any:
    rewards = checks.as_numbers(rewards, "rewards")
    if rewards.ndim == 0 or rewards.shape[-1] == 0:
        raise ValueError(f"rewards must hold at least one step, but has shape {rewards.shape}")
    checks.require_finite(rewards, "rewards")
    return rewards * 1.0


@jax.jit
def _returns(rewards: jax.Array, gamma: jax.Array) -> jax.Array:
    def add(later: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = reward + gamma * later
        return total, total

    by_time = jnp.moveaxis(rewards, -1, 0).astype(float)
    _, totals = jax.lax.scan(add, jnp.zeros_like(by_time[0]), by_time, reverse=True)
    return jnp.moveaxis(totals, 0, -1)


@partial(jax.jit, static_argnames="steps")
def _rollout(key: jax.Array, mdp: MDP, policy: jax.Array, start: jax.Array, steps: int) -> Path:
    def advance(carry: tuple, keys: jax.Array) -> tuple[tuple, Path]:
        state, active = carry
        action = policy[state] if policy.ndim == 1 else draw(keys[0], policy[state])
        reached, reward, ended = step(keys[1], mdp, state, action)
        return (reached, active & ~ended), Path(state, action, jnp.where(active, reward, 0), active)

    start_key, key = jax.random.split(key)
    first = draw(start_key, start), jnp.bool(True)
    return jax.lax.scan(advance, first, jax.random.split(key, 2 * steps).reshape(steps, 2))[1]
