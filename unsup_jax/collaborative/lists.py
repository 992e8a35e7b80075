"""Top-n lists and similar items.

An index out of range is an error in a plain call, and gives an empty list in a traced one. With
`fallback=True` it stands for a user who has no ratings.
"""

from typing import Any, Literal, get_args

import numpy as np

from unsup_jax.collaborative.factors import bias_of
from unsup_jax.collaborative.model import Model
from unsup_jax.collaborative.predictions import user_vectors
from unsup_jax.core import checks
from unsup_jax.parallel.arrays import as_arrays, look_up, namespace
from unsup_jax.ratings import ranking
from unsup_jax.ratings.queries import as_asked
from unsup_jax.ratings.ranking import TopN

Order = Literal["appeal", "prediction"]
Likeness = Literal["audience", "distance"]

_RELIABLE_COUNT = 5.0  # about the ratings at which an item is half believed


def recommend(
    model: Model,
    users: Any,
    n: int = 10,
    *,
    by: Order = "appeal",
    exclude_seen: bool = True,
    fallback: bool = False,
) -> TopN:
    """The best `n` items for one user or an array of users.

    Sorting `by="prediction"` alone favours obscure items. "appeal" is how likely the user is to
    pick an item, times e for every two standard deviations by which they would rate it higher.
    """
    checks.require_choice(by, "by", get_args(Order))
    if exclude_seen and model.seen is None:
        raise ValueError(
            "several processes held this model's ratings, so it does not know what a user has "
            "seen: use model.replace(seen=ratings.seen) with these users' ratings, "
            "or exclude_seen=False"
        )
    users = as_asked(users, "users", model.shape[0], fallback)
    seen, missing = model.seen if exclude_seen else None, 0 if fallback else np.nan
    model, users = as_arrays((model.replace(draws=None), users))
    factors, interest, counts = model.factors, model.interest, model.item_counts
    xp = namespace(users)

    tastes = _beside(user_vectors(model, users, missing), 1)
    traits = _beside(factors.items, factors.item_bias)
    if by == "prediction" or interest is None:
        offsets = bias_of(factors.user_bias, users, missing) + factors.mean
        return ranking.top_n(
            _beside(tastes, offsets), _beside(traits, 1), n, seen=seen, users=users
        )

    # Interest adds up over a user's ratings, so popularity counts most where they are few.
    evidence = xp.sqrt(_ratings_of(model, users).astype(tastes.dtype))[..., None]
    interests = look_up(interest.users, users, missing) * interest.signal * evidence
    popularity = (counts + 1) / xp.sqrt(xp.sum((counts + 1) ** 2))
    queries = (tastes / (2 * model.scale.unit), interests)
    catalogue = (traits * _reliability(counts), interest.items, popularity)
    return ranking.top_n(queries, catalogue, n, seen=seen, users=users, score=_appeal)


def similar(model: Model, items: Any, n: int = 10, *, by: Likeness = "audience") -> TopN:
    """The `n` items most like one item, or like each of an array, without the item itself.

    "audience" is a cosine over who rates two items and how, lowered for items with few ratings.
    "distance" is the textbook's order: its scores are −|x − x′|².
    """
    checks.require_choice(by, "by", get_args(Likeness))
    model = as_arrays(model.replace(draws=None))
    x, xp = model.factors.items, namespace(model.item_counts)
    if by == "distance":
        squares = xp.sum(x**2, 1)
        return ranking.neighbours(_beside(2 * x, 1, squares), _beside(x, -squares, -1), items, n)
    parts = [x]
    if model.interest is not None:
        parts.append(model.interest.items * xp.sqrt(model.interest.signal))
    units = _unit(xp.hstack([_unit(part) for part in parts]))
    return ranking.neighbours(units, units * _reliability(model.item_counts), items, n)


def _appeal(queries: tuple[Any, ...], catalogue: tuple[Any, ...]) -> Any:
    liking, interest = map(ranking.dot, queries, catalogue)
    xp = namespace(liking)
    return (xp.maximum(interest, 0) + catalogue[2]) * xp.exp(liking)


def _ratings_of(model: Model, users: Any) -> Any:
    """How many ratings each user gave, or the mean number if the model keeps no record."""
    if model.seen is None:
        return model.item_counts.sum() / model.shape[0]
    starts, ends = model.seen.span(users)
    return ends - starts


def _beside(vectors: Any, *columns: Any) -> Any:
    """`vectors` with more columns, each given as one number for each vector or one for all."""
    xp = namespace(vectors)
    added = [xp.full_like(vectors[..., 0], column)[..., None] for column in columns]
    return xp.concat([vectors, *added], axis=-1)


def _reliability(counts: Any) -> Any:
    """How far to believe each item's vector, from 0 to 1."""
    return (counts[:, None] + 1) / (counts[:, None] + 1 + _RELIABLE_COUNT)


def _unit(vectors: Any) -> Any:
    xp = namespace(vectors)
    return vectors / xp.maximum(xp.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)
