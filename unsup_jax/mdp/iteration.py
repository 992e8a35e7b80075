"""Value iteration, policy iteration, and the modified policy iteration that lies between them.

Each step evaluates the greedy policy and backs its values up. The three differ only in how well
they evaluate: by the one backup that Q holds already, exactly, or by a few sweeps.
"""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from unsup_jax.core.algorithm import Info
from unsup_jax.core.record import Record, static
from unsup_jax.mdp.bellman import backup, bracket, follow, rounding
from unsup_jax.mdp.convergence import Convergence
from unsup_jax.mdp.evaluation import FEW_STATES, exact_values, rough_values
from unsup_jax.mdp.model import MDP, Solution

Method = Literal["auto", "value", "policy", "modified"]

ROUGH = 0.01  # the share of the error that a rough evaluation may leave


class State(Record, saved_as="mdp.iteration.State"):
    values: Array  # (states,)
    q: Array  # (states, actions), their backup
    best: Array  # (states,), its maximum
    steps: Array
    convergence: Convergence


class Iteration(Record):
    gamma: Array
    tol: Array
    start: Array | None  # values to begin with, in place of zeros
    method: Method = static()

    def init(self, key: Array | None, mdp: MDP) -> State:
        if self.start is None:
            values, q = jnp.zeros(mdp.num_states), jnp.array(mdp.rewards, float)
        else:
            values = jnp.array(self.start, float)
            q = backup(mdp, values, self.gamma)
        return State(values, q, q.max(axis=1), jnp.int32(0), Convergence.start())

    def step(self, key: Array | None, state: State, mdp: MDP) -> tuple[State, Info]:
        method = fastest(mdp) if self.method == "auto" else self.method
        values, policy = state.best, state.q.argmax(axis=1)
        chain = mdp if method == "value" or mdp.num_actions == 1 else follow(mdp, policy)
        if method == "policy":
            values = exact_values(chain, values, self.gamma, self.tol / 2)
        elif method == "modified":
            _, error = bracket(mdp, values - state.values, self.gamma)
            values = rough_values(chain, values, self.gamma, ROUGH * error)

        q = backup(mdp, values, self.gamma)
        best = q.max(axis=1)
        now = state.convergence.update(mdp, values, best, self.gamma, self.tol)
        if method == "policy":
            gain = best - jnp.take_along_axis(q, policy[:, None], axis=1)[:, 0]
            now = now.replace(converged=now.converged | (gain <= rounding(mdp, values)).all())
        return State(values, q, best, state.steps + 1, now), now.info

    def result(self, state: State, mdp: MDP) -> Solution:
        """The middle of the range in which the exact values lie."""
        shift, error = bracket(mdp, state.best - state.values, self.gamma)
        error += 2 * rounding(mdp, abs(state.values) + abs(shift)) / (1 - self.gamma)
        q = state.q + jnp.where(mdp.stops, 0, self.gamma * shift)
        return solution(mdp, q, q.max(axis=1), error, state.steps, state.convergence.converged)


def fastest(mdp: MDP) -> Method:
    return "policy" if mdp.successors is None or mdp.num_states <= FEW_STATES else "modified"


def solution(
    mdp: MDP, q: Array, values: Array, error: Array, steps: Array, converged: Array
) -> Solution:
    """A `Solution` whose bound allows for the rounding of `q`, and is NaN after any fault."""
    bounded = jnp.where(mdp.unavailable, 0, q)
    error += jnp.where(jnp.isfinite(bounded).all(), rounding(mdp, bounded), jnp.nan)
    policy = q.argmax(axis=1).astype(jnp.int32)
    return Solution(q, values, policy, error, steps, converged & jnp.isfinite(error))
