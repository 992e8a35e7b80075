"""What every solver returns."""

from typing import Any, Literal

from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.feedback import Feedback
from unsup_jax.collaborative.interest import Interest
from unsup_jax.core.record import Record, static
from unsup_jax.ratings.ranking import Seen

Method = Literal["bayes", "als", "gradient"]


class Scale(Record, saved_as="collaborative.Scale"):
    """The training values' range, and how the solvers standardised them."""

    low: Any
    high: Any
    mean: Any  # 0 unless feedback is explicit
    unit: Any  # 1 unless feedback is explicit
    typical_count: Any  # for implicit feedback


class Prior(Record, saved_as="collaborative.Prior"):
    """Before its ratings are seen, a row is normal around `features @ coefficients`."""

    coefficients: Any  # (features, rank + 1)
    covariance: Any  # (rank + 1, rank + 1)
    stranger: Any = None  # (rank + 1,): the centre for a row of which nothing is known


class Draws(Record, saved_as="collaborative.Draws"):
    """Draws from the posterior, along a first axis, in standard units and with the bias last."""

    users: Any  # (draws, users, rank + 1)
    items: Any  # (draws, items, rank + 1)
    user_prior: Prior
    item_prior: Prior
    noise_precision: Any  # (draws,): of an average user's ratings
    trust: Any  # (draws, users): each user's multiple of it


class Model(Record, saved_as="collaborative.Model"):
    """A fitted factorisation."""

    factors: Factors  # for `bayes`, the best approximation of this rank to the mean prediction
    draws: Draws | None  # only for `bayes`
    interest: Interest | None  # not for implicit feedback, whose factors say the same
    average_user: Any  # only for implicit feedback: stands in for someone who has picked nothing
    seen: Seen | None  # None if several processes held the ratings
    item_counts: Any  # (items,)
    scale: Scale
    regularization: Any  # as given or chosen; NaN where `bayes` learned it
    confidence: Any
    history: Any  # (steps,): the cost, or for `bayes` the loss of each draw
    failed: Any  # whether the fit diverged, or under jit was given values that it cannot fit
    method: Method = static()
    feedback: Feedback = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.factors.users.shape[-2], self.factors.items.shape[-2]

    @property
    def rank(self) -> int:
        return self.factors.users.shape[-1]

    @property
    def metrics(self) -> dict[str, Any]:
        return {"cost": self.history[..., -1]}
