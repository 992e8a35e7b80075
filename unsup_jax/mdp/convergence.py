"""When repeated backups have gone as far as is asked for, or as rounding allows."""

import jax.numpy as jnp
from jax import Array

from unsup_jax.core.algorithm import Info
from unsup_jax.core.record import Record
from unsup_jax.mdp.bellman import bracket, rounding
from unsup_jax.mdp.model import MDP


class Convergence(Record, saved_as="mdp.convergence.Convergence"):
    error: Array  # how far the values can be from the exact ones, once they are centred
    least_error: Array
    idle_steps: Array  # since the error was least
    converged: Array

    @classmethod
    def start(cls) -> "Convergence":
        unknown = jnp.full((), jnp.inf, float)
        return cls(unknown, unknown, jnp.int32(0), jnp.bool(False))

    def update(
        self, mdp: MDP, values: Array, backed_up: Array, gamma: Array, tol: Array
    ) -> "Convergence":
        """Judge `values` by their backup. An error that is small, or NaN, counts as converged."""
        _, error = bracket(mdp, backed_up - values, gamma)
        floor = rounding(mdp, backed_up) / (1 - gamma)
        # Rounding can keep values circling above the floor, so it rises while nothing is gained.
        idle_steps = jnp.where(error < self.least_error, 0, self.idle_steps + 1)
        converged = ~(error > jnp.maximum(tol - 3 * floor, floor * (1 + idle_steps / 4)))
        return Convergence(error, jnp.minimum(error, self.least_error), idle_steps, converged)

    @property
    def info(self) -> Info:
        return {"loss": self.error, "converged": self.converged}


def converged(info: Info) -> Array:
    """An `until` for `uj.run`.

    Args:
        info: What a step of `algorithm` reports.

    Returns:
        Whether the error is down to `tol`, or to what rounding allows.
    """
    return info["converged"]
