"""The Bellman equation: its backup, its solution for one policy, and the error that it reveals."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from unsup_jax.core.precision import in_float64
from unsup_jax.mdp.problem import MDP
from unsup_jax.parallel.arrays import linalg

SHORT_LIST = 16  # successors; so few add up several times faster written out than reduced


@in_float64
def backup(mdp: MDP, values: jax.Array, gamma: Any) -> jax.Array:
    """Q(s, a) = R(s, a) + γ E[V(s′)], or R(s, a) alone in a terminal state."""
    if values.shape != (mdp.num_states,):
        raise ValueError(f"values must have shape {(mdp.num_states,)}, not {values.shape}")
    if mdp.successors is None:
        expected = jnp.matmul(mdp.probabilities, values, precision="highest")
    else:
        reached = values.at[mdp.successors].get(mode="fill", wrap_negative_indices=False)
        terms = mdp.probabilities * reached
        short = terms.shape[-1] <= SHORT_LIST
        expected = reduce(jnp.add, jnp.unstack(terms, axis=-1)) if short else terms.sum(axis=-1)
    return mdp.rewards + gamma * jnp.where(mdp.unused, 0, expected)


def chain_backup(chain: MDP, gamma: Any) -> Callable[[jax.Array], jax.Array]:
    """The backup of an MDP with one action, from values to values, laid out for a long loop."""
    if chain.successors is None or chain.successors.shape[-1] > SHORT_LIST:
        return lambda values: backup(chain, values, gamma)[:, 0]
    chances = jnp.where(chain.terminal, 0, gamma * chain.probabilities[:, 0].T)
    successors = chain.successors[:, 0].T.astype(jnp.uint32)  # spares each lookup a sign test
    return lambda values: (
        chain.rewards[:, 0]
        + sum(
            chance * values.at[successor].get(mode="clip")
            for chance, successor in zip(chances, successors, strict=True)
        )
    )


def follow(mdp: MDP, policy: jax.Array) -> MDP:
    """The MDP whose only action is to follow `policy`."""
    if policy.ndim == 1:

        def chosen(table: jax.Array) -> jax.Array:
            return table.at[jnp.arange(mdp.num_states), policy].get(mode="fill")[:, None]

        successors = None if mdp.successors is None else chosen(mdp.successors)
        return MDP(chosen(mdp.probabilities), chosen(mdp.rewards), mdp.terminal, successors)

    rewards = jnp.where(policy == 0, 0, policy * mdp.rewards).sum(axis=1, keepdims=True)
    weighted = policy[:, :, None] * mdp.probabilities
    if mdp.successors is None:
        return MDP(weighted.sum(axis=1, keepdims=True), rewards, mdp.terminal)
    joined = (mdp.num_states, 1, -1)
    return MDP(weighted.reshape(joined), rewards, mdp.terminal, mdp.successors.reshape(joined))


def solve_linear(chain: MDP, gamma: jax.Array) -> jax.Array:
    """The values of an MDP with one action: the solution of (I − γP) V = R."""
    moves, states = chain.probabilities[:, 0], chain.num_states
    if chain.successors is not None:
        rows = jnp.arange(states)[:, None]
        moves = jnp.zeros((states, states), moves.dtype).at[rows, chain.successors[:, 0]].add(moves)
    system = jnp.eye(states) - gamma * jnp.where(chain.terminal[:, None], 0, moves)
    return linalg("solve", system, chain.rewards[:, 0])


def bracket(mdp: MDP, change: jax.Array, gamma: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where the exact values lie, given the `change` that a backup makes to some values V.

    They are within the second number of V plus the first. These are MacQueen's bounds, which
    close far sooner than the change itself vanishes wherever the states mix.
    """
    # An ended episode is one more state, whose value of 0 never changes.
    ended = jnp.where(mdp.terminal.any(), 0, change[0])
    low, high = jnp.minimum(change.min(), ended), jnp.maximum(change.max(), ended)
    return (high + low) / (2 * (1 - gamma)), (high - low) / (2 * (1 - gamma))


def centred(mdp: MDP, values: jax.Array, gamma: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The middle of the range in which the exact values lie, and how far off it can be."""
    shift, error = bracket(mdp, backup(mdp, values, gamma).max(axis=1) - values, gamma)
    values += shift
    return values, error + 2 * rounding(mdp, values) / (1 - gamma)


def rounding(mdp: MDP, values: jax.Array) -> jax.Array:
    """The size of the rounding error in one backup of `values`."""
    outcomes = mdp.probabilities.shape[-1]
    return (1 + math.sqrt(outcomes) / 4) * jnp.finfo(values.dtype).eps * jnp.abs(values).max()
