"""From a table of ratings, and tables of features, to what the recommenders fit."""

import dataclasses
import logging
import re
from typing import Any

import numpy as np
import polars as pl

from unsup_jax.io.tables import Table, as_table
from unsup_jax.ratings.matrix import Ratings
from unsup_jax.recommender.catalog import Catalog, catalog_of, ids_in

log = logging.getLogger(__name__)

# Columns go by position, except that a header such as `movieId,userId,rating` is believed.
USUAL_NAME = {
    "user": re.compile(r"(?i)(user|customer)[\W_]?(id)?"),
    "item": re.compile(r"(?i)(item|movie|product|book)[\W_]?(id)?"),
    "time": re.compile(r"(?i)time([\W_]?stamp)?|date([\W_]?time)?"),
    "rating": re.compile(r"(?i)ratings?"),
}


@dataclasses.dataclass(frozen=True)
class IndexedRatings:
    """Ratings and features by integer index, with the ids that the indices stand for."""

    ratings: Ratings
    users: Catalog
    items: Catalog
    user_features: np.ndarray | None
    item_features: np.ndarray | None
    columns: dict[str, str]  # the table's name for the user, the item, the rating and the time


def index_ratings(
    ratings: Any,
    user_features: Any = None,
    item_features: Any = None,
    *,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    time: str | None = None,
) -> IndexedRatings:
    """Index tables or data frames: ratings (user, item, rating) and features (id first).

    The keywords name other columns. Without a rating column every row counts as 1. Of a pair that
    is rated twice the latest rating is kept, or without times the last.
    """
    table = as_table(ratings, "the ratings")
    columns = find_columns(table, user=user, item=item, rating=rating, time=time)
    times = _times(table, columns["time"]) if "time" in columns else None
    if times is None and time:
        raise ValueError(
            f"{table.source}, column {time!r}: every row needs a number or a date like 2024-12-31"
        )
    if times is None:
        columns.pop("time", None)
    roles = ", ".join(f"{role} {column!r}" for role, column in columns.items())
    log.info(f"{table.source}: the columns are {roles}")

    values = table.numbers([columns["rating"]])[:, 0] if "rating" in columns else None
    users, user_indices, user_matrix = _index("user", table, columns, user_features)
    items, item_indices, item_matrix = _index("item", table, columns, item_features)
    triples = Ratings.from_arrays(
        user_indices, item_indices, values, shape=(len(users), len(items)), times=times
    )
    if len(triples) < len(table):
        log.warning(
            f"{table.source}: kept the {'last' if times is None else 'latest'} rating of each "
            f"repeated pair, and dropped {len(table) - len(triples)} others"
        )
    return IndexedRatings(triples, users, items, user_matrix, item_matrix, columns)


def find_columns(table: Table, **given: str | None) -> dict[str, str]:
    """The column of each role: the one given, else the one of a usual name, else the next free."""
    found = {role: table.name(name) for role, name in given.items() if name is not None}
    if len(set(found.values())) < len(found):
        raise ValueError(f"one column cannot have two roles, as in {found}")

    def free() -> list[str]:
        return [column for column in table.columns if column not in found.values()]

    for role in given.keys() - found.keys():
        if len(named := list(filter(USUAL_NAME[role].fullmatch, free()))) == 1:
            found[role] = named[0]
    for role in ("user", "item", "rating"):
        if role in given and role not in found and free():
            found[role] = free()[0]
    if not {"user", "item"} <= found.keys():
        raise ValueError(f"{table.source} needs a column of users and a column of items")
    return {role: found[role] for role in given if role in found}


def _index(
    kind: str, table: Table, columns: dict[str, str], features: Any
) -> tuple[Catalog, np.ndarray, np.ndarray | None]:
    ids = ids_in(table, columns[kind])
    catalog = catalog_of(kind, ids)
    indices = catalog.indices(ids)
    if features is None:
        return catalog, indices, None
    catalog, matrix = catalog.with_features(features, columns[kind])
    return catalog, indices, matrix if matrix.size else None


def _times(table: Table, column: str) -> np.ndarray | None:
    """Numbers or year-first dates, which sort without doubt. None unless every row has one."""
    times = table.values[column]
    if times.has_nulls():
        parts = pl.first().str.extract_all(r"\d+").list.eval(pl.element().str.zfill(2))
        digits = parts.list.head(6).list.join("").str.pad_end(14, "0").cast(float, strict=False)
        is_year_first = pl.first().str.contains(r"^\d{4}[-/.]\d\d?[-/.]\d")
        times = (
            table.text(column).to_frame().select(pl.when(is_year_first).then(digits)).to_series()
        )
    return None if times.has_nulls() else times.to_numpy()
