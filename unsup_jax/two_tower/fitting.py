"""`fit`: check and scale the input, train the members, and embed every user and item."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.parallel.arrays import as_arrays, sum_by
from unsup_jax.ratings.matrix import Ratings, as_ratings
from unsup_jax.two_tower import training
from unsup_jax.two_tower.model import Config, Model, Side, embed
from unsup_jax.two_tower.scaling import FeatureScale, RatingScale
from unsup_jax.two_tower.training import ITEMS, SIDES, USERS, Data, Optimizer, Pair, State

Start = Callable[[jax.Array], State]
Advance = Callable[[State], State]


def fit(
    key: jax.Array,
    ratings: Ratings,
    user_features: Any = None,
    item_features: Any = None,
    config: Config | None = None,
    *,
    optimizer: Optimizer = None,
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Model:
    """Train two towers on ratings and on features in any units, one row for each index.

    Rows without ratings are scored from their features. A side without features relies on its
    rating history. `options` change fields of `config`; `optimizer` is any optax optimiser, in
    place of AdamW with the config's learning rate and weight decay.
    """
    config = _checked((config or Config()).replace(**options))
    ratings = as_ratings(ratings, implicit=config.loss == "contrastive")
    features = (
        _feature_matrix(user_features, "user", ratings.shape[USERS], config),
        _feature_matrix(item_features, "item", ratings.shape[ITEMS], config),
    )
    _require_memory(features, config)
    traced = checks.is_traced(key, ratings, features, config)
    with jax.ensure_compile_time_eval():  # data that jit closes over is still scaled in float64
        data, counts, scales = _scaled(ratings, features, config)
    rating_scale = data.scale
    # Without the barrier, XLA would work through such data at compile time, slowly.
    data = jax.lax.optimization_barrier(data) if traced else jax.device_put(data)

    validation, keys = training.hold_out(key, data, config)
    histories = training.gather_histories(data, validation.rows, hide=True)
    shared = {"data": data, "histories": histories, "config": config, "optimizer": optimizer}
    start = partial(training.start, **shared)
    advance = partial(training.train_round, validation=validation, **shared)
    train = _train_traced if traced else partial(_train_plainly, progress=progress)
    states = train(start, advance, keys, config)

    histories = training.gather_histories(data, validation.rows, hide=False)
    vectors, averages, converged, failed = _conclude(states, data, histories, config)
    if not traced and failed:
        raise ValueError("training diverged: lower the learning rate")
    users, items = (
        Side(vectors[s], averages[s], counts[s], states.best_weights[s], scales[s]) for s in SIDES
    )
    return Model(
        users=users,
        items=items,
        item_descriptions=histories.descriptions[ITEMS],
        rating_scale=rating_scale,
        seen=ratings.seen,
        config=config,
        history=states.losses[:, 1],
        training_history=states.losses[:, 0],
        converged=converged,
        failed=failed,
    )


def _scaled(
    ratings: Ratings, features: Pair, config: Config
) -> tuple[Data, list[Any], list[FeatureScale]]:
    """What training reads, with each side's numbers of ratings and the scale of its features."""
    indices, values = (ratings.users, ratings.items), as_arrays(ratings.values)
    if config.loss == "rating" and not checks.is_traced(values) and values.min() == values.max():
        raise ValueError(
            f"every rating is {values[0]:g}, which is implicit feedback: use loss='contrastive'"
        )
    ones = np.ones(len(values), np.int32)
    counts = [sum_by(as_arrays(indices[side]), ones, len(features[side])) for side in SIDES]
    scales = [FeatureScale.of(features[side], counts[side] > 0) for side in SIDES]
    scaled = (scales[USERS].apply(features[USERS]), scales[ITEMS].apply(features[ITEMS]))
    shares = counts[ITEMS] / len(values)
    return Data(scaled, indices, values, RatingScale.of(values), shares), counts, scales


