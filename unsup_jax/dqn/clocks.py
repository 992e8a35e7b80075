"""Time limits that the agent can see (Pardo et al. 2018).

An episode that is cut takes the value of its last observation. If that observation shows the time,
no step is ever taken from its like, so no update corrects its value, which drifts without bound.
The limit is then part of the task, and terminates the episode.
"""

import jax.numpy as jnp
from jax import Array

from unsup_jax.dqn.scales import Scales
from unsup_jax.dqn.state import Steps


def candidates(scales: Scales) -> Array | None:
    """Any feature whose range is followed may be a clock."""
    return jnp.ones_like(scales.high, bool) if scales.normalize and not scales.by_range else None


def end_at_limits(steps: Steps, scales: Scales, clocks: Array | None) -> tuple[Steps, Array | None]:
    """The steps, with cuts as terminations if there is a clock, and the candidates that remain.

    A clock is a feature that, at every cut, lies beyond all values that it had when acted on.
    """
    if clocks is None:
        return steps, None
    is_cut = steps.ended & ~steps.terminated.any(-1)
    last = steps.next_observation[:, :, 0]
    is_usual = (last >= scales.low) & (last <= scales.high)
    clocks &= ~(is_usual & is_cut.reshape(is_cut.shape + (1,) * clocks.ndim)).any((0, 1))
    return steps.replace(terminated=steps.terminated | (is_cut & clocks.any())[..., None]), clocks
