"""What every solver returns."""

from typing import Any, Literal

from jax import Array

from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.feedback import Feedback
from unsup_jax.collaborative.graph import Graph
from unsup_jax.collaborative.peers import Peers
from unsup_jax.core.record import Record, static
from unsup_jax.ratings.ranking import Seen

Method = Literal["bayes", "als", "gradient", "blend", "bpr", "ease", "neighbours", "popularity"]


class Scale(Record, saved_as="collaborative.Scale"):
    """The training values' range, and how the solvers standardised them."""

    low: Array
    high: Array
    mean: Array  # 0 unless feedback is explicit
    unit: Array  # 1 unless feedback is explicit
    typical_count: Array  # for implicit feedback


class Prior(Record, saved_as="collaborative.Prior"):
    """Before its ratings are seen, a row is normal around `features @ coefficients`."""

    coefficients: Array  # (features, rank + 1)
    covariance: Array  # (rank + 1, rank + 1)
    stranger: Any = None  # (rank + 1,): the centre for a row of which nothing is known


class Draws(Record, saved_as="collaborative.Draws"):
    """Draws from the posterior, along a first axis, in standard units and with the bias last."""

    users: Array  # (draws, users, rank + 1)
    items: Array  # (draws, items, rank + 1)
    user_prior: Prior
    item_prior: Prior
    noise_precision: Array  # (draws,): of an average user's ratings
    trust: Array  # (draws, users): each user's precision scale, which multiplies it


class Interest(Record, saved_as="collaborative.Interest"):
    """Who rates what, whatever the rating: a truncated SVD of the pattern of observed pairs.

    Each user's row of the pattern, scaled to length 1, is about `users @ items.T`. It tells the
    sampler something about taste, and tells a list which items a user would look at.
    """

    users: Array  # (users, rank): the sum of the rated items' vectors, over √(their number)
    items: Array  # (items, rank), with orthonormal columns
    signal: Array  # (rank,): from 1 for a clear component to 0 for one that chance explains
    popularity: Array | float = 1.0  # the number of ratings that it is worth in a list
    liking: Array | float = 0.5  # log-appeal for each standard deviation of predicted rating


class Projection(Record, saved_as="collaborative.Projection"):
    """How a blend gets a new user's vector: by ALS, and then as a sum over the picked items'."""

    als_weight: Array
    item_scale: Array  # (items,): the weights of that sum
    damping: Array  # it is divided by this power of the number of picks
    als_rank: int = static()


class Model(Record, saved_as="collaborative.Model"):
    """A fitted factorisation."""

    factors: Factors  # for `bayes`, the best approximation of this rank to the mean prediction
    draws: Draws | None  # only for `bayes`
    interest: Interest | None  # not for implicit feedback, whose factors say the same
    average_user: Array | None  # for implicit feedback: stands in for one who has picked nothing
    seen: Seen | None  # None if several processes held the ratings
    item_counts: Array  # (items,)
    scale: Scale
    regularization: Array  # as given or chosen; NaN where `bayes` learned it
    confidence: Array
    history: Array  # (steps,): the cost; for `bayes` each draw's loss; for "blend" 1 − NDCG
    failed: Array  # whether the fit diverged, or under jit was given values that it cannot fit
    method: Method = static()
    feedback: Feedback = static()
    graph: Graph | None = None  # adds to the scores of "neighbours", "ease" and "blend"
    peers: Peers | None = None  # likewise, for "blend"
    projection: Projection | None = None  # only for "blend"
    chosen: dict[str, float] | None = None  # for "blend", its weights and settings

    @property
    def shape(self) -> tuple[int, int]:
        return self.factors.users.shape[-2], self.factors.items.shape[-2]

    @property
    def rank(self) -> int:
        return self.factors.users.shape[-1]

    @property
    def graphs(self) -> list[Graph | Peers]:
        """What adds to the factors' scores."""
        return [graph for graph in (self.graph, self.peers) if graph is not None]

    @property
    def metrics(self) -> dict[str, Array]:
        return {"cost": self.history[..., -1]}
