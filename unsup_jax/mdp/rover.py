"""Entry: the Mars rover: states in a row, with a prize at each end."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from unsup_jax.core import checks
from unsup_jax.mdp.model import MDP
from unsup_jax.mdp.problem import sparse


def mars_rover(
    misstep: float | Array = 0.0, rewards: Sequence[float] | Array = (100, 0, 0, 0, 0, 40)
) -> MDP:
    """A row of states in which action 0 goes left and 1 right. Both ends are terminal.

    Args:
        misstep: The chance of going the other way.
        rewards: One for each state, (states,).

    Returns:
        The MDP.
    """
    checks.require_between(misstep, "misstep", 0, 1)
    rewards = checks.as_numbers(rewards, "rewards")
    states = np.arange(len(rewards))
    # For each action, the step that was meant and then the misstep.
    successors = np.clip(states[:, None, None] + np.array([[-1, 1], [1, -1]]), 0, states[-1])
    meant = np.broadcast_to([1.0, 0.0], successors.shape)
    probabilities = (1 - misstep) * meant + misstep * (1 - meant)
    return sparse(successors, probabilities, rewards, (states == 0) | (states == states[-1]))
