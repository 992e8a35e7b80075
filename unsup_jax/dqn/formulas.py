"""The formulas of Q-learning. Actions lie along the last axis; any axes before it are a batch."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from unsup_jax.core.keys import random_bits

QFunction = Callable[[Array], Array]
"""Maps an observation to a value for every action, in the reward's units."""


class Transition(NamedTuple):
    """What a target is computed from: one step, or n of them with their rewards summed."""

    observation: Array
    action: Array
    reward: Array
    discount: Array  # γⁿ, or 0 where the episode terminated
    next_observation: Array


def epsilon_at(step: ArrayLike, start: float, end: float, length: ArrayLike) -> Array:
    """The linear schedule of ε.

    Args:
        step: steps taken so far, of any shape.
        start: ε at step 0.
        end: ε from step `length` on.
        length: the steps over which ε falls.

    Returns:
        ε, shaped like `step`.
    """
    done = jnp.minimum(step / jnp.maximum(length, 1), 1)
    return start + (end - start) * done


def epsilon_greedy(q: Array, epsilon: ArrayLike, draw: Array) -> Array:
    """The best action, or with probability ε any action.

    Args:
        q: (..., actions).
        epsilon: a number, or (...).
        draw: (...), uniform on [0, 1).

    Returns:
        Actions, (...).
    """
    chex.assert_is_broadcastable(jnp.shape(draw), q.shape[:-1])
    # Given that it fell below ε, draw / ε is uniform again, so one number makes both choices.
    random_action = (draw / epsilon * q.shape[-1]).astype(jnp.int32)
    best_action = jax.lax.argmax(q, q.ndim - 1, jnp.int32)
    return jnp.where(draw < epsilon, jnp.minimum(random_action, q.shape[-1] - 1), best_action)


def explore_epsilon_greedy(key: Array, q: Array, epsilon: ArrayLike) -> Array:
    """The default of `Config.explore`.

    Args:
        key: a random key.
        q: (actions,).
        epsilon: the chance of a random action.

    Returns:
        One action.
    """
    chex.assert_rank(q, 1)
    return epsilon_greedy(q, epsilon, uniform(key, ()))


def td_target(
    reward: Array, discount: Array, next_q: Array, next_q_online: Array | None = None
) -> Array:
    """r + discount · max Q_target(s′, ·).

    Args:
        reward: (...).
        discount: (...): γ, or 0 after termination.
        next_q: (..., actions), by the target network.
        next_q_online: (..., actions). If given, it picks the action that `next_q` values.

    Returns:
        Targets, (...).
    """
    chex.assert_is_broadcastable(jnp.shape(reward), next_q.shape[:-1])
    if next_q_online is not None:
        chex.assert_equal_shape([next_q, next_q_online])
        picked = next_q_online == next_q_online.max(-1, keepdims=True)
        next_q = jnp.where(picked, next_q, -jnp.inf)
    return reward + discount * next_q.max(-1)


def q_learning_target(transition: Transition, online: QFunction, target: QFunction) -> Array:
    """The default of `Config.target` without `double`.

    Args:
        transition: one transition.
        online: the Q-function that is learning.
        target: the target network's.

    Returns:
        The number that Q(observation, action) is fitted to.
    """
    return td_target(transition.reward, transition.discount, target(transition.next_observation))


def double_q_target(transition: Transition, online: QFunction, target: QFunction) -> Array:
    """The default of `Config.target` with `double`: one network picks and the other values.

    Args:
        transition: one transition.
        online: the Q-function that is learning.
        target: the target network's.

    Returns:
        The number that Q(observation, action) is fitted to.
    """
    reached = transition.next_observation
    return td_target(transition.reward, transition.discount, target(reached), online(reached))


def lambda_returns(
    targets: Array, reward: Array, ended: Array, gamma: ArrayLike, trace_decay: ArrayLike
) -> Array:
    """Peng's Q(λ): Gₜ = (1 − λ) yₜ + λ (rₜ + γ Gₜ₊₁), or yₜ where no step follows.

    Args:
        targets: (time, ...), the one-step targets y of consecutive steps.
        reward: (time, ...).
        ended: (time, ...), whether the step was the last of its episode.
        gamma: the discount.
        trace_decay: λ.

    Returns:
        G, (time, ...).
    """
    chex.assert_equal_shape([targets, reward, ended])

    def earlier(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        target, reward, is_last = step
        mixed = (1 - trace_decay) * target + trace_decay * (reward + gamma * later)
        return (jnp.where(is_last, target, mixed),) * 2

    steps = targets, reward, jnp.asarray(ended).at[-1].set(True)
    return jax.lax.scan(earlier, targets[-1], steps, reverse=True)[1]


def td_loss(error: Array, huber: bool = False) -> Array:
    """The default of `Config.loss`: the squared error.

    Args:
        error: Q − target, of any shape.
        huber: whether the cost grows only linearly beyond ±1.

    Returns:
        The cost of each error.
    """
    return 2 * optax.huber_loss(error) if huber else error**2


def soft_update(target: chex.ArrayTree, online: chex.ArrayTree, tau: ArrayLike) -> chex.ArrayTree:
    """Move the target network towards the online one.

    Args:
        target: a network's parameters.
        online: parameters of the same shapes.
        tau: the share of the way.

    Returns:
        τ · online + (1 − τ) · target, for each parameter.
    """
    return optax.incremental_update(online, target, tau)


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """`jax.random.uniform` in one kernel."""
    return jnp.float32(random_bits(key, shape) >> 8) / 2**24
