"""Bayesian factorisation by Gibbs sampling.

    rating ~ Normal(w · x + biases, 1 / (noise precision × the user's precision scale))

The priors on w and x, the noise precision and each user's scale of it are sampled along with the
vectors, so there is nothing to tune. Steady users then say more than erratic ones.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from unsup_jax.collaborative import draws
from unsup_jax.collaborative.algebra import beside, inverse
from unsup_jax.collaborative.model import Draws, Interest, Model, Prior
from unsup_jax.collaborative.priors import Design, gamma, outlying_offset
from unsup_jax.collaborative.rows import (
    Basis,
    Regressions,
    Solutions,
    as_regressors,
    diagonalise,
    solve_tile,
)
from unsup_jax.collaborative.sides import Side
from unsup_jax.collaborative.stages import Shelf, normal, stage
from unsup_jax.collaborative.task import (
    LEAST_REGULARIZATION,
    Statistics,
    Task,
    as_model,
    find_interest,
    starting_vectors,
)
from unsup_jax.core.algorithm import Info
from unsup_jax.core.record import Record

_SCALE_STRENGTH = 8.0  # the prior on a precision scale counts as this many ratings
STRANGERS_SCALE = 1 - 2 / _SCALE_STRENGTH  # gives the noise variance that this prior expects
_INTEREST_RANK = 64
_MOST_ITERATIONS = 12


class Block(Record):
    """What the sampler holds of the users, or of the items."""

    design: Design
    prior: Prior
    precision: Array  # the inverse of its covariance
    vectors: Array  # (rows, rank + 1), in standard units and with the bias last
    outlying: Array  # (rows,): the part of that bias which the prior does not explain


class State(Record):
    users: Block
    items: Block
    noise_precision: Array
    precision_scale: Array  # (users,)
    interest: Interest
    kept: Shelf[Draws]
    ages: Array  # (draws,): the step that gave each kept draw
    loss: Any = jnp.nan


def init(key: Array, task: Task) -> State:
    settings, interest = task.settings, find_interest(key, task, _INTEREST_RANK)
    assert interest is not None
    # Products as large as the ratings: the priors would shrink small vectors to nothing.
    vectors = starting_vectors(key, task, (settings.rank + 1) ** -0.25)
    given = settings.features, settings.start_noise_precision
    users, items, precision, precision_scale, ages = _start(
        vectors, interest, task.statistics, *given, count=settings.draws
    )
    kept = Shelf.full(_as_draw(users, items, precision, precision_scale), settings.draws)
    return State(users, items, precision, precision_scale, interest, kept, ages)


def step(key: Array, state: State, task: Task) -> tuple[State, Info]:
    precision, precision_scale = state.noise_precision, state.precision_scale
    statistics = task.statistics
    sizes = _noise_size(state.users), _noise_size(state.items), len(precision_scale) + 1
    noise = normal(key, sum(sizes))
    user_noise, item_noise = noise[: sizes[0]], noise[sizes[0] : -sizes[2]]

    given = state.items.vectors, statistics.typical[1], precision, user_noise
    draw: dict[str, Any] = {"key": key, "stream": 0, "row_weights": precision * precision_scale}
    users, losses = _update(task, task.by_user, state.users, *given, **draw)
    if task.settings.feedback == "explicit":
        precision, precision_scale = _sample_noise(
            precision, losses, statistics.counts[0], noise[-sizes[2] :]
        )

    given = users.vectors, statistics.typical[0], precision, item_noise
    draw = {"key": key, "stream": 1, "column_weights": precision * precision_scale}
    items, losses = _update(task, task.by_item, state.items, *given, **draw)

    slot, ages = draws.make_room(state.ages)
    kept = state.kept.put(slot, _as_draw(users, items, precision, precision_scale))
    loss = losses.sum() * statistics.scale.unit**2
    state = State(users, items, precision, precision_scale, state.interest, kept, ages, loss)
    return state, {"loss": loss}


def result(state: State, task: Task) -> Model:
    kept = state.kept.take(*draws.after_burn_in(state.ages))
    designs, priors = (state.users.design, state.items.design), (kept.user_prior, kept.item_prior)
    user_prior, item_prior = map(_finish, designs, priors)
    kept = kept.replace(user_prior=user_prior, item_prior=item_prior)
    return as_model(task, draws.summarise(kept.users, kept.items), state.loss, state.interest, kept)


def _update(
    task: Task,
    side: Side,
    block: Block,
    others: Array,
    typical: Array,
    noise_precision: Array,
    noise: Array,
    **draw: Any,
) -> tuple[Block, Array]:
    """Draw a block's prior, then its vectors, then their outlying offsets. Also each row's loss."""
    settings = task.settings
    regularization = None if settings.regularization is None else task.statistics.regularization
    prior, precision, basis, iterations, offsets, centres = _pose(
        block, others, typical, noise_precision, regularization, noise
    )
    most: int | None = _MOST_ITERATIONS
    if settings.solver_steps is not None:
        iterations, most = settings.solver_steps, settings.most_solver_steps  # type: ignore[assignment]
    problem = Regressions(
        basis, block.vectors, iterations, most, settings.feedback, offsets, centres
    )
    found = side.map(solve_tile, problem.replace(**draw))
    vectors, outlying = _sample_biases(found, precision, centres, block.outlying, noise)
    return Block(block.design, prior, precision, vectors, outlying), found.losses


@stage
def _pose(
    block: Block,
    others: Array,
    typical: Array,
    noise_precision: Array,
    regularization: Array | None,
    noise: Array,
) -> tuple[Prior, Array, Basis, Array, Array, Array]:
    size = block.vectors.shape[1]
    is_bias = jnp.arange(size) == size - 1
    outlying = block.outlying[:, None] * is_bias
    noise = noise[4 * len(outlying) :].reshape(-1, size)
    prior = block.design.sample(block.prior, block.precision, block.vectors - outlying, noise)
    if regularization is not None:  # A given λ holds the vectors' covariance fixed.
        variance = 1 / (jnp.maximum(regularization, LEAST_REGULARIZATION) * noise_precision)
        variances = jnp.where(is_bias, prior.covariance[-1, -1], variance)
        prior = prior.replace(covariance=jnp.diag(variances))
    table, offsets = as_regressors(others)
    basis = diagonalise(table, typical, precision := inverse(prior.covariance))
    centres = block.design.features @ prior.coefficients + outlying
    return prior, precision, basis, _iterations(basis, noise_precision), offsets, centres


def _iterations(basis: Basis, noise_precision: Array) -> Array:
    """Enough conjugate-gradient steps for a draw.

    Noisy ratings leave each row's system close to the prior's, and two do. Each direction in
    which a single rating outweighs the prior takes about two more.
    """
    wanted = 2.5 + 2 * basis.stiffness(noise_precision)
    return jnp.minimum(wanted, _MOST_ITERATIONS).astype(jnp.int32)


@stage
def _sample_biases(
    found: Solutions, precision: Array, centres: Array, outlying: Array, noise: Array
) -> tuple[Array, Array]:
    """Draw each row's outlying offset with its bias summed out, and then that bias."""
    assert found.residuals is not None and found.weights is not None
    precision, biases = precision[-1], found.vectors[:, -1]
    noise = noise[: 4 * len(biases)].reshape(4, -1)
    # How far the bias is from what the prior expects of it, given the rest of the vector.
    excess = (found.vectors @ precision - centres @ precision) / precision[-1] + outlying
    residuals, certainty = found.residuals + found.weights * excess, precision[-1] + found.weights
    outlying = outlying_offset(residuals, found.weights, 1 / precision[-1], noise[:3])
    drawn = (residuals + precision[-1] * outlying) / certainty + noise[3] / jnp.sqrt(certainty)
    return beside(found.vectors[:, :-1], biases - excess + drawn), outlying


