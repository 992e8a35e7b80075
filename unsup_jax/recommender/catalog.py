"""The map between the ids that people use and a model's indices."""

import logging
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from unsup_jax.core.record import Record, static
from unsup_jax.io.tables import Table, TableLike, as_table, listed
from unsup_jax.recommender.features import Encoding

log = logging.getLogger(__name__)

Ids: TypeAlias = str | int | float | Iterable[Any]
"""One id, or a sequence of them."""

UNKNOWN = -1
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


class Catalog(Record, saved_as="io.catalog.Catalog"):
    """The users, or the items. Ids are text: the number 7 is `7`, and `007` is another id.

    Unicode's ways to write an accented letter or a space make one id, kept as it first appeared.
    """

    kind: str = static()  # "user" or "item"
    ids: np.ndarray  # of Python strings, in the order of the indices
    titles: np.ndarray | None = None  # the same, empty where there is none
    encoding: Encoding | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def indices(self, ids: Ids) -> np.ndarray:
        """The index of one id or of each of many, always as an array; UNKNOWN for a stranger."""
        ids = as_ids(ids)
        if len(ids) < len(self):  # polars is quicker for each id, but rereads the catalog each time
            return np.array([self._index(each) for each in ids], np.int32)
        found = ids.cast(pl.Enum(self.ids.tolist()), strict=False).to_physical().cast(pl.Int32)
        if found.has_nulls():
            others = {each: self._index(each) for each in ids.filter(found.is_null()).unique()}
            found = found.fill_null(ids.replace_strict(others, default=None, return_dtype=pl.Int32))
        return found.fill_null(UNKNOWN).to_numpy()

    def known_indices(self, ids: Ids) -> np.ndarray:
        """As `indices`, but a stranger is an error."""
        ids = as_ids(ids)
        indices = self.indices(ids)
        if (indices == UNKNOWN).any():
            stranger = ids[int(indices.argmin())]
            raise ValueError(
                f"the model knows no {self.kind} {stranger!r}; its ids are {self._examples}"
            )
        return indices

    def columns(self, indices: ArrayLike) -> dict[str, pl.Series]:
        """The ids of some indices, and their titles if there are any, as columns of a result."""
        named = {self.kind: self.ids, "title": self.titles}
        return {
            name: pl.Series(texts[np.asarray(indices)].tolist(), dtype=pl.String)
            for name, texts in named.items()
            if texts is not None
        }

    def subset(self, indices: np.ndarray) -> Self:
        """The catalog of some indices, which are numbered anew in their order."""
        titles = None if self.titles is None else self.titles[indices]
        return self.replace(ids=self.ids[indices], titles=titles)

    def with_features(self, features: TableLike, id_name: str) -> tuple[Self, np.ndarray]:
        """The catalog with a feature table's new ids added, and a feature row for every index.

        The ids are in the first column, unless one called `id_name` holds more of the known ids.
        """
        table = as_table(features, f"the {self.kind} features")
        candidates = [table.name(0), table.find(id_name) or table.name(0)]
        matches = {name: self._known(table.text(name).unique()).sum() for name in candidates}
        column = max(matches, key=matches.__getitem__)
        self._require_matches(table, column, matches[column])
        table = _one_row_each(table, column)
        ids, encoding = table.text(column), Encoding.of(table, column)

        catalog = self.replace(ids=np.append(self.ids, _objects(ids.filter(~self._known(ids)))))
        rows = catalog.indices(ids)
        matrix = encoding.unknown().repeat(len(catalog), axis=0)
        matrix[rows] = encoding.apply(table)
        titles = None
        if encoding.title and self.kind == "item":
            titles = np.full(len(catalog), "", object)
            titles[rows] = _objects(table.text(encoding.title))
        return catalog.replace(titles=titles, encoding=encoding), matrix

    def extended(self, features: TableLike) -> tuple[Self, np.ndarray]:
        """The catalog with another table's new ids added, and their rows by the saved encoding."""
        if self.encoding is None or not self.encoding.parts:
            raise ValueError(f"the model was fitted without {self.kind} features")
        table = as_table(features, f"the {self.kind} features")
        column = table.find(self.encoding.id_column or 0) or table.name(0)
        table = _one_row_each(table, column)
        table = table.filter(pl.Series(~self._known(table.text(column))))
        titles = self.titles
        if titles is not None:
            named = table.find(self.encoding.title or "")
            titles = np.append(titles, _objects(table.text(named)) if named else [""] * len(table))
        ids = np.append(self.ids, _objects(table.text(column)))
        return self.replace(ids=ids, titles=titles), self.encoding.apply(table)

    def _index(self, name: str | None) -> int:
        if name is None or name in self._index_of:
            return self._index_of.get(name, UNKNOWN)
        return self._index_of.get(_canonical(name), UNKNOWN)

    def _known(self, ids: pl.Series) -> np.ndarray:
        return self.indices(ids) != UNKNOWN

    def _require_matches(self, table: Table, column: str, matched: int) -> None:
        if not matched:
            ids = listed(ids_in(table, column).to_list(), 3)
            raise ValueError(
                f"no id in the first column of {table.source} ({ids}) is among the {self.kind}s "
                f"of the ratings ({self._examples})"
            )
        if matched < len(self):
            log.warning(
                f"{table.source}: {len(self) - matched} of the {len(self)} rated {self.kind}s have "
                "no row, so their features count as missing"
            )

    @property
    def _examples(self) -> str:
        return listed(self.ids.tolist(), 3)

    @cached_property
    def _index_of(self) -> dict[str | None, int]:
        """By each id as it is, and in its canonical form."""
        canonical = {_canonical(each): i for i, each in enumerate(self.ids) if not each.isascii()}
        return canonical | {each: index for index, each in enumerate(self.ids)}


def catalog_of(kind: str, ids: pl.Series) -> Catalog:
    """The distinct ids, in the order in which they first appear."""
    ids = ids.unique(maintain_order=True)
    return Catalog(kind, _objects(ids.filter(_all_canonical(ids).is_first_distinct())))


def as_ids(ids: Ids) -> pl.Series:
    """One id or a sequence of them, of any type, as text."""
    if isinstance(ids, pl.Series) and ids.dtype == pl.String:
        return ids
    single = not hasattr(ids, "__len__") or isinstance(ids, str)
    return as_table({"id": [ids] if single else ids}, "the list of ids").text(0)


def ids_in(table: Table, column: str | int) -> pl.Series:
    """A column of ids, none of which may be missing."""
    ids = table.text(column)
    if ids.has_nulls():
        row = ids.is_null().arg_true()[0] + 1
        raise ValueError(f"{table.source}, row {row}, column {ids.name!r} has no id")
    return ids


def _one_row_each(table: Table, column: str) -> Table:
    """Without exact copies of a row. Two different rows for one id are an error."""
    ids = _all_canonical(ids_in(table, column))
    if not ids.is_duplicated().any():
        return table
    is_first = table.cells.with_columns(ids).to_struct().is_first_distinct()
    table, ids = table.filter(is_first), ids.filter(is_first)
    if (repeated := ids.filter(ids.is_duplicated())).len():
        raise ValueError(
            f"{table.source} has different rows for the id {repeated[0]!r}: "
            f"its column {column!r} should hold each id once"
        )
    return table


def _canonical(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace(_NO_BREAK_SPACE, " ")


def _all_canonical(ids: pl.Series) -> pl.Series:
    return ids.str.normalize("NFC").str.replace_all(_NO_BREAK_SPACE, " ")


def _objects(texts: pl.Series) -> np.ndarray:
    return np.array(texts.fill_null("").to_list(), object)
