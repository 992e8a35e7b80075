"""The replay buffer: a ring in which step t lies at row t mod capacity.

It holds no counter. The loop's own says how many steps are in, and since that one is the same for
every run of a vmap, a write stays one slice and is made in place. Priorities are an array beside
it, or None for uniform replay.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.keys import random_bits
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.formulas import Transition, uniform
from unsup_jax.dqn.state import Steps

Ring = TypeVar("Ring", Steps, Array)

PRIORITY_BLOCK = 32
LEAST_PRIORITY = 1e-4  # in the network's units, so that every row can be drawn again


def empty(capacity: int, shape: tuple[int, ...], tried: int) -> Steps:
    return Steps(
        observation=jnp.zeros((capacity, *shape), jnp.float32),
        action=jnp.zeros(capacity, jnp.int32),
        ended=jnp.zeros(capacity, bool),
        reward=jnp.zeros((capacity, tried), jnp.float32),
        next_observation=jnp.zeros((capacity, tried, *shape), jnp.float32),
        terminated=jnp.zeros((capacity, tried), bool),
    )


def store(buffer: Ring, steps: Ring, first_step: Array) -> Ring:
    """Write one round. The capacity is a whole number of rounds, so a round never wraps."""

    def write(ring: Array, rows: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(ring, rows, first_step % len(ring), 0)

    return jax.tree.map(write, buffer, steps)


def sample(
    key: Array, priorities: Array | None, filled: Array, progress: Array, config: Config
) -> tuple[Array, Array]:
    """The rows of one round's mini-batches, and the weights that undo any bias in drawing them."""
    count = config.round_updates * config.batch_size
    if priorities is None:
        rows = random_bits(key, (count,)) % jnp.uint32(filled)  # randint is slower
        return jnp.int32(rows), jnp.ones(count, jnp.float32)

    # A block is drawn first and then a row in it, which spares a running sum over all rows.
    blocks = jnp.pad(priorities, (0, -len(priorities) % PRIORITY_BLOCK)).reshape(-1, PRIORITY_BLOCK)
    # Draws lie in (0, 1], so the first running sum to reach one belongs to a priority above 0.
    block_draw, row_draw = 1 - uniform(key, (2, count))
    block_ends = blocks.sum(1).cumsum()
    block = jnp.searchsorted(block_ends, block_draw * block_ends[-1])
    row_ends = blocks[block].cumsum(1)
    rows = block * PRIORITY_BLOCK + (row_ends < row_draw[:, None] * row_ends[:, -1:]).sum(1)
    # A running sum in parallel rounds unevenly, which must not let a draw reach the empty rows.
    rows = jnp.minimum(rows, filled - 1)

    exponent = 1 - (1 - config.importance_exponent) * (1 - progress)
    importance = priorities[rows] ** -exponent
    return rows, importance / importance.mean()


def n_step_transitions(
    buffer: Steps, rows: Array, stored: Array | int, config: Config
) -> Transition:
    """The n-step transition from each row, (rows, tried, ...).

    It is shorter where the episode ended, or where the next step has not been taken yet.
    """
    capacity, tried = buffer.reward.shape
    later_steps = (stored - 1 - rows) % capacity

    def extend(ahead: Array, path: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        last, reward, discount = path
        goes_on = ~buffer.ended[last] & (ahead * config.num_envs <= later_steps)
        last = jnp.where(goes_on, (last + config.num_envs) % capacity, last)
        reward += jnp.where(goes_on[:, None], discount * buffer.reward[last], 0)
        return last, reward, jnp.where(goes_on[:, None], discount * config.gamma, discount)

    path = rows, buffer.reward[rows], jnp.full((len(rows), 1), config.gamma)
    last, reward, discount = jax.lax.fori_loop(1, config.n_step, extend, path)
    action = (
        jnp.arange(tried, dtype=jnp.int32) if config.every_action else buffer.action[rows, None]
    )
    return Transition(
        observation=buffer.observation[rows, None].repeat(tried, 1),
        action=jnp.broadcast_to(action, reward.shape),
        reward=reward,
        discount=jnp.where(buffer.terminated[last], 0, discount),
        next_observation=buffer.next_observation[last],
    )


def admit(priorities: Array | None, count: int, first_step: Array) -> Array | None:
    """Give new steps the highest priority that there is, so that each is soon drawn."""
    if priorities is None:
        return None
    highest = jnp.maximum(priorities.max(), LEAST_PRIORITY)
    return store(priorities, jnp.full(count, highest), first_step)


def reprioritize(
    priorities: Array | None, rows: Array, errors: Array, config: Config
) -> Array | None:
    """Give `rows` the priorities that the sizes of their errors earn."""
    if priorities is None:
        return None
    earned = (errors + LEAST_PRIORITY) ** config.priority_exponent
    # A row that was drawn twice takes the higher value, whatever the order of the writes.
    return priorities.at[rows].set(0).at[rows].max(earned)
