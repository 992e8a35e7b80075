"""Using fitted towers. An index out of range is an error in a plain call, and NaN when traced.

With `fallback=True` such an index stands for someone with average features and no ratings.
"""

from typing import Any

import numpy as np

from unsup_jax.core import checks
from unsup_jax.parallel.arrays import as_arrays, in_compiled_batches, look_up, namespace
from unsup_jax.ratings import ranking
from unsup_jax.ratings.queries import as_asked, for_pairs, newcomers_ratings
from unsup_jax.ratings.ranking import TopN
from unsup_jax.two_tower import history
from unsup_jax.two_tower.model import Model, Side, embed

_PAIRS_AT_ONCE = 2**14
_ROWS_AT_ONCE = 512  # that a tower reads


def predict(model: Model, users: Any, items: Any, *, fallback: bool = False) -> Any:
    """Ratings for pairs of indices, which broadcast; after contrastive training, cosines."""
    return for_pairs(_prediction, model, users, items, fallback, _PAIRS_AT_ONCE)


def recommend(
    model: Model, users: Any, n: int = 10, *, popularity: Any = None, fallback: bool = False
) -> TopN:
    """Each user's `n` best unseen items, by cosine + `popularity` × log(the item's ratings).

    Ranking by predicted rating alone surfaces obscure items, so `popularity` is 0.1 by default,
    or 0 after contrastive training, which learns it. Unrated items count as of average popularity.
    """
    if popularity is None:
        popularity = 0.1 if model.config.loss == "rating" else 0.0
    users = as_asked(users, "users", model.shape[0], fallback)
    model, users, popularity = as_arrays((model, users, popularity))
    queries, counts, xp = (
        _vectors(model.users, users, fallback),
        model.items.counts,
        namespace(users),
    )
    bonus = popularity * xp.log(xp.where(counts > 0, counts / counts.mean(), 1))
    return ranking.top_n(
        xp.concatenate([queries, xp.ones_like(queries[..., :1])], axis=-1),
        xp.column_stack([model.items.vectors, bonus.astype(queries.dtype)]),
        n,
        seen=model.seen,
        users=users,
    )


def similar(model: Model, items: Any, n: int = 10) -> TopN:
    """The `n` other items whose vectors are nearest to each item's, with their cosines."""
    return ranking.neighbours(model.items.vectors, model.items.vectors, items, n)


def add_users(model: Model, features: Any) -> Model:
    """The model with more users, known by their features alone. They get the next indices."""
    features = _scaled(model.users, features)
    return model.replace(users=_extend(model, model.users, model.items, features))


def add_items(model: Model, features: Any) -> Model:
    """The model with more items, known by their features alone. They get the next indices."""
    features, known = as_arrays((_scaled(model.items, features), model.item_descriptions))
    return model.replace(
        items=_extend(model, model.items, model.users, features),
        item_descriptions=history.with_unrated(known, features),
    )


def fold_in(model: Model, items: Any, values: Any = None, features: Any = None) -> Model:
    """A model whose only user, index 0, is a new one with these ratings and features.

    Without `values` the items get the top rating. Without `features` the user has average ones.
    """
    seen, values = newcomers_ratings(items, values, model.shape[1], model.rating_scale.high)
    if features is None:
        features = np.zeros((1, len(model.users.scale.origin)), values.dtype)
    else:
        features = _scaled(model.users, checks.as_numbers(features, "features").reshape(1, -1))
    scale, descriptions = as_arrays((model.rating_scale, model.item_descriptions))
    terms = history.terms(scale.deviations(values), look_up(descriptions, seen.items))
    vectors = _embed(model, model.users, features, terms.sum(0, keepdims=True))
    users = model.users.replace(vectors=vectors, counts=np.array([len(values)], np.int32))
    return model.replace(users=users, seen=seen)


def _prediction(model: Model, users: Any, items: Any, fallback: bool) -> Any:
    vectors = _vectors(model.users, users, fallback), _vectors(model.items, items, fallback)
    cosines = namespace(users).einsum("pd,pd->p", *vectors)
    return cosines if model.config.loss == "contrastive" else model.rating_scale.to_rating(cosines)


def _vectors(side: Side, indices: Any, fallback: bool) -> Any:
    return look_up(side.vectors, indices, side.average if fallback else np.nan)


def _scaled(side: Side, features: Any) -> Any:
    features = checks.as_matrix(features, "features", columns=len(side.scale.origin))
    checks.require_finite(features, "features")
    return as_arrays(side.scale).apply(features)


def _embed(model: Model, side: Side, features: Any, sums: Any) -> Any:
    return in_compiled_batches(embed, (side.weights, model.config), (features, sums), _ROWS_AT_ONCE)


def _extend(model: Model, side: Side, other: Side, features: Any) -> Side:
    no_history = history.empty(len(features), len(other.scale.origin), features.dtype)
    added = _embed(model, side, features, no_history)
    xp = namespace(added)
    return side.replace(
        vectors=xp.vstack([side.vectors, added]), counts=xp.pad(side.counts, (0, len(added)))
    )
