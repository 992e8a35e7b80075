"""The replay buffer: a ring in which step t lies at row t mod capacity.

It holds no counter. The loop's own says how many steps are in, and since that one is the same for
every run of a vmap, a write stays one slice and is made in place. Priorities are an array beside
it, or None for uniform replay.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.record import Record
from unsup_jax.dqn.config import Config

PRIORITY_BLOCK = 32
LEAST_SURPRISE = 1e-4  # in the network's units, so that every row can be drawn again


class Transition(Record):
    """One step, or many along the first axis.

    The last three fields have an axis for the actions that were tried: the one taken, or all.
    """

    observation: Array
    action: Array
    ended: Array  # by termination or by the time limit
    reward: Array
    next_observation: Array  # where an episode ended, its last one and not the next one's first
    terminated: Array


def empty_buffer(capacity: int, shape: tuple[int, ...], tried: int) -> Transition:
    return Transition(
        observation=jnp.zeros((capacity, *shape), jnp.float32),
        action=jnp.zeros(capacity, jnp.int32),
        ended=jnp.zeros(capacity, bool),
        reward=jnp.zeros((capacity, tried), jnp.float32),
        next_observation=jnp.zeros((capacity, tried, *shape), jnp.float32),
        terminated=jnp.zeros((capacity, tried), bool),
    )


def store(buffer: Any, steps: Any, first_step: Array) -> Any:
    """Write one round. The capacity is a whole number of rounds, so a round never wraps."""

    def write(ring: Array, rows: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(ring, rows, first_step % len(ring), 0)

    return jax.tree.map(write, buffer, steps)


def sample(
    key: Array, priorities: Array | None, steps_done: Array, config: Config
) -> tuple[Array, Array]:
    """The rows of one round's mini-batches, and the weights that undo any bias in drawing them."""
    count = config.round_updates * config.batch_size
    filled = jnp.minimum(steps_done, config.capacity)
    if priorities is None:
        rows = jax.random.bits(key, (count,), jnp.uint32) % jnp.uint32(filled)  # randint is slower
        return jnp.int32(rows), jnp.ones(count, jnp.float32)

    # A block is drawn first and then a row in it, which spares a running sum over all rows.
    blocks = jnp.pad(priorities, (0, -len(priorities) % PRIORITY_BLOCK)).reshape(-1, PRIORITY_BLOCK)
    # Draws lie in (0, 1], so the first running sum to reach one belongs to a priority above 0.
    block_draw, row_draw = 1 - jax.random.uniform(key, (2, count), jnp.float32)
    block_ends = blocks.sum(1).cumsum()
    block = jnp.searchsorted(block_ends, block_draw * block_ends[-1])
    row_ends = blocks[block].cumsum(1)
    rows = block * PRIORITY_BLOCK + (row_ends < row_draw[:, None] * row_ends[:, -1:]).sum(1)
    # A running sum in parallel rounds unevenly, which must not let a draw reach the empty rows.
    rows = jnp.minimum(rows, filled - 1)

    exponent = 1 - (1 - config.importance_exponent) * (1 - config.progress(steps_done))
    importance = priorities[rows] ** -exponent
    return rows, importance / importance.mean()


def look_ahead(
    buffer: Transition, rows: Array, steps_done: Array, config: Config
) -> tuple[Array, Array, Array]:
    """The discounted reward of n steps from each row, the discount on the rest, and its state.

    The sum stops early where the episode ended or where the next step has not been taken yet.
    """
    later_steps = (steps_done - 1 - rows) % config.capacity

    def extend(ahead: Array, path: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        last, reward, discount = path
        goes_on = ~buffer.ended[last] & (ahead * config.num_envs <= later_steps)
        last = jnp.where(goes_on, (last + config.num_envs) % config.capacity, last)
        reward += jnp.where(goes_on[:, None], discount * buffer.reward[last], 0)
        return last, reward, jnp.where(goes_on[:, None], discount * config.gamma, discount)

    path = rows, buffer.reward[rows], jnp.full((len(rows), 1), config.gamma)
    last, reward, discount = jax.lax.fori_loop(1, config.n_step, extend, path)
    return reward, jnp.where(buffer.terminated[last], 0, discount), buffer.next_observation[last]


def admit(priorities: Array | None, count: int, first_step: Array) -> Array | None:
    """Give new steps the highest priority that there is, so that each is soon drawn."""
    if priorities is None:
        return None
    highest = jnp.maximum(priorities.max(), LEAST_SURPRISE)
    return store(priorities, jnp.full(count, highest), first_step)


def reprioritize(
    priorities: Array | None, rows: Array, surprise: Array, config: Config
) -> Array | None:
    if priorities is None:
        return None
    # A row that was drawn twice takes the higher value, whatever the order of the writes.
    return (
        priorities.at[rows]
        .set(0)
        .at[rows]
        .max((surprise + LEAST_SURPRISE) ** config.priority_exponent)
    )
