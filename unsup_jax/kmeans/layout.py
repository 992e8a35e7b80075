"""Entry: laying the user's rows out as a `Table`: centred, narrowed, padded and cut into shards."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.kmeans.centring import float_type, origin_of
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import Matrix, is_half, is_on_host
from unsup_jax.kmeans.points import CENTRE_ROWS, Points, centre_of
from unsup_jax.kmeans.sparse import Segments, SparsePoints
from unsup_jax.kmeans.table import Table
from unsup_jax.ratings import tiling

# Small tables share a few shapes, since they run in milliseconds but compile in over a second.
ROW_COUNTS = (256, 1024)
FEW_COLUMNS = 8
PIECE_NUMBERS = 2**17  # NumPy passes over these many several times, while they are in cache
ALIGNED_ROWS = 32  # a shard of a multiple of these starts where a device can use it with no copy


def lay_out(
    x: Matrix, weights: Any, metric: Metric, *, shards: int = 1, pad: bool = False
) -> Table:
    """The table of `x`. Its norms are not finite where the input is faulty or too large."""
    shape = x.shape
    if parallel.is_sparse(x):
        table = (
            _sparse(x, weights, metric, shards)
            if is_on_host(x)
            else _sparse_traced(x, weights, metric)
        )
        return table.replace(shape=shape)
    if pad and shape[0] <= ROW_COUNTS[-1]:
        xp = np if isinstance(x, np.ndarray) else jnp
        rows = min(count for count in ROW_COUNTS if count >= shape[0]) - shape[0]
        x = xp.pad(
            xp.pad(x, ((0, rows), (0, 0)), "edge"), ((0, 0), (0, max(FEW_COLUMNS - shape[1], 0)))
        )
        weights = np.ones(shape[0]) if weights is None else weights
        weights = (np if isinstance(weights, np.ndarray) else jnp).pad(weights, (0, rows))
    if isinstance(x, np.ndarray):
        return _from_host(x, weights, metric, shards).replace(shape=shape)
    return _from_device(x, weights, metric).replace(shape=shape)


@partial(jax.jit, static_argnums=2)
def _from_device(x: Array, weights: Array | None, metric: Metric) -> Table:
    origin = None if metric == "cosine" or is_half(x) else origin_of(x)
    x = x if is_half(x) else x.astype(float)
    weights = None if weights is None else weights.astype(float)
    return Table.of(*Points.of(x, weights, metric, origin)).replace(origin=origin)


def _from_host(x: np.ndarray, weights: Any, metric: Metric, shards: int) -> Table:
    """One copy of `x`, made on all cores. The whole and the shards are views of it."""
    (n, d), dtype, half = x.shape, float_type(), is_half(x)
    origin = None if metric == "cosine" or half else origin_of(x)
    moved = origin is not None and origin.any()
    each = n if shards == 1 else -(-n // (shards * ALIGNED_ROWS)) * ALIGNED_ROWS
    # A CPU uses this memory as it is, and NumPy's huge pages make scattered rows quicker to read.
    rows: Any = parallel.aligned_empty((shards * each, d), x.dtype if half else dtype)
    norms, scales = parallel.aligned_empty((2, -(-len(rows) // 16) * 16), dtype)[:, : len(rows)]
    rows[n:], scales[n:] = 0, 0

    def converted(piece: np.ndarray) -> tuple[Any, Any]:
        if metric == "euclidean":
            return (piece - origin if moved else piece).astype(dtype, copy=False), 1
        piece = piece.astype(np.result_type(piece.dtype, dtype), copy=False)
        scale = np.einsum("nd,nd->n", piece, piece) ** -0.5
        scale[scale == 0] = np.nan  # too long a row for this precision
        return (piece * scale[:, None]).astype(dtype, copy=False), scale

    def fill(start: int) -> None:
        piece = slice(start, min(start + size, n))
        with np.errstate(all="ignore"):
            values, scales[piece] = converted(x[piece])
            rows[piece] = x[piece] if half else values
            offsets = values - centre if off_centre else values
            np.einsum("nd,nd->n", offsets, offsets, out=norms[piece])

    with np.errstate(all="ignore"):
        centre = centre_of(converted(x[:: n // CENTRE_ROWS + 1])[0], np.sort)
    off_centre, size = centre.any(), PIECE_NUMBERS // d + 1
    parallel.map_threads(fill, range(0, n, size))
    norms[n:] = np.einsum("d,d", centre, centre)

    def part(span: slice, weights: Any, padded: bool = False) -> Points:
        scaled = scales[span] if half and metric == "cosine" else None
        bits, unsplit = rows.view(np.uint16) if half else rows, not parallel.is_traced()
        kind = rows.dtype if half else None
        return Points(bits[span], weights, norms[span], scaled, None, kind, padded, unsplit)

    weights = None if weights is None else weights.astype(dtype)
    parts: tuple[Points, ...] = ()
    if shards > 1:
        filled = np.pad(np.ones(n, dtype) if weights is None else weights, (0, len(rows) - n))
        spans = [slice(i * each, (i + 1) * each) for i in range(shards)]
        parts = tuple(part(span, filled[span], weights is None) for span in spans)
    weight = dtype.type(n) if weights is None else weights.sum()
    return _placed(Table(part(slice(n), weights), centre, weight, origin, parts))


def _sparse(x: Matrix, weights: Any, metric: Metric, shards: int) -> Table:
    (n, d), dtype, counts = x.shape, float_type(), np.diff(x.indptr)
    # Samples are drawn by the tile, so a tile must not hold a run of sorted rows.
    mixed = np.random.default_rng(0).permutation(n)
    packing = tiling.pack(counts[mixed])
    packing = packing.replace(rows=np.append(mixed, [n])[packing.rows])
    tiles = tiling.fill(packing, np.arange(x.nnz, dtype=np.int32), counts)
    order, owners, entries = tiles.rows.ravel(), tiles.owners, tiles.entries

    with np.errstate(all="ignore"):
        values = x.data.astype(np.float64)
        norms: Any = np.bincount(np.arange(n).repeat(counts), values**2, n)
        if metric == "cosine":
            values, norms = values / np.sqrt(norms).repeat(counts), norms / norms
        values, norms = (np.pad(each, (0, 1)).astype(dtype) for each in (values, norms))
    weights = np.ones(n, dtype) if weights is None else weights.astype(dtype)
    weights = (np if isinstance(weights, np.ndarray) else jnp).pad(weights, (0, 1))
    columns = np.pad(x.indices, (0, 1)).astype(np.int32)
    filled: Any = columns.take(entries), values.take(entries), owners
    segments = Segments(*filled)
    points = SparsePoints(segments, weights[order], norms[order], d)

    places: Any = np.empty(n + 1, np.int32)
    places[order] = np.arange(len(order))
    parts = _sparse_shards(points, shards) if shards > 1 else ()
    centre: Any = np.zeros(d, dtype)
    return _placed(Table(points, centre, weights.sum(), None, parts, places[:n]))


def _sparse_shards(points: SparsePoints, count: int) -> tuple[SparsePoints, ...]:
    """Of one shape: empty tiles fill the last."""
    tiles = len(points.segments.owners)
    each = -(-tiles // count)

    def share(leaf: np.ndarray, number: int) -> np.ndarray:
        size = each * len(leaf) // tiles
        part = leaf[number * size : (number + 1) * size]
        spare = [(0, size - len(part))] + [(0, 0)] * (leaf.ndim - 1)
        return part if len(part) == size else np.pad(part, spare)

    return tuple(jax.tree.map(partial(share, number=i), points) for i in range(count))


def _sparse_traced(x: Matrix, weights: Any, metric: Metric) -> Table:
    """A BCOO whose rows' lengths are unknown: one tile, with a segment for each entry."""
    (n, d), x = x.shape, x.sum_duplicates(nse=x.nse)
    (owners, columns), values = x.indices.T, x.data.astype(float)
    values = jnp.where(owners < n, values, 0)
    norms = jax.ops.segment_sum(values**2, owners, n)
    if metric == "cosine":
        values, norms = values / jnp.sqrt(norms)[owners], norms / norms
    segments = Segments(
        jnp.minimum(columns, d - 1)[None, :, None], values[None, :, None], owners[None]
    )
    weights = jnp.ones_like(norms) if weights is None else weights.astype(float)
    return Table.of(SparsePoints(segments, weights, norms, d), jnp.zeros(d, float))


def _placed(table: Table) -> Table:
    """With what each step hands to the shards' programs on the device."""
    if not table.parts:
        return table
    parts, centre, weight = jax.device_put((table.parts, table.centre, table.weight))
    return table.replace(parts=parts, centre=centre, weight=weight)
