"""Entry: predictions, lists, similar items and new users.

An index out of range is an error in an eager call, and gives NaN or an empty list in a traced one.
With `fallback=True` it stands for a user or an item that has no ratings.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, Literal, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from unsup_jax.collaborative import lists, newcomers, predictions
from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.options import require_allowed
from unsup_jax.collaborative.own_factors import as_factors, require_shapes
from unsup_jax.collaborative.stages import stage
from unsup_jax.core import checks
from unsup_jax.core.algorithm import as_pytree
from unsup_jax.core.precision import in_default_float
from unsup_jax.ratings import ranking
from unsup_jax.ratings.matrix import Ratings, as_ratings
from unsup_jax.ratings.queries import as_asked, for_pairs, newcomers_ratings
from unsup_jax.ratings.ranking import Seen, TopN

Result = TypeVar("Result")
Order = Literal["appeal", "prediction"]
Likeness = Literal["audience", "distance"]
Scorer = Callable[[Array, Array], Array]
"""From one user's and one item's index to a score."""

_NUMBERS_AT_ONCE = 2**19  # that a batch of pairs fetches for each side
_LINKS_OF_A_PAIR = 256  # about what a graph searches


def predict(model: Model, users: ArrayLike, items: ArrayLike, *, fallback: bool = False) -> Array:
    """What the model expects of pairs of a user and an item.

    Args:
        model: from `fit` or `fold_in`.
        users, items: indices whose shapes broadcast.
        fallback: whether an index out of range stands for a stranger.

    Returns:
        For each pair a rating within the training range, a probability, or an implicit score.
    """
    are_many = max(np.size(users), np.size(items)) > 2 * sum(model.shape)
    is_eager = not checks.is_traced(model, users, items)
    if model.draws is not None and model.feedback == "explicit" and are_many and is_eager:
        # One long row is far quicker to fetch than a short one from every draw.
        users = as_asked(users, "users", model.shape[0], fallback)
        items = as_asked(items, "items", model.shape[1], fallback)
        model = model.replace(factors=_mean_of_draws(model.draws, model.scale), draws=None)
    return _for_pairs(predictions.prediction, model, users, items, fallback)


def uncertainty(
    model: Model, users: ArrayLike, items: ArrayLike, *, fallback: bool = False
) -> Array:
    """How unsure a "bayes" model is.

    Args:
        model, users, items, fallback: as for `predict`.

    Returns:
        For each pair the standard deviation of the rating, or of the probability of a 1.
    """
    _require_draws(model)
    return _for_pairs(predictions.moments, model, users, items, fallback)[1]


def interval(
    model: Model, users: ArrayLike, items: ArrayLike, level: float = 0.9, *, fallback: bool = False
) -> tuple[Array, Array]:
    """Where a "bayes" model expects each rating, or each probability of a 1.

    Args:
        model, users, items, fallback: as for `predict`.
        level: the probability that an interval holds it.

    Returns:
        (low, high), each with a number for each pair.
    """
    _require_draws(model)
    if not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, but is {level}")
    scale = model.scale
    mean, deviation = _for_pairs(predictions.moments, model, users, items, fallback)
    reach = NormalDist().inv_cdf((1 + level) / 2) * deviation
    ends = (scale.low, scale.high) if isinstance(mean, Array) else np.array([scale.low, scale.high])
    return (mean - reach).clip(*ends), (mean + reach).clip(*ends)


def recommend(
    model: Model | Factors | Scorer,
    users: ArrayLike,
    n: int = 10,
    *,
    by: Order = "appeal",
    exclude_seen: bool = True,
    seen: Ratings | Seen | None = None,
    candidates: ArrayLike | None = None,
    fallback: bool = False,
) -> TopN:
    """The best items for one user or an array of users.

    Args:
        model: a model, your own `Factors`, or a `jnp` function from one user's and one item's index
            to a score.
        users: (...) indices.
        n: the length of a list.
        by: "appeal" is how likely the user is to pick an item, raised where they would rate it
            highly. "prediction" alone favours obscure items. For implicit feedback they are one.
        exclude_seen: whether to leave out what the user has rated.
        seen: the ratings that say so, by default the model's. A function needs their shape.
        candidates: (..., c) or (c,), the only items that a list may hold. -1 is padding.
        fallback: whether an index out of range stands for a user without ratings.

    Returns:
        `.items` and `.scores` (..., n), best first.
    """
    checks.require_choice(by, "by", get_args(Order))
    if seen is not None and not isinstance(seen, Seen):
        seen = as_ratings(seen)
    scores: ranking.Score
    if not isinstance(model, Model):
        shape, catalogue, scores = *_own_scorer(model, seen), lists.by_function
    else:
        if exclude_seen and model.seen is None and seen is None:
            raise ValueError(
                "several processes held this model's ratings, so it does not know what a user has "
                "seen: use model.replace(seen=ratings.seen) with these users' ratings, "
                "or exclude_seen=False"
            )
        if isinstance(seen, Ratings) and seen.shape[1] > model.shape[1]:
            raise ValueError(f"seen has {seen.shape[1]} items, but the model has {model.shape[1]}")
        shape, seen = model.shape, model.seen if seen is None else seen
        catalogue = model.replace(draws=None, chosen=None), 0.0 if fallback else np.nan
        has_appeal = by == "appeal" and model.interest is not None
        scores = lists.by_appeal if has_appeal else lists.by_prediction
    users = as_asked(users, "users", shape[0], fallback and isinstance(model, Model))
    hidden = (seen.seen if isinstance(seen, Ratings) else seen) if exclude_seen else None
    options: dict[str, Any] = {
        "users": users,
        "score": scores,
        "count": shape[1],
        "candidates": candidates,
    }
    return ranking.top_n(users, catalogue, n, seen=hidden, **options)


def similar(model: Model, items: ArrayLike, n: int = 10, *, by: Likeness = "audience") -> TopN:
    """The items most like one item, or like each of an array, without the item itself.

    Args:
        model: from `fit`.
        items: (...) indices.
        n: the length of a list.
        by: "audience" is a cosine over who rates two items and how, lowered for items with few
            ratings. "distance" is the textbook's order: its scores are −|x − x′|². "neighbours"
            and "ease" go by the item's links, and "popularity" gives the most popular items.

    Returns:
        `.items` and `.scores` (..., n), best first.
    """
    checks.require_choice(by, "by", get_args(Likeness))
    if model.method in ("popularity", "neighbours", "ease"):
        return _linked(model, items, n, by)
    return ranking.neighbours(*_LIKENESS[by](model.replace(draws=None)), items, n)


def fold_in(model: Model, items: ArrayLike, values: ArrayLike | None = None) -> Model:
    """Fit a new user, while the items stay as they are.

    Args:
        model: from `fit`.
        items: (ratings,) indices. A repeated item's counts add up; of its ratings the last holds.
        values: (ratings,). Without them the user liked the items: each gets the highest rating, or
            a count of 1.

    Returns:
        A model whose only user has index 0, as in `recommend(fold_in(model, items, values), 0)`.
    """
    implicit = model.feedback == "implicit"
    liked = model.scale.high if model.feedback == "explicit" else 1
    seen, values = newcomers_ratings(items, values, model.shape[1], liked, add=implicit)
    if not isinstance(values, jax.core.Tracer):
        require_allowed(values, model.feedback)
    history = _padded(seen.items, values)
    if implicit:
        changes = newcomers.by_picks(model, history)
    elif model.draws is None:
        changes = newcomers.by_regression(model, history)
    else:
        shape = model.rank + 4 + len(history.items), len(model.draws.users)
        noise = np.random.default_rng(0).standard_normal(shape, np.float32).T
        changes = newcomers.by_sampling(model, history, noise)  # type: ignore[arg-type]
    parts = {name: getattr(model, name).replace(**fields) for name, fields in changes.items()}
    return model.replace(seen=seen, **parts)


_mean_of_draws = stage(predictions.mean_of_draws)
_LIKENESS = {"audience": stage(lists.audience_vectors), "distance": stage(lists.distance_vectors)}


def _linked(model: Model, items: ArrayLike, n: int, by: Likeness) -> TopN:
    """The lists of users who have each picked one item."""
    if by == "distance":
        raise ValueError(f"a model of {model.method} has no vectors to measure a distance between")
    numbers = np.arange(model.shape[1] + 1, dtype=np.int32)
    itself, factors = Seen(numbers, numbers[:-1]), model.factors.replace(users=model.factors.items)  # type: ignore[arg-type]
    graph = model.graph and model.graph.replace(picks=itself)
    items = checks.as_indices(items, "items", model.shape[1])
    return recommend(model.replace(factors=factors, graph=graph, seen=itself), items, n)


def _own_scorer(scorer: Any, seen: Ratings | Seen | None) -> tuple[tuple[int, int], Any]:
    """The shape that a user's factors or function score, and what `lists.by_function` takes."""
    if not callable(scorer):
        factors = in_default_float(as_factors(scorer))
        shape = (
            seen.shape if isinstance(seen, Ratings) else (len(factors.users), len(factors.items))
        )
        require_shapes(factors, *shape)
        scorer = jax.tree_util.Partial(lists.pair_score, factors)
    elif isinstance(seen, Ratings):
        shape = seen.shape
    else:
        raise ValueError(
            "a scoring function needs seen=ratings, which say how many items there are"
        )
    return shape, (as_pytree(scorer), shape[0], np.arange(shape[1], dtype=np.int32))


def _padded(items: Array, values: Array) -> newcomers.History:
    """To a power of two, so that few lengths are ever traced."""
    padding = max(16, 1 << (len(items) - 1).bit_length()) - len(items)
    pad = jnp.pad if checks.is_traced(items, values) else np.pad
    columns = items, values, np.ones(len(items), values.dtype)
    return newcomers.History(*(pad(column, (0, padding)) for column in columns))  # type: ignore[arg-type]


def _for_pairs(
    function: Callable[..., Result],
    model: Model,
    users: ArrayLike,
    items: ArrayLike,
    fallback: bool,
) -> Result:
    draws = 1 if model.draws is None else len(model.draws.users)
    width = draws * max(model.rank, 16) + _LINKS_OF_A_PAIR * len(model.graphs)
    # Each batch is passed every array, so those that pairs do not need stay behind.
    model = model.replace(interest=None, seen=None, chosen=None)
    return for_pairs(function, model, users, items, fallback, max(_NUMBERS_AT_ONCE // width, 64))


def _require_draws(model: Model) -> None:
    if model.draws is None:
        raise ValueError(
            f'only method="bayes" knows its uncertainty, and this model is {model.method}'
        )
