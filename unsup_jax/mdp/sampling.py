"""Drawing steps and paths from an MDP, and adding up their rewards."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.record import Record
from unsup_jax.mdp.model import MDP

BLOCK = 32  # a longer list is searched by its blocks' sums, since a running sum is slow


class Path(Record):
    """One entry for each step. After the episode's end the state stays and the reward is 0."""

    states: Array
    actions: Array
    rewards: Array
    active: Array  # whether the step belongs to the episode


def pick(chances: Array, level: Array) -> Array:
    """An index with the given `chances`, for a uniform `level`; out of range if they are NaN.

    An index whose chance is 0 is never the answer, however the sums round.
    """
    chex.assert_rank([chances, level], [1, 0])
    if len(chances) <= 2 * BLOCK:
        index, _ = _locate(chances, level)
    else:
        blocks = jnp.pad(chances, (0, -len(chances) % BLOCK)).reshape(BLOCK, -1)
        block, level = _locate(blocks.sum(axis=0), level)
        index = block + blocks.shape[1] * _locate(blocks[:, block], level)[0]
    return jnp.where(jnp.isnan(chances[0]), len(chances), index).astype(jnp.int32)


def transition(mdp: MDP, state: Array, action: Array, level: Array) -> tuple[Array, Array, Array]:
    """The next state at a uniform `level`, the reward, and whether the episode has ended."""
    chances = mdp.probabilities[state, action]
    outcome = pick(chances, level)
    reached = outcome if mdp.successors is None else mdp.successors[state, action, outcome]
    ended, reward = mdp.terminal[state], mdp.rewards[state, action]
    known = (state >= 0) & (state < mdp.num_states) & (action >= 0) & (action < mdp.num_actions)
    drawn = chances.at[outcome].get(mode="fill") > 0
    stays = ended | (reward == -jnp.inf)
    return (
        jnp.where(stays, state, reached),
        jnp.where(known & (stays | drawn), reward, jnp.nan),
        ended,
    )


def path(key: Array, mdp: MDP, policy: Array, start: Array, steps: int) -> Path:
    """Follow `policy` from a state drawn with the chances `start`."""
    chex.assert_shape(start, (mdp.num_states,))

    def advance(carry: tuple[Array, Array], levels: Array) -> tuple[tuple[Array, Array], Path]:
        state, active = carry
        action = policy[state] if policy.ndim == 1 else pick(policy[state], levels[0])
        reached, reward, ended = transition(mdp, state, action, levels[1])
        return (reached, active & ~ended), Path(state, action, jnp.where(active, reward, 0), active)

    levels = jax.random.uniform(key, (1 + steps, 2), jnp.float32)
    return jax.lax.scan(advance, (pick(start, levels[0, 0]), jnp.bool(True)), levels[1:])[1]


def returns(rewards: Array, gamma: Array) -> Array:
    """The return Σ γᵗ rₜ from each step on. Time is the last axis."""

    def add(later: Array, reward: Array) -> tuple[Array, Array]:
        total = reward + gamma * later
        return total, total

    by_time = jnp.moveaxis(rewards, -1, 0).astype(float)
    _, totals = jax.lax.scan(add, jnp.zeros_like(by_time[0]), by_time, reverse=True)
    return jnp.moveaxis(totals, 0, -1)


def _locate(chances: Array, level: Array) -> tuple[Array, Array]:
    """The entry in which the share `level` of the total is reached, and how far into it."""
    sums = jnp.where(chances > 0, jnp.cumsum(chances), -1)
    target = level.clip(0, 1) * sums.max()
    index = jnp.argmax((sums >= target) & (chances > 0))
    return index, 1 - (sums[index] - target) / chances[index]
