"""Packs the ragged rows of a sparse matrix into tiles of one shape.

Users rate anything from one item to thousands, and XLA compiles a program for each shape. So
each row is cut into segments of one width, and whole rows are packed into tiles that fit in cache.
"""

from typing import Any

import numpy as np

from unsup_jax.core.record import Record

_WIDTHS = (2, 4, 8, 16, 32, 64)
_SEGMENT_COST = 4  # what a segment costs the row solver, counted in entries
_TILE_ENTRIES = 4096


class Packing(Record):
    """Which rows share a tile. It depends only on how many entries each row has."""

    rows: Any  # (tiles, rows in a tile); padded with the number of rows
    capacity: int  # segments in a tile
    width: int  # entries in a segment


class Tiles(Record):
    """Every row lies in exactly one tile, also a row without entries."""

    rows: Any  # as in `Packing`
    owners: Any  # (tiles, segments): which of its tile's rows a segment belongs to
    entries: Any  # (tiles, segments, width): positions; padded with -1


def order_by(indices: np.ndarray) -> np.ndarray:
    """A stable argsort in linear time: NumPy sorts 16-bit numbers by radix."""
    order = indices.astype(np.uint16).argsort(kind="stable")
    if indices.max(initial=0) >= 2**16:
        order = order[(indices >> 16).astype(np.uint16)[order].argsort(kind="stable")]
    return order


def order_pairs(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of pairs sorted by user and then item, and by item and then user."""
    by_item = order_by(items)
    by_user = by_item[order_by(users[by_item])]
    if (users[1:] < users[:-1]).any():  # or each item's users are in order already
        by_item = by_user[order_by(items[by_user])]
    return by_user, by_item


def pack(counts: np.ndarray) -> Packing:
    """Choose the tiles' shape and rows, for rows with these numbers of entries."""
    width = min(_WIDTHS, key=lambda width: (width + _SEGMENT_COST) * (-(-counts // width)).sum())
    sizes = -(-counts // width)
    capacity = int(min(max(_TILE_ENTRIES // width, sizes.max()), max(sizes.sum(), 1)))
    return Packing(_group(sizes, capacity), capacity, width)


def fill(packing: Packing, order: np.ndarray, counts: np.ndarray) -> Tiles:
    """Tiles of the entries that `order` lists row by row, `counts[row]` for each."""
    rows, capacity, width = packing.rows, packing.capacity, packing.width
    tiled_sizes = np.append(-(-counts // width), [0])[rows]
    firsts = tiled_sizes.cumsum(1) - tiled_sizes + capacity * np.arange(len(rows))[:, None]
    owners = np.zeros(len(rows) * capacity, np.int32)
    places = np.tile(np.arange(rows.shape[1]), len(rows))
    owners[_ranges(firsts.ravel(), tiled_sizes.ravel())] = places.repeat(tiled_sizes.ravel())

    starts = np.zeros(len(counts) + 1, np.int64)
    starts[rows] = firsts * width
    entries = np.full(len(owners) * width, -1, np.int32)
    entries[_ranges(starts[:-1], counts)] = order
    return Tiles(rows, owners.reshape(-1, capacity), entries.reshape(-1, capacity, width))


def _group(sizes: np.ndarray, capacity: int) -> np.ndarray:
    """Fill each tile with as many of the longest rows as fit beside the shortest."""
    height = min(-(-len(sizes) * capacity // max(sizes.sum(), 1)), len(sizes))
    by_size = order_by(sizes)
    total = np.append(0, sizes[by_size].cumsum())
    tiles, low, high = [], 0, len(sizes)
    while low < high:
        # For each number of long rows, how many short ones there is still room for.
        long = np.arange(min(height, high - low) + 1)
        room = capacity - (total[high] - total[high - long])
        long, room = long[room >= 0], room[room >= 0]
        short = total.searchsorted(total[low] + room, "right") - 1 - low
        short = np.minimum(short, min(height, high - low) - long)
        filled = total[low + short] - total[low] - room
        best = (filled / capacity + (long + short) / height).argmax()
        tile = np.full(height, len(sizes), np.int32)
        tile[: short[best]] = by_size[low : low + short[best]]
        tile[height - long[best] :] = by_size[high - long[best] : high]
        tiles.append(tile)
        low, high = low + short[best], high - long[best]
    return np.stack(tiles)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start, joined."""
    joined = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    joined += np.arange(len(joined))
    return joined