@stage
def _sample_noise(
    precision: Array, losses: Array, counts: Array, noise: Array
) -> tuple[Array, Array]:
    """Draw each user's precision scale, given half their squared errors, and then the noise's."""
    rate = _SCALE_STRENGTH / 2 + precision * losses
    precision_scale = gamma((_SCALE_STRENGTH + counts) / 2, rate, noise[1:])
    return gamma(1 + counts.sum() / 2, 0.5 + precision_scale @ losses, noise[0]), precision_scale


def _noise_size(block: Block) -> int:
    """The normal numbers that a block's update takes: four for each row, and then its prior's."""
    features, size = block.prior.coefficients.shape
    return 4 * len(block.vectors) + (features + size + 1) * size


@stage
def _start(
    vectors: tuple[Array, Array],
    interest: Interest,
    statistics: Statistics,
    features: tuple[Array | None, Array | None],
    noise_precision: Array | None,
    *,
    count: int,
) -> tuple[Block, Block, Array, Array, Array]:
    counts, size = statistics.counts, vectors[0].shape[1]
    # An item's counterpart of a user's sum of vectors over the root of their number.
    audiences = interest.items * jnp.linalg.norm(interest.users, axis=0)
    audiences /= jnp.sqrt(jnp.maximum(counts[1], 1))[:, None]
    designs = map(Design.of, counts, (interest.users, audiences), features)
    users, items = (
        Block(design, design.start(size), jnp.eye(size), start, jnp.zeros_like(design.rated))
        for design, start in zip(designs, vectors, strict=True)
    )
    precision_scale = jnp.ones_like(counts[0])
    precision = (
        precision_scale[0]
        if noise_precision is None
        else noise_precision * statistics.scale.unit**2
    )
    return users, items, precision, precision_scale, jnp.full(count, -1, jnp.int32)


def _as_draw(users: Block, items: Block, noise_precision: Array, precision_scale: Array) -> Draws:
    return Draws(
        users.vectors, items.vectors, users.prior, items.prior, noise_precision, precision_scale
    )


_finish = stage(Design.finish)
