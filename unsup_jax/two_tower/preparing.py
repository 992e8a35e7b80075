"""Entry: checking the options and the input, and scaling the features in float64."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.ratings.matrix import Ratings, as_ratings
from unsup_jax.two_tower.batches import (
    Data,
    Examples,
    Histories,
    Validation,
    gather_histories,
    hold_out,
    with_seen,
)
from unsup_jax.two_tower.config import ITEMS, SIDES, USERS, Config
from unsup_jax.two_tower.model import Model
from unsup_jax.two_tower.scaling import FeatureScale, RatingScale
from unsup_jax.two_tower.training import Optimizer

Result = TypeVar("Result")
Raw = tuple[Ratings, ArrayLike | None, ArrayLike | None]
Scales = tuple[FeatureScale, FeatureScale, RatingScale]

_SHAPE_OPTIONS = ("rank", "hidden", "members", "use_history", "id_rank", "user_tower", "item_tower")


def checked(config: Config, optimizer: Optimizer | None, start: Model | None) -> Config:
    """`config` with `hidden` as a tuple, or an error that names the option at fault."""
    if not callable(config.loss):
        checks.require_choice(config.loss, "loss", ("rating", "contrastive"))
    for name, least in {"rank": 2, "members": 1, "batch_size": 1, "id_rank": 0}.items():
        checks.require_count(getattr(config, name), name, least=least)
    if config.steps is not None:
        checks.require_count(config.steps, "steps")
    checks.require_between(config.validation_fraction, "validation_fraction", 0, 0.5)
    checks.require_between(config.history_dropout, "history_dropout", 0, 1)
    checks.require_between(config.patience, "patience", 1)
    checks.require_between(config.temperature, "temperature", 1e-4)
    for name in ("learning_rate", "weight_decay", "id_penalty"):
        if getattr(config, name) is not None:
            checks.require_between(getattr(config, name), name, 0)
    if optimizer is not None and config.weight_decay is not None:
        raise ValueError("weight_decay has no effect on an optimizer of your own: leave it out")
    if optimizer is not None and not callable(optimizer) and config.learning_rate is not None:
        raise ValueError(
            "learning_rate has no effect on a ready-made optimizer: leave it out, or pass a "
            "function of the rate such as optimizer=optax.adam"
        )
    widths = np.atleast_1d(config.hidden).tolist()
    config = config.replace(hidden=tuple(checks.require_count(each, "hidden") for each in widths))
    for name in _SHAPE_OPTIONS:
        if start is not None and getattr(config, name) != getattr(start.config, name):
            raise ValueError(
                f"start has {name} {getattr(start.config, name)}, so it cannot go on with "
                f"{getattr(config, name)}"
            )
    return config


def prepare(raw: Raw, config: Config, earlier: Scales | None) -> Data:
    """Check and scale (ratings, user features, item features), by the `earlier` scales if any."""
    if not isinstance(raw, tuple | list) or len(raw) != 3:
        raise ValueError("the data of two towers is (ratings, user features, item features)")
    ratings = as_ratings(raw[0], implicit=config.is_contrastive)
    values, indices = ratings.values, (ratings.users, ratings.items)
    if not (config.is_contrastive or isinstance(values, jax.core.Tracer) or np.ptp(values)):
        raise ValueError(
            f"every rating is {values[0]:g}, which is implicit feedback: use loss='contrastive'"
        )
    given = raw[1:]
    features = [_feature_matrix(given[s], s, ratings.shape[s], config, earlier) for s in SIDES]
    _require_memory(features, config)

    users, items = (
        precisely(_scaled_side, features[s], indices[s], earlier and earlier[s]) for s in SIDES
    )
    scaled, counts, scales = (users[0], items[0]), (users[1], items[1]), (users[2], items[2])
    rating_scale = in_default_float(precisely(_rating_scale, values, earlier and earlier[2]))
    examples = Examples(in_default_float(scaled), indices, values, counts, rating_scale)
    # Without the barrier, XLA would work through closed-over data at compile time, slowly.
    place = jax.lax.optimization_barrier if parallel.is_traced() else jax.device_put
    examples = place(examples)
    validation = hold_out(len(values), config.validation_fraction, config.batch_size)
    if config.is_contrastive and config.id_rank and validation.rows.size:
        validation = with_seen(validation, examples.indices, ratings.seen)
    histories = histories_of(examples, validation, config, hide=True)
    is_resolved: Array | bool = True
    for matrix, scale in zip(features, scales, strict=True):
        if isinstance(matrix, jax.core.Tracer):  # it was rounded before it could be centred
            is_resolved = scale.is_resolved() & is_resolved
    return Data(examples, validation, histories, scales, ratings.seen, is_resolved)


def histories_of(examples: Examples, held: Validation, config: Config, *, hide: bool) -> Histories:
    chunk = parallel.by_schedule(cpu=2**16, accelerator=2**25)
    return gather_histories(examples, held.rows, hide, use_history=config.use_history, chunk=chunk)


def where_it_lies(function: Callable[..., Result], *arguments: object) -> Result:
    """A small formula: on an accelerator if its arrays are there, else with nothing compiled."""
    if _are_on_device(arguments):
        return jax.jit(function)(*arguments)
    return parallel.on_host(function, *arguments)


def precisely(function: Callable[..., Result], *arguments: object) -> Result:
    """The same, but in float64 on the host, also for arrays that a trace closes over."""
    if _are_on_device(arguments):
        return jax.jit(function)(*arguments)
    return parallel.precisely(function, *arguments)


def _are_on_device(arguments: object) -> bool:
    kind = parallel.by_schedule(cpu=jax.core.Tracer, accelerator=jax.Array)
    return any(isinstance(leaf, kind) for leaf in jax.tree.leaves(arguments))


def _scaled_side(
    features: Array, index: Array, scale: FeatureScale | None
) -> tuple[Array, Array, FeatureScale]:
    counts = jnp.bincount(index, length=len(features)).astype(jnp.int32)
    scale = scale or FeatureScale.of(features, counts > 0)
    return scale.apply(features), counts, scale


def _rating_scale(values: Array, earlier: RatingScale | None) -> RatingScale:
    return earlier.covering(values) if earlier else RatingScale.of(values)


def _feature_matrix(
    features: ArrayLike | None, side: int, count: int, config: Config, earlier: Scales | None
) -> Array:
    kind = ("user", "item")[side]
    name = f"{kind}_features"
    if features is None and not config.use_history:
        raise ValueError(f"with use_history=False, {name} must be given")
    matrix: Any = np.zeros((count, 0)) if features is None else checks.as_matrix(features, name)
    if len(matrix) < count:
        raise ValueError(f"{name} has {len(matrix)} rows, but the ratings have {count} {kind}s")
    if earlier and (columns := len(earlier[:2][side].origin)) != matrix.shape[1]:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but start has {columns}")
    checks.require_finite(matrix, name)
    return matrix


def _require_memory(features: list[Array], config: Config) -> None:
    (users, user_columns), (items, item_columns) = features[USERS].shape, features[ITEMS].shape
    columns, width = user_columns + item_columns + 6, sum(config.hidden) + config.rank
    per_row = 8 * columns + 2 * config.members * (width + 3 * config.id_rank)
    per_member = 16 * columns * width + config.batch_size * 4 * (columns + width)
    if config.is_contrastive:
        per_member += 3 * config.batch_size**2
    numbers = (users + items) * per_row + config.members * per_member
    checks.require_memory(4 * numbers, f"training on {users:,} users and {items:,} items")
