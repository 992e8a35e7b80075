"""Bayesian factorisation by Gibbs sampling.

    rating ~ Normal(w · x + biases, 1 / (noise precision × the user's trust))

The priors on w and x, the noise precision and each user's trust are sampled along with the vectors,
so there is nothing to tune. Trust lets steady users say more about an item than erratic ones.
"""

from typing import Any

import jax

from unsup_jax.collaborative.algebra import eigh, orthonormal, repeat
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.model import Draws, Model, Prior
from unsup_jax.collaborative.noise import Noise
from unsup_jax.collaborative.priors import Design, gamma, outlying_offset
from unsup_jax.collaborative.rows import Basis, Regressions, diagonalise, solve_tile
from unsup_jax.collaborative.sides import Side
from unsup_jax.collaborative.task import LEAST_REGULARIZATION, Task, as_regressors
from unsup_jax.parallel import Progress
from unsup_jax.parallel.arrays import loop, namespace, put

_TRUST_STRENGTH = 8.0  # the prior on a user's trust counts as this many ratings
STRANGERS_TRUST = 1 - 2 / _TRUST_STRENGTH  # gives the noise variance that this prior expects


class Sampler:
    """The chain for one task. Its state is one draw."""

    def __init__(self, task: Task, user_features: Any, item_features: Any) -> None:
        interest, (user_counts, item_counts) = task.interest, task.counts
        assert interest is not None
        self.task, self.xp = task, namespace(user_counts)
        # An item's counterpart of a user's sum of vectors over the root of their number.
        audiences = interest.items * self.xp.linalg.norm(interest.users, axis=0)
        audiences /= self.xp.sqrt(self.xp.maximum(item_counts, 1))[:, None]
        self.users = Design(user_counts, interest.users, user_features)
        self.items = Design(item_counts, audiences, item_features)

    def start(self) -> Draws:
        size, trust = self.task.settings.rank + 1, self.xp.ones_like(self.task.counts[0])
        # Products as large as the ratings: the priors would shrink small vectors to nothing.
        vectors = self.task.starting_vectors(size, size**-0.25)
        return Draws(*vectors, self.users.start(size), self.items.start(size), trust[0], trust)

    def sweep(self, last: Draws, offsets: Any, number: Any) -> tuple[Draws, Any, Any]:
        """The next draw, the offsets of its users and items, and its loss."""
        (by_user, by_item), (user_counts, item_counts) = self.task.sides, self.task.counts
        precision, trust = last.noise_precision, last.trust
        noises = self.task.streams(number, 7)

        usual = last.users - offsets[0]
        user_prior = self._prior(self.users, last.user_prior, usual, precision, noises[0])
        problem = self._pose(self.users, user_prior, last.users, last.items, item_counts, precision)
        problem = problem.replace(row_trust=precision * trust, noise=noises[1])
        users, user_offsets, losses = _draw(by_user, problem, user_prior, offsets[0], noises[5])
        if self.task.settings.feedback == "explicit":
            precision, trust = _sample_noise(precision, losses, user_counts, noises[2])

        usual = last.items - offsets[1]
        item_prior = self._prior(self.items, last.item_prior, usual, precision, noises[3])
        popularity = user_counts * trust
        problem = self._pose(self.items, item_prior, last.items, users, popularity, precision)
        problem = problem.replace(column_trust=precision * trust, noise=noises[4])
        items, item_offsets, losses = _draw(by_item, problem, item_prior, offsets[1], noises[6])
        draw = Draws(users, items, user_prior, item_prior, precision, trust)
        return draw, (user_offsets, item_offsets), losses.sum()

    def _prior(
        self, design: Design, last: Prior, vectors: Any, precision: Any, noise: Noise
    ) -> Prior:
        """Draw one side's prior. A given λ holds the vectors' covariance fixed."""
        prior, xp = design.sample(last, vectors, noise), self.xp
        if self.task.settings.regularization is None:
            return prior
        variance = 1 / (xp.maximum(self.task.regularization, LEAST_REGULARIZATION) * precision)
        variances = put(prior.covariance.diagonal().copy(), slice(-1), variance)
        return prior.replace(covariance=xp.diag(variances))

    def _pose(
        self, design: Design, prior: Prior, own: Any, others: Any, popularity: Any, precision: Any
    ) -> Regressions:
        """The regressions that draw one side's vectors given the other's."""
        table, offsets = as_regressors(others)
        basis = diagonalise(table, popularity, self.xp.linalg.inv(prior.covariance))
        iterations = self.task.settings.solver_steps
        if iterations is None:
            iterations = _iterations(basis, precision)
        centres = design.features @ prior.coefficients
        return Regressions(basis, own, iterations, self.task.settings.feedback, offsets, centres)


