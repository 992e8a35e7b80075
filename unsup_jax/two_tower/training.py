"""Training one pair of towers, a round of steps at a time, with a validation check after each."""

import math
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from unsup_jax.core.keys import fork, random_bits
from unsup_jax.core.record import Record
from unsup_jax.parallel import jit_for_threads
from unsup_jax.two_tower import history
from unsup_jax.two_tower.losses import contrastive_loss, rating_loss
from unsup_jax.two_tower.model import Config, Tower, tower_input
from unsup_jax.two_tower.scaling import RatingScale

USERS, ITEMS = SIDES = (0, 1)
_ROUND_STEPS = (20, 200)  # a round is one pass over the ratings, within these bounds
_VALIDATION_BATCHES = 32  # at most; more rows would cost time and tell little more

Pair = tuple[Any, Any]  # for the users and for the items
Optimizer: TypeAlias = optax.GradientTransformation | None


class Data(Record):
    features: Pair  # scaled
    indices: Pair  # of each rating
    values: Any
    scale: RatingScale
    item_shares: Any  # of all ratings


class Histories(Record):
    descriptions: Pair
    sums: Pair


class Validation(Record):
    """One random row from each of equal stretches of the ratings, a choice that needs no sort."""

    rows: Any  # (batch size, batches), ascending; there may be no batches
    noise: Any  # (batches, 2, batch size), which decides history dropout

    def training_rows(self, bits: jax.Array, count: int) -> jax.Array:
        """Random bits turned into rows, out of `count`, that are not held out."""
        held = self.rows.ravel()
        rows = (bits % (count - len(held))).astype(held.dtype)
        if not len(held):
            return rows
        stretch = jnp.minimum(rows // (count // len(held) - 1), len(held) - 1)
        return rows + stretch + (rows + stretch >= held[stretch])


class State(Record):
    key: jax.Array
    weights: Pair
    optimizer_state: Any
    best_weights: Pair
    best_loss: Any
    since_best: Any  # rounds
    rounds: Any
    losses: Any  # (2, most rounds): training and validation


@jax.jit
def hold_out(key: jax.Array, data: Data, config: Config) -> tuple[Validation, list[jax.Array]]:
    """The validation rows, and a key for each member."""
    count = len(data.values)
    wanted = int(count * config.validation_fraction)
    batches = min(-(-wanted // config.batch_size), _VALIDATION_BATCHES)
    size = min(wanted // max(batches, 1), config.batch_size)
    stretch = count // max(batches * size, 1)
    key, *keys = (fork(key, branch) for branch in range(config.members + 1))
    bits = random_bits(key, (batches, 3, size))
    starts = stretch * jnp.arange(batches * size).reshape(size, batches)
    return Validation(starts + (bits[:, 2].T % stretch).astype(int), bits[:, :2]), keys


@jax.jit
def gather_histories(data: Data, hidden: jax.Array, hide: bool) -> Histories:
    """Every user's and item's history, without the rows `hidden` if `hide` is true."""
    deviations, counts = data.scale.deviations(data.values), [len(x) for x in data.features]
    index = [
        jnp.where(hide, data.indices[side].at[hidden].set(counts[side]), data.indices[side])
        for side in SIDES
    ]
    users, items = (history.describe(data.features[s], index[s], deviations) for s in SIDES)
    sums = (
        history.add_up(counts[USERS], index[USERS], index[ITEMS], deviations, items),
        history.add_up(counts[ITEMS], index[ITEMS], index[USERS], deviations, users),
    )
    return Histories((users, items), sums)


def schedule(ratings: int, config: Config) -> tuple[int, int]:
    """The most rounds, and the steps in each."""
    fewest, most = _ROUND_STEPS
    one_pass = min(max(ratings // config.batch_size, fewest), most)
    rounds = -(-config.steps // one_pass)
    return rounds, config.steps // rounds


@partial(jax.jit, static_argnames="optimizer")
def start(
    key: jax.Array, data: Data, histories: Histories, config: Config, optimizer: Optimizer
) -> State:
    key, weights_key = fork(key, 0), fork(key, 1)
    inputs = [tower_input(data.features[s][:1], histories.sums[s][:1], config) for s in SIDES]
    weights = _random_weights(weights_key, Tower(config.hidden, config.rank), inputs)
    losses = jnp.full((2, schedule(len(data.values), config)[0]), jnp.nan, data.values.dtype)
    zero, infinity = jnp.int32(0), jnp.array(jnp.inf, losses.dtype)
    optimizer_state = _or_default(optimizer, config).init(weights)
    return State(key, weights, optimizer_state, weights, infinity, zero, zero, losses)


def is_training(state: State, config: Config) -> Any:
    return (state.rounds < state.losses.shape[1]) & (state.since_best < config.patience)


@partial(jit_for_threads, static_argnames="optimizer", donate_argnames="state")
def train_round(
    state: State,
    data: Data,
    histories: Histories,
    validation: Validation,
    config: Config,
    optimizer: Optimizer,
) -> State:
    """Take a round of steps, and validate the mean of their weights, which is less noisy."""
    steps, transform = schedule(len(data.values), config)[1], _or_default(optimizer, config)
    batch_loss = partial(_batch_loss, data=data, histories=histories, config=config)

    def step(carry: tuple, bits: jax.Array) -> tuple[tuple, jax.Array]:
        weights, optimizer_state, mean = carry
        batch = validation.training_rows(bits[2], len(data.values))
        loss_of = partial(batch_loss, rows=batch, noise=bits[:2], in_history=True)
        loss, gradient = jax.value_and_grad(loss_of)(weights)
        updates, optimizer_state = transform.update(
            gradient, optimizer_state, weights, value=loss, grad=gradient, value_fn=loss_of
        )
        weights = optax.apply_updates(weights, updates)
        return (weights, optimizer_state, optax.tree.add_scale(mean, 1 / steps, weights)), loss

    bits = random_bits(fork(state.key, state.rounds), (steps, 3, config.batch_size))
    carry = (state.weights, state.optimizer_state, optax.tree.zeros_like(state.weights))
    (weights, optimizer_state, mean), losses = jax.lax.scan(step, carry, bits)

    if validation.rows.size:
        batches = (validation.rows.T, validation.noise)
        loss = jax.lax.map(lambda batch: batch_loss(mean, *batch, in_history=False), batches).mean()
        improved = loss < state.best_loss
    else:
        loss = losses.mean()
        improved = jnp.isfinite(loss)
    return state.replace(
        weights=weights,
        optimizer_state=optimizer_state,
        best_weights=optax.tree.where(improved, mean, state.best_weights),
        best_loss=jnp.where(improved, loss, state.best_loss),
        since_best=jnp.where(improved, 0, state.since_best + 1),
        rounds=state.rounds + 1,
        losses=state.losses.at[:, state.rounds].set(jnp.stack([losses.mean(), loss])),
    )


def _batch_loss(
    weights: Pair,
    rows: jax.Array,
    noise: jax.Array,
    *,
    in_history: bool,
    data: Data,
    histories: Histories,
    config: Config,
) -> jax.Array:
    """The loss on some ratings. Those that are `in_history` are first taken out of it."""
    values, index = data.values[rows], [column[rows] for column in data.indices]

    def vectors(side: int, other: int) -> Any:
        sums = histories.sums[side][index[side]]
        if in_history:
            rated = histories.descriptions[other][index[other]]
            sums -= history.terms(data.scale.deviations(values), rated)
        dropped = noise[side] / 2.0**32 < config.history_dropout
        sums = jnp.where(dropped[:, None, None], 0, sums)
        x = tower_input(data.features[side][index[side]], sums, config)
        return Tower(config.hidden, config.rank).apply(weights[side], x)

    users, items = vectors(USERS, ITEMS), vectors(ITEMS, USERS)
    if config.loss == "rating":
        return rating_loss(users, items, data.scale.to_cosine(values))
    shares = data.item_shares[index[ITEMS]]
    return contrastive_loss(users, items, index[ITEMS], shares, config.temperature)


def _or_default(optimizer: Optimizer, config: Config) -> optax.GradientTransformationExtraArgs:
    default = optax.flatten(optax.adamw(config.learning_rate, weight_decay=config.weight_decay))
    return optax.with_extra_args_support(optimizer or default)


def _random_weights(key: jax.Array, tower: Tower, inputs: list[jax.Array]) -> Pair:
    """LeCun-uniform kernels and small biases, from one draw: flax's one for each compiles slowly.

    The biases give an input of zeros a direction too.
    """
    zeros = optax.tree.zeros_like(tuple(jax.eval_shape(tower.init, key, x) for x in inputs))
    flat, unflatten = ravel_pytree(zeros)
    noise = unflatten(random_bits(key, flat.shape).astype(flat.dtype) / 2.0**31 - 1)
    return jax.tree.map(lambda x: x * (math.sqrt(3 / len(x)) if x.ndim == 2 else 0.1), noise)
