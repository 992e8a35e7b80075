"""The algorithm: one batch for a pair of towers, and early stopping around it."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from chex import ArrayTree
from jax import Array

from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import Run, run
from unsup_jax.core.keys import fork, random_bits
from unsup_jax.core.record import Record, static
from unsup_jax.core.trials import restart_key
from unsup_jax.parallel import map_runs
from unsup_jax.two_tower import ids
from unsup_jax.two_tower.batches import Batch, Data, Pair, Validation
from unsup_jax.two_tower.config import ITEMS, SIDES, Config
from unsup_jax.two_tower.ids import Ids
from unsup_jax.two_tower.losses import contrastive_loss, own_loss, rating_loss
from unsup_jax.two_tower.networks import encode, initial_params, tower_input

Optimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]

_LEARNING_RATE, _WEIGHT_DECAY = 5e-3, 0.05


class Learned(Record):
    """What a member's vectors are made from."""

    params: tuple[ArrayTree, ArrayTree]
    ids: Pair | None


class State(Record):
    params: tuple[ArrayTree, ArrayTree]
    optimizer_state: optax.OptState
    average: tuple[ArrayTree, ArrayTree]  # of recent `params` (Polyak), which is less noisy
    ids: Ids | None
    training_loss: Array  # averaged likewise
    steps: Array
    member: Array  # its number, which gives it batches of its own

    @property
    def learned(self) -> Learned:
        return Learned(self.average, self.ids.vectors if self.ids else None)


class Member(Record):
    """One pair of towers."""

    config: Config
    optimizer: Optimizer | None = static()
    given: list[ArrayTree | None]  # the parameters that each side's own module came with
    earlier: Learned | None  # of every member of the model to start from

    def init(self, key: Array, data: Data, member: Array) -> State:
        key, examples, config = fork(key, member), data.examples, self.config
        earlier = jax.tree.map(lambda leaf: jnp.asarray(leaf)[member], self.earlier)
        if earlier is None:
            first = jax.tree.map(lambda rows: rows[:1], (examples.features, data.histories.sums))
            inputs = [tower_input(features, sums)[0] for features, sums in zip(*first, strict=True)]
            params = initial_params(fork(key, 0), inputs, self.given, config)
        else:
            params = earlier.params
        own = None
        if config.id_rank:
            own = Ids.initial(
                fork(key, 1), examples.counts, config.id_rank, earlier and earlier.ids
            )
        loss, steps = jnp.zeros((), examples.values.dtype), jnp.int32(0)
        return State(params, self._transform().init(params), params, own, loss, steps, member)

    def step(self, key: Array, state: State, data: Data) -> tuple[State, Info]:
        config, count = self.config, len(data.examples.values)
        bits = random_bits(fork(key, state.member), (3, config.batch_size))
        rows = data.validation.training_rows(bits[2], count)
        batch = Batch.of(data, rows, bits[:2], config.history_dropout, held_out=False)
        batch_loss = partial(self._batch_loss, batch=batch, data=data)

        def objective(params: tuple[ArrayTree, ArrayTree]) -> tuple[Array, Pair]:
            vectors = self._vectors(params, batch)
            return batch_loss(vectors), vectors

        (loss, vectors), gradient = jax.value_and_grad(objective, has_aux=True)(state.params)
        extras = {"value": loss, "grad": gradient, "value_fn": lambda params: objective(params)[0]}
        updates, optimizer_state = self._transform().update(
            gradient, state.optimizer_state, state.params, **extras
        )
        params = optax.apply_updates(state.params, updates)
        # At first the average forgets fast, so that it is not held back by the random start.
        rate = jnp.maximum(4 / (state.steps + 4), 1 / config.horizon(count))
        average, training_loss = optax.incremental_update(
            (params, loss), (state.average, state.training_loss), rate
        )
        own = state.ids and state.ids.step(batch_loss, vectors, batch, data.examples.counts, config)
        return State(
            params, optimizer_state, average, own, training_loss, state.steps + 1, state.member
        ), {"loss": loss}

    def result(self, state: State, data: Data) -> Learned:
        return state.learned

    def loss(self, state: State, data: Data) -> Array:
        """On the validation rows, or without any on the recent batches."""
        if not data.validation.rows.size:
            return state.training_loss
        return self._validation_losses(state.learned, data).min()

    def id_weight(self, learned: Learned, data: Data) -> Array:
        """The weight of the id vectors that does best on the validation rows."""
        if not data.validation.rows.size:
            return jnp.ones(())
        return jnp.array(ids.WEIGHTS)[self._validation_losses(learned, data).argmin()]

    def _validation_losses(self, learned: Learned, data: Data) -> Array:
        """One for each weight of the id vectors."""

        def losses(held: Validation) -> Array:
            batch = Batch.of(
                data, held.rows, held.noise, self.config.history_dropout, held_out=True
            )
            loss = partial(self._batch_loss, batch=batch, data=data, seen=held.seen)
            towers = self._vectors(learned.params, batch)
            if learned.ids is None:
                return loss(towers)[None]
            joined = partial(ids.beside, towers, ids.rows_of(learned.ids, batch), batch)
            return jax.vmap(lambda weight: loss(joined(weight)))(jnp.array(ids.WEIGHTS))

        return map_runs(losses, data.validation.replace(rows=data.validation.rows.T)).mean(0)

    def _vectors(self, params: tuple[ArrayTree, ArrayTree], batch: Batch) -> Pair:
        users, items = (encode(params[s], batch.inputs[s], s, self.config) for s in SIDES)
        return users, items

    def _batch_loss(
        self, vectors: Pair, batch: Batch, data: Data, seen: Array | None = None
    ) -> Array:
        examples, loss = data.examples, self.config.loss
        if callable(loss):
            return own_loss(loss, *vectors, batch.values, examples.scale)
        if loss == "rating":
            return rating_loss(*vectors, examples.scale.to_cosine(batch.values))
        items = batch.indices[ITEMS]
        shares = examples.counts[ITEMS][items] / len(examples.values)
        return contrastive_loss(*vectors, items, shares, self.config.temperature, seen=seen)

    def _transform(self) -> optax.GradientTransformationExtraArgs:
        rate, decay, chosen = self.config.learning_rate, self.config.weight_decay, self.optimizer
        rate = _LEARNING_RATE if rate is None else rate
        if chosen is None:
            decay = _WEIGHT_DECAY if decay is None else decay
            chosen = optax.flatten(optax.adamw(rate, weight_decay=decay))
        return optax.with_extra_args_support(chosen(rate) if callable(chosen) else chosen)


