"""The Bellman equation: its backup, its solution for one policy, and the error that it reveals.

A chain is an MDP with one action: what is left of an MDP once a policy is fixed.
"""

import math
from functools import reduce

import chex
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve

from unsup_jax.mdp.model import MDP
from unsup_jax.parallel import linalg

SHORT_LIST = 16  # successors; so few add up several times faster written out than reduced


def backup(mdp: MDP, values: Array, gamma: Array) -> Array:
    """Q(s, a) = R(s, a) + γ E[V(s′)], or R(s, a) alone in a terminal state."""
    chex.assert_shape(values, (mdp.num_states,))
    if mdp.successors is None:
        expected = jnp.matmul(mdp.probabilities, values, precision="highest")
    else:
        known = jnp.append(values, jnp.nan)  # where any successor out of range is clipped to
        reached = known.at[mdp.successors.astype(jnp.uint32)].get(mode="clip")
        terms = mdp.probabilities * reached
        short = terms.shape[-1] <= SHORT_LIST
        expected = reduce(jnp.add, jnp.unstack(terms, axis=-1)) if short else terms.sum(axis=-1)
    return mdp.rewards + gamma * jnp.where(mdp.stops, 0, expected)


def follow(mdp: MDP, policy: Array) -> MDP:
    """The chain of a policy: an action for each state, or (states, actions) probabilities."""
    chex.assert_shape(policy, (mdp.num_states, mdp.num_actions)[: policy.ndim])
    if policy.ndim == 1:
        states = jnp.arange(mdp.num_states)

        def chosen(table: Array) -> Array:  # from a matrix, or XLA would copy the rows once more
            rows = table.reshape(mdp.rewards.size, -1)
            return rows.at[mdp.num_actions * states + policy].get(mode="clip")[:, None]

        rewards = mdp.rewards.at[states, policy].get(mode="fill")[:, None]
        successors = None if mdp.successors is None else chosen(mdp.successors)
        return MDP(chosen(mdp.probabilities), rewards, mdp.terminal, successors)

    rewards = jnp.where(policy == 0, 0, policy * mdp.rewards).sum(axis=1, keepdims=True)
    weighted = policy[:, :, None] * mdp.probabilities
    if mdp.successors is None:
        return MDP(weighted.sum(axis=1, keepdims=True), rewards, mdp.terminal)
    joined = (mdp.num_states, 1, -1)
    return MDP(weighted.reshape(joined), rewards, mdp.terminal, mdp.successors.reshape(joined))


def solve_linear(chain: MDP, gamma: Array) -> Array:
    """A chain's values: the solution of (I − γP) V = R."""
    chex.assert_shape(chain.rewards, (chain.num_states, 1))
    moves, states = chain.probabilities[:, 0], chain.num_states
    if chain.successors is not None:
        rows = jnp.arange(states)[:, None]
        moves = jnp.zeros((states, states), moves.dtype).at[rows, chain.successors[:, 0]].add(moves)
    system = jnp.eye(states) - gamma * jnp.where(chain.stops, 0, moves)
    return linalg(_solve_by_rows, system, chain.rewards[:, 0])


def _solve_by_rows(system: Array, right: Array) -> Array:
    """LAPACK stores a matrix by columns, so the transpose is factorised without a copy."""
    return lu_solve(lu_factor(system.T), right, trans=1)


def bracket(mdp: MDP, residual: Array, gamma: Array) -> tuple[Array, Array]:
    """Where the exact values lie, given the Bellman residual max Q − V of some values V.

    They are within the second number of V plus the first. These are MacQueen's bounds, which
    close far sooner than the residual itself vanishes wherever the states mix.
    """
    chex.assert_shape(residual, (mdp.num_states,))
    # An ended episode is one more state, whose value of 0 never changes.
    ended = jnp.where(mdp.terminal.any(), 0, residual[0])
    low, high = jnp.minimum(residual.min(), ended), jnp.maximum(residual.max(), ended)
    return (high + low) / (2 * (1 - gamma)), (high - low) / (2 * (1 - gamma))


def rounding(mdp: MDP, values: Array) -> Array:
    """The size of the rounding error in one backup of `values`."""
    outcomes = mdp.probabilities.shape[-1]
    return (1 + math.sqrt(outcomes) / 4) * jnp.finfo(values.dtype).eps * jnp.abs(values).max()
