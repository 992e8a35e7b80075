"""Sparse ratings: who rated what, and how."""

from typing import Any, Self

import jax
import numpy as np

from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.core.record import Record, static
from unsup_jax.ratings import tiling
from unsup_jax.ratings.ranking import Seen
from unsup_jax.ratings.tiling import Tiles

_BYTES_PER_ROW = 64  # that laying out one user or item takes


class Ratings(Record):
    """Triples (user, item, value) with integer indices, each pair at most once.

    Build them with `from_arrays` or `from_sparse`, outside jit. The result can be passed into jit.
    """

    users: Any  # (ratings,)
    items: Any  # (ratings,)
    values: Any  # (ratings,)
    times: Any  # (ratings,) or None
    seen: Any  # a `Seen`
    by_user: Tiles
    by_item: Tiles
    shape: tuple[int, int] = static()  # (users, items), counting those without ratings

    @classmethod
    def from_arrays(
        cls,
        users: Any,
        items: Any,
        values: Any = None,
        *,
        shape: tuple[int, int] | None = None,
        times: Any = None,
    ) -> Self:
        """Ratings from parallel arrays, in their order. Without `values` every value is 1.

        A value of 0 is an observation like any other. Of a pair that is rated twice only the last
        rating is kept: the latest if `times` are given, else the last in the arrays.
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
        return cls._laid_out(shape, **columns)

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """The stored entries of a users × items SciPy sparse matrix, stored zeros included."""
        if not hasattr(matrix, "tocoo"):
            raise ValueError(f"expected a SciPy sparse matrix, but got {type(matrix).__name__}")
        entries = matrix.tocoo()
        return cls.from_arrays(entries.row, entries.col, entries.data, shape=entries.shape)

    def __len__(self) -> int:
        return self.values.shape[-1]

    def select(self, rows: Any) -> Self:
        """The ratings that a boolean mask picks, with the same shape."""
        rows = np.asarray(rows)
        if rows.dtype != bool or rows.shape != (len(self),):
            raise ValueError(f"rows must be a boolean mask of length {len(self)}")
        if not rows.any():
            raise ValueError("the mask selects no ratings")
        columns = (self.users, self.items, self.values, self.times)
        return self._laid_out(self.shape, *jax.tree.map(lambda c: np.asarray(c)[rows], columns))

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
            return cls._laid_out(
                shape, *jax.tree.map(lambda c: c[kept], (users, items, values, times))
            )
        item_counts = np.bincount(items, minlength=shape[1])
        return cls(
            users.copy(),  # so that a change to the caller's arrays cannot break the layout
            items.copy(),
            in_default_float(values),
            None if times is None else times.astype(np.float64),
            Seen(starts, seen),
            tiling.fill(tiling.pack(counts), by_user, counts),
            tiling.fill(tiling.pack(item_counts), by_item, item_counts),
            shape,
        )


def as_ratings(ratings: Any) -> Ratings:
    """`ratings` as `Ratings`, given those or a SciPy sparse matrix."""
    if isinstance(ratings, Ratings):
        return ratings
    if hasattr(ratings, "tocoo"):
        return Ratings.from_sparse(ratings)
    raise ValueError(
        f"ratings must be uj.Ratings or a SciPy sparse matrix, not {type(ratings).__name__}: "
        "see uj.Ratings.from_arrays"
    )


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
