"""Entry: checking recorded transitions."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from unsup_jax.core import checks
from unsup_jax.dqn.state import Steps, Task

FIELDS = "observation", "action", "reward", "next_observation", "terminated"
MOST_STATES = 4096  # whole numbers beyond this are taken for a quantity, not for an index


def as_steps(transitions: Mapping[str, Any], num_actions: int | None) -> tuple[Steps, Task]:
    """The transitions in the form of a replay buffer, and the shapes of their task."""
    given = transitions if isinstance(transitions, Mapping) else {}
    if missing := [name for name in FIELDS if name not in given]:
        raise ValueError(
            f"transitions must be a dict of {', '.join(FIELDS)}: it lacks {missing[0]}"
        )
    arrays = {name: checks.as_numbers(given[name], name) for name in FIELDS}
    observation, action, reward, reached, terminated = arrays.values()
    if observation.ndim == 0 or observation.size == 0:
        raise ValueError(f"there are no transitions: observation has shape {observation.shape}")
    for name, array in arrays.items():
        expected = observation.shape if "observation" in name else observation.shape[:1]
        if array.shape != expected:
            raise ValueError(f"{name} must have shape {expected}, but has {array.shape}")
        checks.require_finite(array, name)
    checks.as_indices(terminated + 0, "terminated", 2, ["row"])

    if num_actions is None and isinstance(action, jax.core.Tracer):
        raise ValueError("num_actions sets a shape, so it must be given where actions are traced")
    action = checks.as_indices(action + 0, "action", num_actions, ["row"])
    num_actions = checks.require_count(num_actions or action.max() + 1, "num_actions")
    columns: tuple[Any, ...] = (
        observation.astype(np.float32),
        action,
        np.ones(len(action), bool),  # the next row need not be the next step
        reward.astype(np.float32)[:, None],
        reached.astype(np.float32)[:, None],
        terminated.astype(bool)[:, None],
    )
    return Steps(*columns), Task(
        "", observation.shape[1:], num_actions, _categories(observation, reached)
    )


def _categories(*observations: Any) -> int:
    """How many states there are, if each observation is one index, and else 0."""
    if any(each.ndim > 1 or each.dtype.kind not in "iu" for each in observations):
        return 0
    if any(isinstance(each, jax.core.Tracer) for each in observations):
        raise ValueError("states given as indices set a shape: where they are traced, use one-hot")
    low, high = np.min(observations), np.max(observations)
    return int(high) + 1 if low >= 0 and high < MOST_STATES else 0
