"""gymnax's Asterix, step for step, without its loop of unknown length.

That loop looks for a free row, and would make an accelerator wait for the host at every step.
"""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments.minatar import asterix


class Asterix(asterix.MinAsterix):
    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple:
        state = asterix.step_agent(_after_spawning(key, state), self.action_set[action])
        state, reward, hit = asterix.step_entities(state)
        state = asterix.step_timers(state, params).replace(time=state.time + 1, terminal=hit)
        info = {"discount": self.discount(state, params)}
        return self.get_obs(state), state, jnp.float32(reward), hit, info


def _after_spawning(key: jax.Array, state: Any) -> Any:
    """When the timer runs out, an enemy or a treasure enters a free row from either side."""
    side_key, kind_key, row_key = jax.random.split(key, 3)
    heads_right = jax.random.choice(side_key, jnp.array([1, 0]))
    is_gold = jax.random.choice(kind_key, jnp.array([1, 0]), p=jnp.array([1 / 3, 2 / 3]))
    rows = jax.random.permutation(row_key, len(state.entities))[1:]  # gymnax skips the first
    is_free = state.entities[rows, 4] == 0
    row = rows[jnp.where(is_free.any(), is_free.argmax(), -1)]
    entity = jnp.array([9 * (1 - heads_right), row + 1, heads_right, is_gold, is_free.any()])
    is_due = state.spawn_timer == 0
    return state.replace(
        entities=jnp.where(is_due, state.entities.at[row].set(entity), state.entities),
        spawn_timer=jnp.where(is_due, state.spawn_speed, state.spawn_timer),
    )
