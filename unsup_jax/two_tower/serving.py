"""Entry: using fitted towers.

An index out of range is an error in an eager call, and gives NaN or an empty list in a traced one.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.ratings import ranking
from unsup_jax.ratings.queries import as_asked, for_pairs, newcomers_ratings
from unsup_jax.ratings.ranking import TopN
from unsup_jax.two_tower import scoring
from unsup_jax.two_tower.config import ITEMS, USERS
from unsup_jax.two_tower.history import with_unrated
from unsup_jax.two_tower.model import Model, Side
from unsup_jax.two_tower.networks import unit
from unsup_jax.two_tower.preparing import precisely, where_it_lies
from unsup_jax.two_tower.scaling import FeatureScale
from unsup_jax.two_tower.scoring import Vectors

_POPULARITY = 0.1


def predict(model: Model, users: ArrayLike, items: ArrayLike, *, fallback: bool = False) -> Array:
    """Score pairs of a user and an item.

    Args:
        model: fitted towers.
        users, items: indices, which broadcast.
        fallback: whether an index out of range stands for average features and no ratings.

    Returns:
        A rating for each pair, or after contrastive training its score, a cosine.
    """
    size = parallel.by_schedule(cpu=2**14, accelerator=2**20)
    return for_pairs(Vectors.predict, Vectors.of(model), users, items, fallback, size)


def recommend(
    model: Model,
    users: ArrayLike,
    n: int = 10,
    *,
    popularity: float | None = None,
    candidates: ArrayLike | None = None,
    fallback: bool = False,
) -> TopN:
    """Each user's best unseen items, by cosine + `popularity` × log(the item's ratings).

    Args:
        model: fitted towers.
        users: one index, or an array (...) of them.
        n: the length of a list.
        popularity: by default 0.1, since ranking by predicted rating alone surfaces obscure items;
            or 0 after contrastive training, which learns it. Unrated items count as average.
        candidates: (..., c) or (c,), the only items that a list may hold.
        fallback: whether an index out of range stands for average features and no ratings.

    Returns:
        Items and scores (..., n), best first.
    """
    if popularity is None:
        popularity = 0.0 if model.config.is_contrastive else _POPULARITY
    users = as_asked(users, "users", model.shape[0], fallback)
    bonus = where_it_lies(scoring.popularity_bonus, model.items.counts, popularity)
    stranger = model.users.average if fallback else None
    tables = model.items.vectors, bonus, model.users.vectors, stranger
    return ranking.top_n(
        users, tables, n, seen=model.seen, users=users, score=scoring.appeal, candidates=candidates
    )


def similar(model: Model, items: ArrayLike, n: int = 10) -> TopN:
    """The other items whose vectors are nearest to an item's.

    Args:
        model: fitted towers.
        items: one index, or an array (...) of them.
        n: the length of a list.

    Returns:
        Items and their cosines (..., n), nearest first.
    """
    vectors = model.items.vectors
    if model.config.id_rank:
        vectors = where_it_lies(unit, vectors)
    return ranking.neighbours(vectors, vectors, items, n)


def add_users(model: Model, features: ArrayLike) -> Model:
    """Add users who are known by their features alone.

    Args:
        model: fitted towers.
        features: (new users, columns), in the units of training.

    Returns:
        The model with those users at the next indices.
    """
    return model.replace(users=_extended(model, USERS, _scaled(model.users, features)))


def add_items(model: Model, features: ArrayLike) -> Model:
    """Add items that are known by their features alone.

    Args:
        model: fitted towers.
        features: (new items, columns), in the units of training.

    Returns:
        The model with those items at the next indices.
    """
    scaled = _scaled(model.items, features)
    descriptions = where_it_lies(with_unrated, model.item_descriptions, scaled)
    return model.replace(items=_extended(model, ITEMS, scaled), item_descriptions=descriptions)


def fold_in(
    model: Model,
    items: ArrayLike,
    values: ArrayLike | None = None,
    features: ArrayLike | None = None,
) -> Model:
    """Serve a new user without training again.

    Args:
        model: fitted towers.
        items: (ratings,) indices of what the user rated.
        values: (ratings,), by default the top rating.
        features: (columns,), by default average ones.

    Returns:
        A model whose only user, index 0, is the new one.
    """
    liked, are_counts = model.rating_scale.high, model.config.is_contrastive
    seen, values = newcomers_ratings(items, values, model.shape[1], liked, add=are_counts)
    scaled: ArrayLike = np.zeros((1, len(model.users.scale.origin)), values.dtype)
    if features is not None:
        scaled = _scaled(model.users, checks.as_numbers(features, "features").reshape(1, -1))
    known = model.users.weights, model.config, model.rating_scale, model.item_descriptions
    vectors = where_it_lies(scoring.embed_newcomer, *known, scaled, seen.items, values)
    users = model.users.replace(vectors=vectors, counts=np.array([len(values)], np.int32))
    return model.replace(users=users, seen=seen)


def _scaled(side: Side, features: ArrayLike) -> Array:
    features = checks.as_matrix(features, "features", columns=len(side.scale.origin))
    checks.require_finite(features, "features")
    return in_default_float(precisely(FeatureScale.apply, side.scale, features))


def _extended(model: Model, side: int, features: Array) -> Side:
    own, other = (model.users, model.items)[:: 1 if side == USERS else -1]
    static = {"side": side, "other_columns": len(other.scale.origin)}
    size = parallel.by_schedule(cpu=2**10, accelerator=2**16)
    added = parallel.serve(
        scoring.embed_unrated, (own.weights, model.config), (features,), size, **static
    )
    vectors, counts = where_it_lies(_appended, own.vectors, own.counts, added)
    return own.replace(vectors=vectors, counts=counts)


def _appended(vectors: Array, counts: Array, added: Array) -> tuple[Array, Array]:
    return jnp.vstack([vectors, added]), jnp.pad(counts, (0, len(added)))