def fit(task: Task, features: tuple[Any, Any], progress: Progress | None) -> Model:
    sampler, steps, count = Sampler(task, *features), task.settings.steps, task.settings.draws

    def step(state: tuple[Any, ...], number: Any) -> tuple[tuple[Any, ...], Any]:
        draw, offsets, loss = sampler.sweep(*state[:2], number)
        slot = _slot(number, steps, count)
        kept = jax.tree.map(lambda kept, new: put(kept, slot, new), state[2], draw)
        return (draw, offsets, kept), loss

    start = sampler.start()
    empty = jax.tree.map(lambda leaf: sampler.xp.zeros((count, *leaf.shape), leaf.dtype), start)
    offsets = (0 * start.users, 0 * start.items)
    (_, _, draws), history = repeat(step, (start, offsets, empty), steps, progress)
    draws = draws.replace(
        user_prior=sampler.users.finish(draws.user_prior),
        item_prior=sampler.items.finish(draws.item_prior),
    )
    return task.model(summarise(draws), history, draws)


def _draw(
    side: Side, problem: Regressions, prior: Prior, offsets: Any, noise: Noise
) -> tuple[Any, Any, Any]:
    """One side's vectors, their outlying offsets drawn afresh, and each row's loss."""
    vectors, sums = side.map(solve_tile, problem.replace(centres=problem.centres + offsets))
    xp, (losses, pull, weight) = namespace(vectors), sums.T
    precision = xp.linalg.inv(prior.covariance)[-1]
    # What the prior expects of the bias, given the rest of the vector.
    usual = vectors[:, -1] - (vectors - problem.centres) @ precision / precision[-1]
    pull, normal = pull + weight * (vectors[:, -1] - usual), noise.normal(4, len(vectors))
    offset = outlying_offset(pull, weight, 1 / precision[-1], normal[:3])
    certainty = precision[-1] + weight
    bias = usual + (pull + precision[-1] * offset) / certainty + normal[3] / xp.sqrt(certainty)
    in_place = put(xp.zeros_like(vectors), (..., -1), offset)
    return put(vectors, (..., -1), bias), in_place, losses


def _iterations(basis: Basis, noise_precision: Any) -> Any:
    """Enough conjugate-gradient steps for a draw.

    Noisy ratings leave each row's system close to the prior's, and three do. Each direction in
    which a single rating outweighs the prior takes about two more.
    """
    strength = basis.spectrum * noise_precision
    return (3 + 2 * ((strength / (1 + strength)) ** 2).sum()).astype("int32")


def burn_in(steps: int) -> int:
    """How many of the first steps give no draw."""
    return steps // 5


def summarise(draws: Draws) -> Factors:
    """Factors whose product is close to the mean of the draws' products.

    The draws' own factors rotate, so their mean is meaningless. One step of subspace iteration
    from the last draw finds the mean product's leading directions without forming it.
    """
    xp = namespace(draws.users)

    def mean_product(left: Any, right: Any, vectors: Any) -> Any:
        def add(draw: Any, total: Any) -> Any:
            return total + left[draw][:, :-1] @ (right[draw][:, :-1].T @ vectors)

        return loop(len(left), add, xp.zeros_like(left[0, :, :-1])) / len(left)

    guess = orthonormal(draws.items[-1, :, :-1])
    users = orthonormal(mean_product(draws.users, draws.items, guess))
    items = mean_product(draws.items, draws.users, users)
    powers, rotation = eigh(items.T @ items)
    balance = xp.maximum(powers, 1e-12) ** 0.25
    biases = draws.users[..., -1].mean(0), draws.items[..., -1].mean(0)
    return Factors(users @ (rotation * balance), items @ (rotation / balance), *biases)


def _sample_noise(precision: Any, losses: Any, counts: Any, noise: Noise) -> tuple[Any, Any]:
    """Draw each user's trust given half their squared errors, and then the noise precision."""
    normal = noise.normal(len(counts) + 1)
    rate = _TRUST_STRENGTH / 2 + precision * losses
    trust = gamma((_TRUST_STRENGTH + counts) / 2, rate, normal[1:])
    return gamma(1 + counts.sum() / 2, 0.5 + trust @ losses, normal[0]), trust


def _slot(number: Any, steps: int, draws: int) -> Any:
    """Where a step's draw goes. Each slot ends up with the last of an equal stretch of steps."""
    after = number - burn_in(steps)
    return (after > 0) * after * draws // (steps - burn_in(steps))
