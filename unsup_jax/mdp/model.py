"""An MDP's tables, and what a solver returns."""

import math

import jax.numpy as jnp
from jax import Array

from unsup_jax.core.record import Record


class MDP(Record, saved_as="mdp.MDP"):
    """A finite MDP. Build one with `dense` or `sparse`."""

    probabilities: Array  # (states, actions, outcomes)
    rewards: Array  # (states, actions), paid on leaving the state; -inf for an unavailable action
    terminal: Array  # (states,); the episode ends after this state's reward
    successors: Array | None = None  # each outcome's state; None when outcome i is state i

    @property
    def num_states(self) -> int:
        return self.probabilities.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.probabilities.shape[-2]

    @property
    def unavailable(self) -> Array:
        """(states, actions): whether the action cannot be taken in the state."""
        return self.rewards == -jnp.inf

    @property
    def stops(self) -> Array:
        """(states, actions): whether no state follows, so that the probabilities are not used."""
        return self.terminal[:, None] | self.unavailable


class Solution(Record, saved_as="mdp.Solution"):
    """The values of the best policy, or of a given one, and how exact they are."""

    q: Array  # (states, actions)
    values: Array  # (states,)
    policy: Array  # the best action in each state, by `q`
    error_bound: Array  # no entry of `q` or `values` is further than this from the exact one
    steps: Array  # improvements of the values or the policy
    converged: Array

    @property
    def failed(self) -> Array:
        """Whether a traced call met a faulty probability, index, reward or discount."""
        return ~(self.error_bound < math.inf)

    @property
    def metrics(self) -> dict[str, Array]:
        return {"mean_value": self.values.mean(axis=-1), "error_bound": self.error_bound}
