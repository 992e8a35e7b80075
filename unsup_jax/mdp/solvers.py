"""Solving an MDP and evaluating a policy, each with a bound on the error."""

from typing import Any

import jax
import jax.numpy as jnp

from unsup_jax.core import checks
from unsup_jax.core.precision import in_float64
from unsup_jax.core.record import Record
from unsup_jax.mdp import iteration
from unsup_jax.mdp.bellman import backup, centred, follow, rounding
from unsup_jax.mdp.iteration import MAX_STEPS, Estimate, Goal
from unsup_jax.mdp.problem import MDP, checked, checked_gamma, checked_policy

_METHODS = {
    "auto": iteration.fastest_iteration,
    "value": iteration.value_iteration,
    "policy": iteration.policy_iteration,
    "modified": iteration.modified_policy_iteration,
}


class Solution(Record, saved_as="mdp.Solution"):
    q: Any  # (states, actions)
    values: Any  # (states,)
    policy: Any  # the best action in each state, by `q`
    error_bound: Any  # no entry of `q` or `values` is further than this from the exact one
    steps: Any  # improvements of the values or the policy
    converged: Any

    @property
    def failed(self) -> Any:
        """Whether a traced call met a faulty probability, index, reward or discount."""
        return ~(self.error_bound < float("inf"))

    @property
    def metrics(self) -> dict[str, Any]:
        return {"mean_value": self.values.mean(axis=-1), "error_bound": self.error_bound}


def solve(
    mdp: MDP, gamma: Any, *, method: str = "auto", tol: Any = 0.0, max_steps: Any = MAX_STEPS
) -> Solution:
    """The optimal Q-values, values and policy.

    `method` is "value", "policy" or "modified" policy iteration, or "auto" to choose by size.
    It stops once `error_bound` is down to `tol`, or to what rounding allows.
    """
    checks.require_choice(method, "method", _METHODS)
    return _solve(checked(mdp), _goal(gamma, tol, max_steps), method=method)


def evaluate(
    mdp: MDP, policy: Any, gamma: Any, *, tol: Any = 0.0, max_steps: Any = MAX_STEPS
) -> Solution:
    """The values of a policy: an action for each state, or (states, actions) probabilities.

    The result's `policy` is greedy for these values, and so at least as good as the given one.
    """
    mdp = checked(mdp)
    return _evaluate(mdp, checked_policy(mdp, policy), _goal(gamma, tol, max_steps))


def _goal(gamma: Any, tol: Any, max_steps: Any) -> Goal:
    checks.require_between(tol, "tol", 0)
    checks.require_between(max_steps, "max_steps", 1)
    return Goal(checked_gamma(gamma), tol * 1.0, max_steps)


@in_float64
def _solve(mdp: MDP, goal: Goal, *, method: str) -> Solution:
    estimate = _METHODS[method](mdp, goal, Estimate(jnp.zeros(mdp.num_states)))
    return _solution(mdp, mdp, estimate, goal.gamma)


@in_float64
def _evaluate(mdp: MDP, policy: jax.Array, goal: Goal) -> Solution:
    chain = follow(mdp, policy)
    estimate = iteration.policy_evaluation(chain, goal, Estimate(jnp.zeros(mdp.num_states)))
    return _solution(mdp, chain, estimate, goal.gamma)


def _solution(mdp: MDP, solved: MDP, estimate: Estimate, gamma: jax.Array) -> Solution:
    """The result for `mdp`, given the values of `solved`: itself, or it under one policy."""
    values, error_bound = centred(solved, estimate.values, gamma)
    q = backup(mdp, values, gamma)
    bounded = jnp.where(mdp.rewards == -jnp.inf, 0, q)
    error_bound += jnp.where(jnp.isfinite(bounded).all(), rounding(mdp, bounded), jnp.nan)
    return Solution(
        q=q,
        values=backup(solved, values, gamma).max(axis=1),
        policy=q.argmax(axis=1).astype(jnp.int32),
        error_bound=error_bound,
        steps=jnp.int32(estimate.steps),
        converged=estimate.converged & jnp.isfinite(error_bound),
    )
