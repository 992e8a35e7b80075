"""Entry: `algorithm`, and `fit`, which runs its members with early stopping."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.driver import run
from unsup_jax.core.record import Record
from unsup_jax.ratings.matrix import Ratings
from unsup_jax.two_tower import preparing, training
from unsup_jax.two_tower.batches import Data
from unsup_jax.two_tower.config import ITEMS, SIDES, Config
from unsup_jax.two_tower.model import Model, Side, embed_all
from unsup_jax.two_tower.networks import params_in
from unsup_jax.two_tower.preparing import Raw, Scales
from unsup_jax.two_tower.training import EarlyStopping, Learned, Member, Optimizer, State


def fit(
    key: Array,
    ratings: Ratings,
    user_features: ArrayLike | None = None,
    item_features: ArrayLike | None = None,
    config: Config | None = None,
    *,
    optimizer: Optimizer | None = None,
    start: Model | None = None,
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Model:
    """Train two towers, and keep each member where its validation loss was lowest.

    Args:
        key: decides the first weights and the batches.
        ratings: `Ratings`, or a SciPy sparse matrix.
        user_features, item_features: (rows, columns) in any units, with a row for each index.
            Rows without ratings are scored from these. A side without any relies on its history.
        config: the options. By default those of `start`, with the default number of steps.
        optimizer: in place of AdamW, an optax optimiser, which is used as given, or a function
            from the learning rate to one.
        start: an earlier model, whose towers, id vectors and scaling are trained on.
        progress: called with (rounds done, rounds in all) in an eager call.
        **options: fields of `config` to change.

    Returns:
        The model, with a vector for every user and item.
    """
    method = _Ensemble.of(config, optimizer, start, options)
    data = method.prepare((ratings, user_features, item_features))
    config = method.member.config
    rounds, _ = config.rounds(len(data.examples.values))
    trained = run(
        Algorithm.of(EarlyStopping(method.member, key)),
        key,
        data,
        steps=rounds,
        restarts=config.members,
        until=training.should_stop,
        progress=progress,
    )
    members = trained.states
    history, stopped = parallel.on_host(training.curves, trained.histories, rounds=rounds)
    model = method.model(members.best, data, history, members.best_loss, stopped)
    if not parallel.is_traced() and model.failed:
        raise ValueError("training diverged: lower the learning rate")
    return model


def algorithm(
    config: Config | None = None,
    *,
    optimizer: Optimizer | None = None,
    start: Model | None = None,
    **options: Any,
) -> Algorithm:
    """Two towers as `init`, `step` and `result`, on (ratings, user features, item features).

    A step is one batch for each member, and its info holds their mean loss on it. These are the
    batches that `fit` takes with the same key. Restarts are ranked on the validation rows.

    Args:
        config, optimizer, start, **options: as for `fit`. `steps` and `patience` are for `fit`
            alone: `run` has its own `steps` and `until`.

    Returns:
        An `Algorithm` whose state has a first axis for the members, and whose result is a `Model`.
    """
    return Algorithm.of(_Ensemble.of(config, optimizer, start, options))


class _Ensemble(Record):
    member: Member
    scales: Scales | None  # of the model to start from

    @classmethod
    def of(
        cls, config: Config | None, optimizer: Optimizer | None, start: Model | None, options: dict
    ) -> "_Ensemble":
        if start is not None and not isinstance(start, Model):
            raise ValueError(f"start must be a two-tower model, but is a {type(start).__name__}")
        config = config or (start.config.replace(steps=None) if start else Config())
        config = preparing.checked(config.replace(**options), optimizer, start)
        given = [params_in(config.tower(side)) for side in SIDES]
        if start is None:
            return cls(Member(config, optimizer, given, None), None)
        scales = start.users.scale, start.items.scale, start.rating_scale
        return cls(Member(config, optimizer, given, start.learned), scales)

    def prepare(self, data: Raw | Data) -> Data:
        if isinstance(data, Data):
            return data
        return preparing.prepare(data, self.member.config, self.scales)

    def init(self, key: Array, data: Raw | Data) -> State:
        return training.init_members(self.member, key, self.prepare(data))

    def step(self, key: Array, states: State, data: Raw | Data) -> tuple[State, Info]:
        return training.step_members(self.member, key, states, self.prepare(data))

    def loss(self, states: State, data: Raw | Data) -> Array:
        return training.members_losses(self.member, states, self.prepare(data)).mean()

    def result(self, states: State, data: Raw | Data) -> Model:
        data = self.prepare(data)
        losses = training.members_losses(self.member, states, data)
        history = {"loss": losses[:, None], "training_loss": states.training_loss[:, None]}
        return self.model(states.learned, data, history, losses, False)

    def model(
        self, learned: Learned, data: Data, history: Info, losses: Array, stopped: Array | bool
    ) -> Model:
        """Every user and item embedded, now with the validation rows in their histories."""
        config, examples = self.member.config, data.examples
        histories = preparing.histories_of(examples, data.validation, config, hide=False)
        vectors, averages, is_sound = embed_all(self.member, learned, data, histories)
        sides = vectors, averages, examples.counts, learned.params, data.feature_scales
        users, items = map(Side, *sides)
        converged, failed = parallel.on_host(_status, is_sound, losses, stopped)
        return Model(
            users=users,
            items=items,
            item_descriptions=histories.descriptions[ITEMS],
            rating_scale=examples.scale,
            seen=data.seen,
            config=config.replace(steps=config.most_steps(len(examples.values))),
            history=history["loss"],
            training_history=history["training_loss"],
            converged=converged,
            failed=failed,
        )


def _status(is_sound: Array, losses: Array, stopped: Array) -> tuple[Array, Array]:
    """Whether training converged, and whether it failed."""
    failed = ~(is_sound & jnp.isfinite(losses).all())
    return stopped & ~failed, failed
