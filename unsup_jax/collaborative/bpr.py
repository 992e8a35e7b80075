"""Bayesian personalised ranking (Rendle et al. 2009): a picked item should outscore any other.

    loss = −log sigmoid(ŷ(u, picked) − ŷ(u, other)) + (λ/2)(|w_u|² + |x_picked|² + |x_other|²)

The other item is drawn from the whole catalogue, and users are weighted as in implicit ALS. A batch
touches few rows, and AdaGrad, with one rate for each row, updates only those.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative.algebra import beside, einsum, solve, take
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.stages import stage
from unsup_jax.collaborative.task import Task, as_model, starting_vectors
from unsup_jax.core.algorithm import Info
from unsup_jax.core.keys import random_bits
from unsup_jax.core.record import Record
from unsup_jax.parallel import jit_for_threads

REGULARIZATION, LEARNING_RATE = 0.005, 0.07
_BATCH, _FEWEST_BATCHES = 512, 16
_NEWTON_STEPS, _NEWCOMERS_OTHERS = 8, 512


class State(Record, saved_as="collaborative.bpr.State"):
    users: Array  # (users, rank + 1), ending in 1
    items: Array  # (items, rank + 1), ending in the bias
    squares: tuple[Array, Array]  # each user's and item's summed mean squared gradient
    loss: Any = jnp.nan


def init(key: Array, task: Task) -> State:
    start = task.settings.start
    return _start(*starting_vectors(key, task, 0.03), None if start is None else start.item_bias)


def step(key: Array, state: State, task: Task) -> tuple[State, Info]:
    """As many pairs as there are, drawn with replacement."""
    state = _epoch(key, state.replace(loss=0.0), task)
    return state, {"loss": state.loss}


def result(state: State, task: Task) -> Model:
    return as_model(task, _as_factors(state), state.loss, None)


def loss(
    users: Array, picked: Array, others: Array, weights: Array, regularization: Array
) -> Array:
    """Summed over triples of vectors (batch, size), each of which counts `weights` times."""
    margins = einsum("bk,bk->b", users, picked - others)
    squares = einsum("bk,k->b", users**2 + picked**2 + others**2, _is_vector(users))
    return einsum("b,b->", weights, jax.nn.softplus(-margins) + regularization / 2 * squares)


def fit_user(items: Array, picked: Array, weights: Array, regularization: Array) -> Array:
    """The vector of least `loss` for one user, by Newton's method. `items` end in the bias."""
    others = items[:: len(items) // _NEWCOMERS_OTHERS + 1]
    shares = weights[:, None] / (jnp.maximum(weights.sum(), 1) * len(others))
    x, y, ridge = picked[:, :-1], others[:, :-1], regularization * jnp.eye(items.shape[1] - 1)

    def improve(_: Array, w: Array) -> Array:
        wrong = jax.nn.sigmoid(others @ beside(w, 1) - picked @ beside(w, 1)[:, None])
        pull, bend = shares * wrong, shares * jnp.maximum(wrong * (1 - wrong), 0.02)
        cross = x.T @ bend @ y
        hessian = (x.T * bend.sum(1)) @ x + (y.T * bend.sum(0)) @ y - cross - cross.T + ridge
        return w + solve(hessian, (pull.sum(1) @ x - pull.sum(0) @ y - w @ ridge)[:, None])[:, 0]

    return jax.lax.fori_loop(0, _NEWTON_STEPS, improve, jnp.zeros_like(x[0]))


@jit_for_threads
def _epoch(key: Array, state: State, task: Task) -> State:
    ratings, regularization = task.ratings, task.statistics.regularization
    rate = LEARNING_RATE if task.settings.learning_rate is None else task.settings.learning_rate

    def descend(vectors: Array, squares: Array, rows: Array, grad: Array) -> tuple[Array, Array]:
        squares = squares.at[rows].add(
            einsum("bk,bk->b", grad, grad) / grad.shape[1], mode="promise_in_bounds"
        )
        sizes = rate * jax.lax.rsqrt(take(squares, rows))[:, None]
        return vectors.at[rows].add(-sizes * grad, mode="promise_in_bounds"), squares

    def learn(state: State, batch: tuple[Array, ...]) -> tuple[State, None]:
        *rows, weights = batch
        vectors = map(take, (state.users, state.items, state.items), rows)
        value, grads = jax.value_and_grad(loss, (0, 1, 2))(*vectors, weights, regularization)
        users = descend(state.users, state.squares[0], rows[0], grads[0] * _is_vector(grads[0]))
        items = descend(state.items, state.squares[1], rows[1], grads[1])
        items = descend(*items, rows[2], grads[2])
        return State(users[0], items[0], (users[1], items[1]), state.loss + value), None

    bits = random_bits(key, (2, max(len(ratings) // _BATCH, _FEWEST_BATCHES), _BATCH))
    pairs = (bits[0] % len(ratings)).astype(jnp.int32)
    others = (bits[1] % ratings.shape[1]).astype(jnp.int32)
    users = take(ratings.users, pairs)
    weights = jnp.sign(take(ratings.values, pairs)) * take(task.statistics.user_scale**2, users)
    batches = users, take(ratings.items, pairs), others, weights
    state = jax.lax.scan(learn, state.replace(loss=jnp.zeros((), weights.dtype)), batches)[0]
    return state.replace(loss=state.loss / weights.sum())


def _is_vector(rows: Array) -> Array:
    """1 for each coordinate but the last, which has no penalty and of a user is not learned."""
    return (jnp.arange(rows.shape[1]) < rows.shape[1] - 1).astype(rows.dtype)


@stage
def _start(users: Array, items: Array, biases: Array | None) -> State:
    known = jnp.zeros(0) if biases is None else jnp.atleast_1d(biases)
    biases = jnp.concat([known, jnp.zeros(len(items) - len(known))])
    squares = tuple(jnp.full(len(side), 1e-3, side.dtype) for side in (users, items))
    return State(beside(users, 1), beside(items, biases), squares)  # type: ignore[arg-type]


@stage
def _as_factors(state: State) -> Factors:
    return Factors(state.users[:, :-1], state.items[:, :-1], item_bias=state.items[:, -1])
