"""The Mars rover: states in a row, with a prize at each end."""

from typing import Any

import numpy as np

from unsup_jax.core import checks
from unsup_jax.mdp.problem import MDP, sparse


def mars_rover(misstep: Any = 0.0, rewards: Any = (100, 0, 0, 0, 0, 40)) -> MDP:
    """Action 0 goes left and 1 right, but with chance `misstep` the other way. Both ends stop."""
    checks.require_between(misstep, "misstep", 0, 1)
    rewards = checks.as_numbers(rewards, "rewards")
    states = np.arange(len(rewards))
    # For each action, the step that was meant and then the misstep.
    successors = np.clip(states[:, None, None] + np.array([[-1, 1], [1, -1]]), 0, states[-1])
    meant = np.broadcast_to([1.0, 0.0], successors.shape)
    probabilities = (1 - misstep) * meant + misstep * (1 - meant)
    return sparse(successors, probabilities, rewards, (states == 0) | (states == states[-1]))