class Watched(Record):
    state: State
    best: Learned
    best_loss: Array
    since_best: Array  # rounds


class EarlyStopping(Record):
    """An algorithm whose step is a round of a member's batches, and then a validation check.

    The members are the restarts of one run, so they go on all cores or side by side, and each
    stops by itself.
    """

    member: Member
    key: Array  # of the run

    def init(self, key: Array, data: Data) -> Watched:
        numbers = jnp.arange(self.member.config.members, dtype=jnp.int32)
        keys = jax.random.key_data(jax.vmap(restart_key, (None, 0))(self.key, numbers))
        number = numbers[(keys == jax.random.key_data(key)).all(-1).argmax()]  # of this restart
        state = self.member.init(self.key, data, number)
        return Watched(state, state.learned, state.training_loss + jnp.inf, state.steps)

    def step(self, key: Array, watched: Watched, data: Data) -> tuple[Watched, Info]:
        config = self.member.config
        _, steps = config.rounds(len(data.examples.values))
        start = Run.at(self.key, watched.state, watched.state.steps)
        batches = run(
            Algorithm.of(self.member), None, data, steps=steps, start=start, history=False
        )
        state, loss = batches.state, batches.loss
        improved = loss < (watched.best_loss if data.validation.rows.size else jnp.inf)
        best, best_loss = optax.tree.where(
            improved, (state.learned, loss), (watched.best, watched.best_loss)
        )
        since_best = jnp.where(improved, 0, watched.since_best + 1)
        info = {"loss": loss, "training_loss": state.training_loss, "batches": state.steps}
        return Watched(state, best, best_loss, since_best), info | {
            "stop": since_best >= config.patience
        }

    def result(self, watched: Watched, data: Data) -> Learned:
        return watched.best


def should_stop(info: Info) -> Array:
    return info["stop"]


def curves(histories: Info, *, rounds: int) -> tuple[Info, Array]:
    """The losses (members, rounds), NaN once a member has stopped, and whether all have."""

    def padded(losses: Array) -> Array:
        losses = jnp.where(histories["batches"] > 0, losses, jnp.nan)
        return jnp.pad(losses, [(0, 0), (0, rounds - losses.shape[1])], constant_values=jnp.nan)

    losses = {name: padded(histories[name]) for name in ("loss", "training_loss")}
    return losses, histories["stop"].any(1).all()


@jax.jit
def init_members(member: Member, key: Array, data: Data) -> State:
    """Every member's state, along a first axis."""
    numbers = jnp.arange(member.config.members, dtype=jnp.int32)
    return map_runs(lambda number: member.init(key, data, number), numbers)


@jax.jit
def step_members(member: Member, key: Array, states: State, data: Data) -> tuple[State, Info]:
    states, infos = map_runs(lambda state: member.step(key, state, data), states)
    return states, jax.tree.map(jnp.mean, infos)


@jax.jit
def members_losses(member: Member, states: State, data: Data) -> Array:
    return map_runs(lambda state: member.loss(state, data), states)
