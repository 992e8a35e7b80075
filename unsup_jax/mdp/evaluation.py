"""Policy evaluation: the values of a chain, exactly or roughly. A sweep is one backup of it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import run
from unsup_jax.core.record import Record
from unsup_jax.mdp.bellman import SHORT_LIST, backup, solve_linear
from unsup_jax.mdp.convergence import Convergence, converged
from unsup_jax.mdp.model import MDP

FEW_STATES = 500  # up to here a linear solve beats sweeps, even on sparse transitions
FEW_DENSE_STATES = 200
MAX_STEPS = 1_000_000
SWEEPS_AT_ONCE = 4  # between two looks at the error, which costs as much as a sparse sweep
ROUGH_SWEEPS = 48
SLOW_CONTRACTION, SLACK = 0.7, 3  # sweeps that fall behind this pace give way to a linear solve


def exact_values(chain: MDP, guess: Array, gamma: Array, tol: Array) -> Array:
    """Values whose backup brackets the exact ones within `tol`.

    Sweeps are quick where states mix. A linear solve takes as long for any γ, but grows as S³.
    """
    if chain.num_states <= (FEW_DENSE_STATES if chain.successors is None else FEW_STATES):
        return solve_linear(chain, gamma)
    if chain.successors is not None:
        return _iterate(Sweeps(guess, _sweep_of(chain, gamma), gamma, tol), chain).values
    unpaid = chain.replace(rewards=jnp.zeros_like(chain.rewards))
    kept = _plain_sweep(unpaid, gamma, (~chain.terminal).astype(guess.dtype))
    found = _iterate(Aggregation(guess, kept, gamma, tol), chain, until=_converged_or_slow)
    solved = found.convergence.converged
    return jax.lax.cond(solved, lambda: found.values, lambda: solve_linear(chain, gamma))


def rough_values(chain: MDP, guess: Array, gamma: Array, tol: Array) -> Array:
    """Values after a few sweeps, which end early within `tol`."""
    sweeps = Sweeps(guess, _sweep_of(chain, gamma), gamma, tol)
    return _iterate(sweeps, chain, ROUGH_SWEEPS // SWEEPS_AT_ONCE).values


class Estimate(Record):
    values: Array
    convergence: Convergence
    pace: Array | float = jnp.inf  # the largest error at which `Aggregation` is still worth while


class Sweeps(Record):
    """Iterative policy evaluation."""

    guess: Array
    sweep: Callable[[Array], Array]
    gamma: Array
    tol: Array

    def init(self, key: None, chain: MDP) -> Estimate:
        return Estimate(self.guess, Convergence.start())

    def step(self, key: None, state: Estimate, chain: MDP) -> tuple[Estimate, Info]:
        values = jax.lax.fori_loop(0, SWEEPS_AT_ONCE, lambda _, v: self.sweep(v), state.values)
        discount = self.gamma**SWEEPS_AT_ONCE  # with which so many backups act as one
        now = state.convergence.update(chain, state.values, values, discount, self.tol)
        return Estimate(values, now), now.info

    def result(self, state: Estimate, chain: MDP) -> Estimate:
        return state


class Aggregation(Record):
    """Sweeps that each shift all states but the terminal ones alike, to a mean residual of 0.

    A common offset is the error that plain sweeps remove most slowly. This is iterative
    aggregation with a single group.
    """

    guess: Array
    kept: Array  # (states,): how much of such a shift a backup keeps
    gamma: Array
    tol: Array

    def init(self, key: None, chain: MDP) -> Estimate:
        return Estimate(self.guess, Convergence.start())

    def step(self, key: None, state: Estimate, chain: MDP) -> tuple[Estimate, Info]:
        values, inner = _plain_sweep(chain, self.gamma, state.values), ~chain.terminal
        now = state.convergence.update(chain, state.values, values, self.gamma, self.tol)
        shift = (values - state.values).sum(where=inner) / (1 - self.kept).sum(where=inner)
        values = jnp.where(now.converged | chain.terminal, values, values + shift * self.kept)
        pace = jnp.minimum(SLOW_CONTRACTION * state.pace, SLACK * now.error)
        return Estimate(values, now, pace), now.info | {"slow": now.error > pace}

    def result(self, state: Estimate, chain: MDP) -> Estimate:
        return state


def _converged_or_slow(info: Info) -> Array:
    return info["converged"] | info["slow"]


def _iterate(
    method: Record, chain: MDP, steps: int = MAX_STEPS, until: Callable[[Info], Array] = converged
) -> Estimate:
    algorithm = Algorithm.of(method)
    return run(
        algorithm, None, chain, steps=steps, until=until, history=False, keep_all=False
    ).model


def _sweep_of(chain: MDP, gamma: Array) -> Callable[[Array], Array]:
    """A chain's `backup`, from values to values, laid out for a long loop."""
    if chain.successors is None or chain.successors.shape[-1] > SHORT_LIST:
        return Partial(_plain_sweep, chain, gamma)
    chances = jnp.where(chain.terminal, 0, gamma * chain.probabilities[:, 0].T)
    successors = chain.successors[:, 0].T.astype(jnp.uint32)  # spares each lookup a sign test
    return Partial(_listed_sweep, chain.rewards[:, 0], chances, successors)


def _plain_sweep(chain: MDP, gamma: Array, values: Array) -> Array:
    return backup(chain, values, gamma)[:, 0]


def _listed_sweep(rewards: Array, chances: Array, successors: Array, values: Array) -> Array:
    pairs = zip(chances, successors, strict=True)
    return rewards + sum(chance * values.at[state].get(mode="clip") for chance, state in pairs)
