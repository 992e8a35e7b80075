"""Entry: the nearest centroid of each of the host's rows. XLA screens, and NumPy settles doubts."""

import numpy as np

from unsup_jax import parallel
from unsup_jax.kmeans import requests
from unsup_jax.kmeans.centring import float_type, origin_of, precision_of
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import zero_row
from unsup_jax.kmeans.screen import Screen
from unsup_jax.kmeans.tiles import tile_size
from unsup_jax.parallel import Rows

FEW_DIFFERENCES = 2**16  # NumPy has taken this many before a compiled call is under way


def nearest(rows: Rows, centroids: np.ndarray, metric: Metric, squared: bool = False) -> np.ndarray:
    """For this process's rows, the labels, or the `squared` distances to those centroids."""
    origin = origin_of(centroids) * (metric == "euclidean")
    origin = np.where(np.isfinite(origin), origin, centroids[0])
    spread = np.abs(centroids - origin).max()
    scale = spread if spread and not 1e-9 < spread < 1e9 else 1.0
    if rows.counts or rows.shape[0] * centroids.size > FEW_DIFFERENCES:
        found = _screened(rows.shifted(origin, scale), centroids, metric, squared)
    else:
        found = np.full(rows.shape[0], -1, np.int32)
    found = found.astype(np.float64) if squared else found
    # Narrowing to float32 can tip a near tie, so those few rows are decided here. So are faulty
    # ones, which no screen can be sure of.
    doubtful, count = np.flatnonzero(~(found >= 0)), 2**22 // centroids.size + 1
    own_rows = rows.replace(counts=())  # other processes have other doubts, and take no part
    with rows.together():
        for part in (doubtful[start : start + count] for start in range(0, len(doubtful), count)):
            taken = own_rows.take(part)[0].astype(np.float64)
            if metric == "cosine":
                if not (largest := np.abs(taken).max(1, keepdims=True)).all():
                    raise zero_row("x", rows.own[part[largest.argmin()]])
                taken /= np.linalg.norm(taken / largest, axis=1, keepdims=True) * largest
            offsets = (taken[:, None] - centroids) / scale
            squares = np.einsum("nkd,nkd->nk", offsets, offsets)
            found[part] = squares.min(1) if squared else squares.argmin(1)
    return found * scale**2 if squared and scale != 1 else found


def _screened(rows: Rows, centroids: np.ndarray, metric: Metric, squared: bool) -> np.ndarray:
    moved = (centroids - rows.origin) / rows.scale
    screen = parallel.on_host(Screen.of, narrow := moved.astype(float_type()), narrow.mean(0))
    x, exact = rows.source, moved if squared else None
    tile = tile_size(max(rows.shape[0], 2**14), rows.shape[1], len(centroids), unsplit=True)
    is_whole = rows.scale == 1 and rows.window is None and not rows.counts
    if is_whole and parallel.fits_in_place(x, tile):
        with precision_of(x, centroids if squared else x):
            given = screen, rows.origin if rows.origin.any() else None, exact
            return parallel.map_in_place(requests.screened, x, tile, *given, metric=metric)
    with precision_of(*((centroids, rows.take([0])[0]) if squared else ())):
        settings = {"tile": tile, "metric": metric}
        return rows.map(requests.block_screened, screen, exact, **settings)
