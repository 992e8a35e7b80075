"""From a table of ratings, and tables of features, to what the recommenders fit."""

import dataclasses
import logging
from typing import Self

import numpy as np
import polars as pl

from unsup_jax.io.tables import Table, TableLike, as_table
from unsup_jax.ratings.matrix import Ratings
from unsup_jax.ratings.splits import Split, k_core
from unsup_jax.recommender.catalog import Catalog, catalog_of, ids_in
from unsup_jax.recommender.columns import find_columns, holds_counts

log = logging.getLogger(__name__)

_DAY = 86_400  # seconds


@dataclasses.dataclass(frozen=True)
class IndexedRatings:
    """Ratings and features by integer index, with the ids that the indices stand for."""

    ratings: Ratings
    users: Catalog
    items: Catalog
    user_features: np.ndarray | None
    item_features: np.ndarray | None
    columns: dict[str, str]  # the table's name for the user, the item, the rating and the time
    are_counts: bool = False  # whether the values say how often, rather than how well

    def k_core(self, k: int, item_k: int | None = None) -> Self:
        """As `splits.k_core`, but the users and items that are dropped lose their indices too."""
        core = k_core(self.ratings, k, item_k)
        users, items = np.unique(core.users), np.unique(core.items)
        places = users.searchsorted(core.users), items.searchsorted(core.items)
        return dataclasses.replace(
            self,
            ratings=core.renumbered(*places, (len(users), len(items))),
            users=self.users.subset(users),
            items=self.items.subset(items),
            user_features=None if self.user_features is None else self.user_features[users],
            item_features=None if self.item_features is None else self.item_features[items],
        )


def index_ratings(
    ratings: TableLike,
    user_features: "TableLike | None" = None,
    item_features: "TableLike | None" = None,
    *,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    time: str | None = None,
    feedback: str | None = None,
) -> IndexedRatings:
    """Give each user and item of some tables an index.

    Of a pair that is rated twice the latest rating is kept, or without times the last. Counts, such
    as plays, are added instead. Without a rating column every row counts as 1.

    Args:
        ratings: a table or data frame with a row for each rating.
        user_features, item_features: tables with a row for each id.
        user, item, rating, time: the names of columns, in place of those that would be found.
            "" says that there is no rating, or no time.
        feedback: "implicit" if the values are counts, "explicit" or "binary" if they are not. By
            default the column's name and values tell.

    Returns:
        `Ratings`, a feature matrix for each table of features, and the ids of the indices.
    """
    table = as_table(ratings, "the ratings")
    columns = find_columns(table, user=user, item=item, rating=rating, time=time)
    if feedback == "implicit" and not rating and not table.is_numeric(columns.get("rating", 0)):
        columns.pop("rating", None)
    roles = ", ".join(f"{role} {column!r}" for role, column in columns.items())
    log.info(f"{table.source}: the columns are {roles}")

    values, times = _read(table, columns, "rating"), _read(table, columns, "time")
    user_ids, item_ids = ids_in(table, columns["user"]), ids_in(table, columns["item"])
    users, user_matrix = _described("user", user_ids, user_features)
    items, item_matrix = _described("item", item_ids, item_features)
    pairs = users.indices(user_ids), items.indices(item_ids)
    triples = Ratings.from_arrays(*pairs, values, shape=(len(users), len(items)), times=times)
    are_counts = values is None or feedback == "implicit"
    if values is not None and feedback is None:
        are_counts = bool(np.ptp(values) == 0) or holds_counts(columns["rating"], values)
    if are_counts:
        triples = triples.as_counts()
    elif len(triples) < len(table):
        log.warning(
            f"{table.source}: kept the {'last' if times is None else 'latest'} rating of each "
            f"repeated pair, and dropped {len(table) - len(triples)} others"
        )
    return IndexedRatings(triples, users, items, user_matrix, item_matrix, columns, are_counts)


def index_split(
    train: TableLike,
    test: TableLike,
    user_features: "TableLike | None" = None,
    item_features: "TableLike | None" = None,
    **options: str | None,
) -> tuple[IndexedRatings, Split]:
    """Index a split that comes as two tables, with one set of indices.

    Args:
        train, test: tables of ratings.
        user_features, item_features, **options: as for `index_ratings`.

    Returns:
        The indexed training ratings, whose catalogs hold the test's ids too, and the split.
    """
    parts = [index_ratings(table, **options) for table in (train, test)]

    def joined(kind: str, catalogs: list[Catalog]) -> pl.Series:
        return pl.Series(parts[0].columns[kind], [each for c in catalogs for each in c.ids])

    users, user_matrix = _described("user", joined("user", [p.users for p in parts]), user_features)
    items, item_matrix = _described("item", joined("item", [p.items for p in parts]), item_features)

    def renumbered(part: IndexedRatings) -> Ratings:
        rows = users.indices(part.users.ids)[part.ratings.users]
        columns = items.indices(part.items.ids)[part.ratings.items]
        return part.ratings.renumbered(rows, columns, (len(users), len(items)))

    split = Split(*map(renumbered, parts))
    described = users, items, user_matrix, item_matrix
    return IndexedRatings(split.train, *described, parts[0].columns, parts[0].are_counts), split


def _described(
    kind: str, ids: pl.Series, features: "TableLike | None"
) -> tuple[Catalog, np.ndarray | None]:
    catalog = catalog_of(kind, ids)
    if features is None:
        return catalog, None
    catalog, matrix = catalog.with_features(features, ids.name)
    return catalog, matrix if matrix.size else None


def _read(table: Table, columns: dict[str, str], role: str) -> np.ndarray | None:
    """The ratings or the times. A column that cannot be read is an error, never left out."""
    if role not in columns:
        return None
    try:
        return (
            _times(table, columns[role]) if role == "time" else table.numbers([columns[role]])[:, 0]
        )
    except ValueError as error:
        raise ValueError(f'{error}; --{role} names another column, or with "" none') from None


def _times(table: Table, column: str) -> np.ndarray:
    """A column's times. Columns called `date` and `time` make one."""
    date, clock = table.find("date"), table.find("time")
    if date and clock and column in (date, clock) and table.is_time(date) and table.is_time(clock):
        hours = table.times(clock)
        return table.times(date) + hours if hours.min() >= 0 and hours.max() <= _DAY else hours
    return table.times(column)