def _train_traced(start: Start, advance: Advance, keys: list[jax.Array], config: Config) -> State:
    def train(key: jax.Array) -> State:
        return jax.lax.while_loop(partial(training.is_training, config=config), advance, start(key))

    return _outcome(parallel.map_runs(train, jnp.stack(keys)))


def _train_plainly(
    start: Start,
    advance: Advance,
    keys: list[jax.Array],
    config: Config,
    progress: parallel.Progress | None,
) -> State:
    """The same rounds, with the members on all cores and progress after each round."""

    def advance_unless_stopped(state: State) -> State:
        counters = jax.device_get({"rounds": state.rounds, "since_best": state.since_best})
        return advance(state) if training.is_training(state.replace(**counters), config) else state

    states = [start(key) for key in keys]
    rounds = states[0].losses.shape[1]
    for done in range(1, rounds + 1):
        states = parallel.map_threads(advance_unless_stopped, states)
        if progress:
            progress(done, rounds)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(_outcome, states))


def _outcome(state: State) -> State:
    return state.replace(key=None, optimizer_state=None)


@jax.jit
def _conclude(
    states: State, data: Data, histories: training.Histories, config: Config
) -> tuple[list[jax.Array], list[jax.Array], jax.Array, jax.Array]:
    """Each side's vectors and average vector, and whether training converged or failed."""
    vectors = [
        # The added row of zeros has average features and no history.
        embed(
            weights, config, jnp.pad(x, [(0, 1), (0, 0)]), jnp.pad(sums, [(0, 1), (0, 0), (0, 0)])
        )
        for weights, x, sums in zip(states.best_weights, data.features, histories.sums, strict=True)
    ]
    finite = [jnp.isfinite(leaf).all() for leaf in (states.best_loss, *vectors)]
    failed = ~jnp.stack(finite).all()
    converged = (states.since_best >= config.patience).all() & ~failed
    return [side[:-1] for side in vectors], [side[-1] for side in vectors], converged, failed


def _checked(config: Config) -> Config:
    checks.require_choice(config.loss, "loss", ("rating", "contrastive"))
    checks.require_count(config.rank, "rank", least=2)
    for name in ("members", "steps", "batch_size"):
        checks.require_count(getattr(config, name), name)
    checks.require_between(config.validation_fraction, "validation_fraction", 0, 0.5)
    checks.require_between(config.history_dropout, "history_dropout", 0, 1)
    checks.require_between(config.patience, "patience", 1)
    checks.require_between(config.learning_rate, "learning_rate", 0)
    checks.require_between(config.weight_decay, "weight_decay", 0)
    checks.require_between(config.temperature, "temperature", 1e-4)
    widths = np.atleast_1d(config.hidden).tolist()
    return config.replace(hidden=tuple(checks.require_count(width, "hidden") for width in widths))


def _feature_matrix(features: Any, side: str, count: int, config: Config) -> Any:
    name = f"{side}_features"
    if features is None:
        if not config.use_history:
            raise ValueError(f"with use_history=False, {name} must be given")
        return np.zeros((count, 0))
    matrix = checks.as_matrix(features, name)
    if len(matrix) < count:
        raise ValueError(f"{name} has {len(matrix)} rows, but the ratings have {count} {side}s")
    checks.require_finite(matrix, name)
    return matrix


def _require_memory(features: Pair, config: Config) -> None:
    (users, user_columns), (items, item_columns) = (matrix.shape for matrix in features)
    columns, width = user_columns + item_columns + 6, sum(config.hidden) + config.rank
    per_row = 8 * columns + 2 * config.members * width
    per_member = 16 * columns * width + config.batch_size * 4 * (columns + width)
    if config.loss == "contrastive":
        per_member += 3 * config.batch_size**2
    numbers = (users + items) * per_row + config.members * per_member
    checks.require_memory(4 * numbers, f"training on {users:,} users and {items:,} items")
