"""The formulas of serving: scores of pairs and of lists, and the vectors of newcomers."""

from typing import Self

import chex
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from unsup_jax.core.record import Record
from unsup_jax.two_tower import history
from unsup_jax.two_tower.config import USERS, Config
from unsup_jax.two_tower.model import Model, embed
from unsup_jax.two_tower.scaling import RatingScale


class Vectors(Record):
    """The part of a model that a prediction reads."""

    users: Array
    items: Array
    averages: tuple[Array, Array]
    scale: RatingScale | None  # None after contrastive training

    @classmethod
    def of(cls, model: Model) -> Self:
        users, items = model.users, model.items
        scale = None if model.config.is_contrastive else model.rating_scale
        return cls(users.vectors, items.vectors, (users.average, items.average), scale)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def predict(self, users: Array, items: Array, *, fallback: bool) -> Array:
        chex.assert_equal_shape([users, items])
        strangers = self.averages if fallback else (None, None)
        vectors = map(_rows, (self.users, self.items), (users, items), strangers)
        cosines = jnp.einsum("pd,pd->p", *vectors)
        return cosines if self.scale is None else self.scale.to_rating(cosines)


def popularity_bonus(counts: Array, weight: Array) -> Array:
    return weight * jnp.log(jnp.where(counts > 0, counts / counts.mean(), 1))


def appeal(users: Array, tables: tuple[Array, Array, Array, Array | None]) -> Array:
    """(users, items) scores, given item vectors and bonuses, user vectors and a stranger's."""
    item_vectors, bonus, user_vectors, stranger = tables
    return _rows(user_vectors, users, stranger) @ item_vectors.T + bonus


def embed_unrated(
    params: ArrayTree, config: Config, features: Array, *, side: int, other_columns: int
) -> Array:
    """The vectors of users or items with scaled `features` and empty histories."""
    sums = jnp.zeros((len(features), 3, other_columns + 3), features.dtype)
    return embed(params, config, features, sums if config.use_history else None, side=side)


def embed_newcomer(
    params: ArrayTree,
    config: Config,
    scale: RatingScale,
    descriptions: Array,
    features: Array,
    items: Array,
    values: Array,
) -> Array:
    """The vector (1, length) of one user with scaled `features`, who gave `items` those values."""
    terms = history.terms(scale.deviations(values), _rows(descriptions, items))
    sums = terms.sum(0, keepdims=True) if config.use_history else None
    return embed(params, config, features, sums, side=USERS)


def _rows(table: Array, indices: Array, stranger: Array | None = None) -> Array:
    """The rows at `indices`. Past the end, where JAX would give the last, `stranger` or NaN."""
    rows = table.at[indices].get(mode="fill", wrap_negative_indices=False)
    return rows if stranger is None else jnp.where((indices < len(table))[:, None], rows, stranger)
