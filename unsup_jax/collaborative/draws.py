"""Which of a chain's draws to keep, however long it goes on, and their mean as factors."""

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import eigh, orthonormal
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.stages import stage


def burn_in(steps: Array | int) -> Array | int:
    """How many of the first steps give no draw."""
    return steps // 5


@stage
def make_room(ages: Array) -> tuple[Array, Array]:
    """The slot for the next draw, and the step that each slot is then from.

    It replaces a draw of the burn-in, or else the one whose neighbours lie closest together.
    """
    number, order = ages.max() + 1, jnp.argsort(ages)
    chain = jnp.concat([jnp.array([burn_in(number + 1) - 1]), ages[order], number[None]])
    gaps = jnp.where(chain[1:-1] <= chain[0], -1, chain[2:] - chain[:-2])
    slot = order[gaps.argmin()]
    return slot, jnp.where(jnp.arange(len(ages)) == slot, number, ages)


@stage
def after_burn_in(ages: Array) -> tuple[Array, Array]:
    """The slots of those draws from oldest to newest, repeated to fill all, and their number."""
    count = jnp.maximum(jnp.sum(ages >= burn_in(ages.max() + 1)), 1)
    return jnp.argsort(ages)[len(ages) - count + jnp.arange(len(ages)) % count], count


@stage
def summarise(users: Array, items: Array) -> Factors:
    """Factors whose product is close to the mean of the draws' products.

    The draws' own factors rotate, so their mean is meaningless. One step of subspace iteration
    from the last draw finds the mean product's leading directions without forming it.
    """

    def mean_product(left: Array, right: Array, vectors: Array) -> Array:
        def add(total: Array, draw: tuple[Array, Array]) -> tuple[Array, None]:
            return total + draw[0][:, :-1] @ (draw[1][:, :-1].T @ vectors), None

        return jax.lax.scan(add, jnp.zeros_like(left[0, :, :-1]), (left, right))[0] / len(left)

    left = orthonormal(mean_product(users, items, orthonormal(items[-1, :, :-1])))
    right = mean_product(items, users, left)
    powers, rotation = eigh(right.T @ right)
    balance = jnp.maximum(powers, 1e-12) ** 0.25
    biases = users[..., -1].mean(0), items[..., -1].mean(0)
    return Factors(left @ (rotation * balance), right @ (rotation / balance), *biases)
