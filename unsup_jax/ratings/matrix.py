"""Sparse ratings: who rated what, and how."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.core.record import Record, static
from unsup_jax.ratings import tiling
from unsup_jax.ratings.seen import Seen
from unsup_jax.ratings.tiling import Tiles

_BYTES_PER_ROW = 64  # that laying out one user or item takes


class Ratings(Record):
    """Triples (user, item, value) with integer indices, each pair at most once.

    Build them with `from_arrays` or `from_sparse`, outside jit. The result can be passed into jit.
    """

    users: Array  # (ratings,)
    items: Array  # (ratings,)
    values: Array  # (ratings,)
    times: Array | None  # (ratings,)
    seen: Seen
    by_user: Tiles
    by_item: Tiles
    shape: tuple[int, int] = static()  # (users, items), counting those without ratings
    _: KW_ONLY
    totals: Array | None = None  # (ratings,): the sum of each pair's values, if any pair came twice
    is_log: bool = static(default=False)  # whether the values only count how often a pair came

    @classmethod
    def from_arrays(
        cls,
        users: ArrayLike,
        items: ArrayLike,
        values: ArrayLike | None = None,
        *,
        shape: tuple[int, int] | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Ratings from parallel arrays, in their order.

        A value of 0 is an observation like any other. Of a pair that is rated twice only the last
        rating is kept: the latest if `times` are given, else the last in the arrays. A fit on
        implicit feedback adds them instead: see `as_counts`.

        Args:
            users, items: (ratings,) indices from 0.
            values: (ratings,). Without them, a pair's value is the number of times that it occurs.
            shape: (users, items). By default the highest indices set it.
            times: (ratings,) numbers or `datetime64`.

        Returns:
            The ratings, with each pair once.
        """
        if any(isinstance(array, jax.core.Tracer) for array in (users, items, values, times)):
            raise ValueError("Ratings are laid out on the host: build them outside jit and vmap")
        limits = (
            (None, None) if shape is None else [checks.require_count(n, "shape") for n in shape]
        )
        if len(limits) != 2:
            raise ValueError(f"shape must be (users, items), but is {shape}")
        columns = {
            "users": checks.as_indices(users, "users", limits[0]),
            "items": checks.as_indices(items, "items", limits[1]),
            "values": np.ones(np.shape(users)) if values is None else values,
        }
        if times is not None:
            dated = np.asarray(times).dtype.kind == "M"
            columns["times"] = _seconds(np.asarray(times)) if dated else times
        columns = {name: checks.as_numbers(column, name) for name, column in columns.items()}
        _require_parallel(columns)
        users, items = columns["users"], columns["items"]
        shape = (limits[0] or int(users.max()) + 1, limits[1] or int(items.max()) + 1)
        checks.require_memory(_BYTES_PER_ROW * sum(shape), f"ratings of shape {shape}")
        ratings = cls._laid_out(shape, **columns)
        if values is None and ratings.totals is not None:
            return ratings.as_counts().replace(is_log=True)
        return ratings

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """The stored entries of a users × items SciPy sparse matrix, stored zeros included."""
        if not hasattr(matrix, "tocoo"):
            raise ValueError(f"expected a SciPy sparse matrix, but got {type(matrix).__name__}")
        entries = matrix.tocoo()
        return cls.from_arrays(entries.row, entries.col, entries.data, shape=entries.shape)

    def __len__(self) -> int:
        return self.values.shape[-1]

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. New values owe nothing to the pairs that came twice."""
        forgotten = {"totals": None, "is_log": False} if "values" in changes else {}
        return super().replace(**forgotten | changes)

    def as_counts(self) -> Self:
        """The ratings as implicit feedback: a pair that came twice has the sum of its values."""
        return self.replace(values=self.values if self.totals is None else self.totals)

    def select(self, rows: ArrayLike) -> Self:
        """The ratings that a boolean mask picks, with the same shape."""
        rows = np.asarray(rows)
        if rows.dtype != bool or rows.shape != (len(self),):
            raise ValueError(f"rows must be a boolean mask of length {len(self)}")
        if not rows.any():
            raise ValueError("the mask selects no ratings")
        columns = (self.users, self.items, self.values, self.times, self.totals)
        *kept, totals = jax.tree.map(lambda column: np.asarray(column)[rows], columns)
        return self._laid_out(self.shape, *kept).replace(totals=totals, is_log=self.is_log)

    def renumbered(self, users: ArrayLike, items: ArrayLike, shape: tuple[int, int]) -> Self:
        """The same ratings under other indices: (ratings,) each, of which no pair may repeat."""
        moved = self.from_arrays(users, items, self.values, shape=shape, times=self.times)
        return moved.replace(totals=self.totals, is_log=self.is_log)

    @classmethod
    def _laid_out(
        cls, shape: tuple[int, int], users: Any, items: Any, values: Any, times: Any = None
    ) -> Self:
        by_user, by_item = tiling.order_pairs(users, items)
        counts, seen = np.bincount(users, minlength=shape[0]), items[by_user]
        starts = np.append(0, counts.cumsum()).astype(np.int32)
        # Each user's items are now in order, so a pair that is rated twice lies side by side.
        repeats = np.flatnonzero(seen[1:] == seen[:-1])
        if (users[by_user[repeats]] == users[by_user[repeats + 1]]).any():
            kept = last_of_each_pair(users, items, times)
            columns = jax.tree.map(lambda column: column[kept], (users, items, values, times))
            totals = total_of_each_pair(users, items, values)[kept]
            return cls._laid_out(shape, *columns).replace(totals=in_default_float(totals))
        item_counts = np.bincount(items, minlength=shape[1])
        return cls(
            users.copy(),  # so that a change to the caller's arrays cannot break the layout
            items.copy(),
            in_default_float(values),
            None if times is None else times.astype(np.float64),
            Seen(starts, seen),  # type: ignore[arg-type]
            tiling.fill(tiling.pack(counts), by_user, counts),
            tiling.fill(tiling.pack(item_counts), by_item, item_counts),
            shape,
        )


def as_ratings(ratings: Any, *, implicit: bool | None = None) -> Ratings:
    """`ratings` as `Ratings`, given those or a SciPy sparse matrix.

    A fit says whether it takes them as `implicit` feedback, in which repeated pairs add up.
    """
    if hasattr(ratings, "tocoo"):
        ratings = Ratings.from_sparse(ratings)
    if not isinstance(ratings, Ratings):
        raise ValueError(
            f"ratings must be uj.Ratings or a SciPy sparse matrix, not {type(ratings).__name__}: "
            "see uj.Ratings.from_arrays"
        )
    if implicit is None:
        return ratings
    if ratings.is_log and not implicit:
        raise ValueError(
            "these ratings have no values, so there is nothing to predict: for clicks or purchases "
            'use feedback="implicit", or for two towers loss="contrastive"'
        )
    return ratings.as_counts() if implicit else ratings.replace(totals=None)


def total_of_each_pair(users: np.ndarray, items: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each rating, the sum of all values that its pair has."""
    pairs = np.unique(users.astype(np.int64) << 32 | items, return_inverse=True)[1]
    return np.bincount(pairs, values)[pairs]


def last_of_each_pair(users: np.ndarray, items: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """The positions, ascending, of each pair's latest rating, or of its last among equals."""
    order = np.arange(len(users)) if times is None else times.argsort(kind="stable")
    for indices in (items, users):
        order = order[tiling.order_by(indices[order])]
    ends = np.diff(users[order], append=-1) | np.diff(items[order], append=-1)
    return np.sort(order[ends != 0])


def _require_parallel(columns: dict[str, np.ndarray]) -> None:
    shapes = {column.shape for column in columns.values()}
    if len(shapes) > 1 or columns["users"].ndim != 1:
        found = ", ".join(f"{name} {column.shape}" for name, column in columns.items())
        raise ValueError(f"ratings need flat arrays of one length, but the shapes are {found}")
    if columns["users"].size == 0:
        raise ValueError("there are no ratings: the arrays are empty")
    for name, column in columns.items():
        checks.require_finite(column, name)


def _seconds(dates: np.ndarray) -> np.ndarray:
    return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
