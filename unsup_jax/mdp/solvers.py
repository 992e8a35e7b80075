"""Entry: solving an MDP and evaluating a policy, each with a bound on the error."""

from typing import get_args

from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from unsup_jax.core import checks
from unsup_jax.core.algorithm import Algorithm
from unsup_jax.core.driver import ENDLESS, run
from unsup_jax.core.precision import in_float64
from unsup_jax.mdp import bellman
from unsup_jax.mdp.convergence import converged
from unsup_jax.mdp.evaluation import MAX_STEPS
from unsup_jax.mdp.iteration import Iteration, Method, fastest, solution
from unsup_jax.mdp.model import MDP, Solution
from unsup_jax.mdp.problem import checked, checked_gamma, checked_policy, checked_values, rescaled

Start = Solution | ArrayLike | None


def algorithm(
    gamma: ArrayLike, method: Method = "auto", *, tol: ArrayLike = 0.0, start: Start = None
) -> Algorithm:
    """The iteration that `solve` runs, to step by hand or through `uj.run`. Its data is an MDP.

    Args:
        gamma: The discount, at least 0 and below 1.
        method: As in `solve`.
        tol: The error at which a step reports "converged".
        start: An earlier solution, or values (states,), to begin with.

    Returns:
        An algorithm whose result is a `Solution`. A step's "loss" bounds the error of the values,
        but for rounding. It draws nothing, so the key may be None.
    """
    iteration = _iteration(gamma, method, tol, start, None)
    return Algorithm.of(iteration).replace(prepare=_prepared)


def solve(
    mdp: MDP,
    gamma: ArrayLike,
    *,
    method: Method = "auto",
    tol: ArrayLike = 0.0,
    max_steps: ArrayLike = MAX_STEPS,
    start: Start = None,
) -> Solution:
    """The optimal Q-values, values and policy.

    Args:
        mdp: From `dense` or `sparse`.
        gamma: The discount, at least 0 and below 1.
        method: "value", "policy" or "modified" policy iteration, or "auto" to choose by size.
        tol: It stops once `error_bound` is down to this, or to what rounding allows.
        max_steps: The most iterations.
        start: An earlier solution, or values (states,), to begin with.

    Returns:
        A `Solution`: `q` (states, actions), `values` and `policy` (states,), and `error_bound`.
    """
    mdp = checked(mdp)
    checks.require_between(max_steps, "max_steps", 1)
    iteration = _iteration(gamma, method, tol, start, mdp)
    return _solve(mdp, iteration, max_steps, rescale=_is_unscaled(mdp))


def evaluate(
    mdp: MDP,
    policy: ArrayLike,
    gamma: ArrayLike,
    *,
    tol: ArrayLike = 0.0,
    max_steps: ArrayLike = MAX_STEPS,
    start: Start = None,
) -> Solution:
    """The values of a policy.

    Args:
        mdp: From `dense` or `sparse`.
        policy: An action for each state (states,), or probabilities (states, actions).
        gamma: The discount, at least 0 and below 1.
        tol: It stops once `error_bound` is down to this, or to what rounding allows.
        max_steps: The most iterations.
        start: An earlier solution, or values (states,), to begin with.

    Returns:
        A `Solution`, whose `policy` is greedy for these values, and so at least as good.
    """
    mdp = checked(mdp)
    checks.require_between(max_steps, "max_steps", 1)
    iteration = _iteration(
        gamma, "policy" if fastest(mdp) == "policy" else "value", tol, start, mdp
    )
    policy = checked_policy(mdp, policy)
    return _evaluate(mdp, policy, iteration, max_steps, rescale=_is_unscaled(mdp))


@in_float64
def backup(mdp: MDP, values: Array, gamma: Array) -> Array:
    """One Bellman backup: Q(s, a) = R(s, a) + γ E[V(s′)], or R(s, a) alone in a terminal state.

    Args:
        mdp: From `dense` or `sparse`.
        values: V, (states,).
        gamma: The discount.

    Returns:
        Q, (states, actions).
    """
    if values.shape != (mdp.num_states,):
        raise ValueError(f"values must have shape {(mdp.num_states,)}, not {values.shape}")
    return bellman.backup(mdp, values, gamma)


def _iteration(
    gamma: ArrayLike, method: Method, tol: ArrayLike, start: Start, mdp: MDP | None
) -> Iteration:
    checks.require_choice(method, "method", get_args(Method))
    checks.require_between(tol, "tol", 0)
    values = start.values if isinstance(start, Solution) else start
    values = None if values is None else checked_values(mdp, values)
    return Iteration(checked_gamma(gamma), checks.as_numbers(tol, "tol") * 1.0, values, method)


def _is_unscaled(mdp: MDP) -> bool:
    """A table that has stayed on an accelerator is rescaled there, in the solver's precision."""
    return isinstance(mdp.probabilities, Array) and not isinstance(mdp.probabilities, Tracer)


def _prepared(mdp: MDP) -> MDP:
    mdp = checked(mdp)
    return rescaled(mdp) if _is_unscaled(mdp) else mdp


def _iterate(mdp: MDP, iteration: Iteration, steps: Array) -> Solution:
    method, steps = Algorithm.of(iteration), steps.clip(max=ENDLESS)
    return run(method, None, mdp, steps=steps, until=converged, history=False, keep_all=False).model


@in_float64
def _solve(mdp: MDP, iteration: Iteration, steps: Array, *, rescale: bool) -> Solution:
    return _iterate(rescaled(mdp) if rescale else mdp, iteration, steps)


@in_float64
def _evaluate(
    mdp: MDP, policy: Array, iteration: Iteration, steps: Array, *, rescale: bool
) -> Solution:
    mdp = rescaled(mdp) if rescale else mdp
    found = _iterate(bellman.follow(mdp, policy), iteration, steps)
    q = bellman.backup(mdp, found.values, iteration.gamma)
    return solution(mdp, q, found.values, found.error_bound, found.steps, found.converged)
