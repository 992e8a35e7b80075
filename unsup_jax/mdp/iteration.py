"""Value iteration, policy iteration, and the modified policy iteration that lies between them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from unsup_jax.mdp.bellman import (
    backup,
    bracket,
    centred,
    chain_backup,
    follow,
    rounding,
    solve_linear,
)
from unsup_jax.mdp.problem import MDP

MAX_STEPS = 1_000_000
FEW_STATES = 500  # up to here a linear solve beats backups, even on sparse transitions
SWEEPS = 48  # the most backups that modified policy iteration spends on one policy
SWEEPS_AT_ONCE = 4  # between two looks at the error, which costs as much as a sweep
ROUGH = 0.01  # the share of a backup's error that those sweeps may leave
TRIAL_STEPS = 8


class Goal(NamedTuple):
    gamma: Any
    tol: Any
    max_steps: Any


class Estimate(NamedTuple):
    values: jax.Array
    steps: Any = 0
    converged: Any = False
    least_error: Any = jnp.inf
    idle_steps: Any = 0  # since the error was least


def value_iteration(mdp: MDP, goal: Goal, start: Estimate) -> Estimate:
    def improve(estimate: Estimate) -> Estimate:
        values = backup(mdp, estimate.values, goal.gamma).max(axis=1)
        return _advanced(mdp, goal, estimate, values)[0]

    return _repeat(improve, goal, start)


def modified_policy_iteration(mdp: MDP, goal: Goal, start: Estimate) -> Estimate:
    """After each backup, cheaper ones under the greedy policy, which need only be rough."""

    def improve(estimate: Estimate) -> Estimate:
        q = backup(mdp, estimate.values, goal.gamma)
        estimate, error = _advanced(mdp, goal, estimate, q.max(axis=1))
        rough = goal._replace(tol=ROUGH * error, max_steps=SWEEPS // SWEEPS_AT_ONCE)
        start = Estimate(estimate.values, converged=estimate.converged)
        return estimate._replace(values=_sweep(follow(mdp, q.argmax(axis=1)), rough, start).values)

    return _repeat(improve, goal, start)


def policy_iteration(mdp: MDP, goal: Goal, start: Estimate) -> Estimate:
    finer = goal._replace(tol=goal.tol / 2, max_steps=MAX_STEPS)

    def improve(state: tuple[Estimate, jax.Array]) -> tuple[Estimate, jax.Array]:
        estimate, policy = state
        values = policy_evaluation(follow(mdp, policy), finer, Estimate(estimate.values)).values
        q = backup(mdp, values, goal.gamma)
        gain = q.max(axis=1) - jnp.take_along_axis(q, policy[:, None], axis=1)[:, 0]
        better = gain > rounding(mdp, values)
        # Rounding can favour each of two tied actions in turn, but cannot raise values for ever.
        stalled = (estimate.steps > start.steps) & ((values - estimate.values).sum() <= 0)
        converged = stalled | ~better.any()
        improved = estimate._replace(values=values, steps=estimate.steps + 1, converged=converged)
        return improved, jnp.where(better, q.argmax(axis=1), policy)

    greedy = backup(mdp, start.values, goal.gamma).argmax(axis=1)
    return jax.lax.while_loop(lambda state: _goes_on(state[0], goal), improve, (start, greedy))[0]


def fastest_iteration(mdp: MDP, goal: Goal, start: Estimate) -> Estimate:
    """Backups are quick where states mix; linear solves take as long for any γ, but grow as S³."""
    if not _solves_directly(mdp):
        return modified_policy_iteration(mdp, goal, start)
    if mdp.num_states > FEW_STATES:
        trial = goal._replace(max_steps=jnp.minimum(goal.max_steps, TRIAL_STEPS))
        tried = modified_policy_iteration(mdp, trial, start)
        return jax.lax.cond(
            tried.converged, lambda: tried, lambda: policy_iteration(mdp, goal, tried)
        )
    return policy_iteration(mdp, goal, start)


def policy_evaluation(chain: MDP, goal: Goal, start: Estimate) -> Estimate:
    """The values of an MDP with one action."""
    if _solves_directly(chain):
        return Estimate(solve_linear(chain, goal.gamma), start.steps + 1, True)
    estimate = value_iteration(chain, goal, start)
    return estimate._replace(values=centred(chain, estimate.values, goal.gamma)[0])


def _sweep(chain: MDP, goal: Goal, start: Estimate) -> Estimate:
    """Value iteration on an MDP with one action. n backups act as one with the discount γⁿ."""
    backed_up = chain_backup(chain, goal.gamma)
    at_once = goal._replace(gamma=goal.gamma**SWEEPS_AT_ONCE)

    def improve(estimate: Estimate) -> Estimate:
        values = jax.lax.fori_loop(
            0, SWEEPS_AT_ONCE, lambda _, values: backed_up(values), estimate.values
        )
        return _advanced(chain, at_once, estimate, values)[0]

    return _repeat(improve, goal, start)


def _solves_directly(mdp: MDP) -> bool:
    return mdp.successors is None or mdp.num_states <= FEW_STATES


def _advanced(mdp: MDP, goal: Goal, before: Estimate, values: jax.Array) -> tuple[Estimate, Any]:
    """The estimate after a backup, and the error that it reveals. A small one or NaN ends a run."""
    _, error = bracket(mdp, values - before.values, goal.gamma)
    floor = rounding(mdp, values) / (1 - goal.gamma)
    # Rounding can keep the values circling above the floor, so it rises while nothing is gained.
    idle_steps = jnp.where(error < before.least_error, 0, before.idle_steps + 1)
    close = ~(error > jnp.maximum(goal.tol - 3 * floor, floor * (1 + idle_steps / 4)))
    least_error = jnp.minimum(error, before.least_error)
    return Estimate(values, before.steps + 1, close, least_error, idle_steps), error


def _goes_on(estimate: Estimate, goal: Goal) -> jax.Array:
    return jnp.logical_not(estimate.converged) & (estimate.steps < goal.max_steps)


def _repeat(improve: Callable[[Estimate], Estimate], goal: Goal, start: Estimate) -> Estimate:
    return jax.lax.while_loop(lambda estimate: _goes_on(estimate, goal), improve, start)
