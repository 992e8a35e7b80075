"""Drawing steps and paths from an MDP, and adding up their rewards."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.record import Record
from unsup_jax.mdp.model import MDP
from unsup_jax.mdp.picking import pick, picker


class Path(Record):
    """One entry for each step. After the episode's end the state stays and the reward is 0."""

    states: Array
    actions: Array
    rewards: Array
    active: Array  # whether the step belongs to the episode


def transition(mdp: MDP, state: Array, action: Array, level: Array) -> tuple[Array, Array, Array]:
    """The next state at a uniform `level`, the reward, and whether the episode has ended."""
    return _arrive(mdp, state, action, pick(mdp.probabilities[state, action], level))


def path(key: Array, mdp: MDP, policy: Array, start: Array, steps: int) -> Path:
    """Follow `policy` from a state drawn with the chances `start`."""
    chex.assert_shape(start, (mdp.num_states,))
    states, rows = jnp.arange(mdp.num_states), jnp.arange(mdp.rewards.size)
    table, is_random = mdp.probabilities.reshape(len(rows), -1), policy.ndim == 2
    pick_action = picker(policy, states, steps) if is_random else lambda state, _: policy[state]
    pick_outcome = picker(table, rows if is_random else mdp.num_actions * states + policy, steps)

    def advance(state: Array, levels: Array) -> tuple[Array, Array]:
        action = pick_action(state, levels[0])
        outcome = pick_outcome(mdp.num_actions * state + action if is_random else state, levels[1])
        return _arrive(mdp, state, action, outcome)[0], jnp.stack([state, action, outcome])

    levels = jax.random.uniform(key, (1 + steps, 2), jnp.float32)
    states, actions, outcomes = lax.scan(advance, pick(start, levels[0, 0]), levels[1:])[1].T
    _, rewards, ended = jax.vmap(_arrive, (None, 0, 0, 0))(mdp, states, actions, outcomes)
    active = jnp.append(True, ~ended[:-1])  # a terminal state is never left
    return Path(states, actions, jnp.where(active, rewards, 0), active)


def returns(rewards: Array, gamma: Array) -> Array:
    """The return Σ γᵗ rₜ from each step on. Time is the last axis."""

    def add(later: Array, reward: Array) -> tuple[Array, Array]:
        total = reward + gamma * later
        return total, total

    by_time = jnp.moveaxis(rewards, -1, 0).astype(float)
    _, totals = jax.lax.scan(add, jnp.zeros_like(by_time[0]), by_time, reverse=True)
    return jnp.moveaxis(totals, 0, -1)


def _arrive(mdp: MDP, state: Array, action: Array, outcome: Array) -> tuple[Array, Array, Array]:
    reached = outcome if mdp.successors is None else mdp.successors[state, action, outcome]
    ended, reward = mdp.terminal[state], mdp.rewards[state, action]
    known = (state >= 0) & (state < mdp.num_states) & (action >= 0) & (action < mdp.num_actions)
    drawn = mdp.probabilities.at[state, action, outcome].get(mode="fill") > 0
    stays = ended | (reward == -jnp.inf)
    reward = jnp.where(known & (stays | drawn), reward, jnp.nan)
    return jnp.where(stays, state, reached), reward, ended
