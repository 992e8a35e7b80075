"""The assignment step without the work that cannot change its result.

A step loosens each row's bounds by no more than the centroids moved (Hamerly 2010). Only rows
whose bounds then cross are looked at again.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.kmeans.points import Points
from unsup_jax.kmeans.screen import Bounds, Screen, huge
from unsup_jax.kmeans.tiles import column_min, fold_selected, put, squared_lengths, take
from unsup_jax.kmeans.totals import Totals

MANY_CENTROIDS = 128
FLAT = 4  # columns, up to which most centroids are far from any one cluster
REACH = 2.5  # a cluster's neighbours lie within this many times the distance to its nearest
MOVERS = 8  # one centroid in this many is measured


def reassign(
    points: Points, screen: Screen, bounds: Bounds, totals: Totals | None, drifts: Array
) -> tuple[Bounds, Totals | None]:
    """Exact labels and true bounds, after each centroid has moved by its `drifts`.

    Any `totals` follow the rows that change cluster, while those are at hand.
    """
    loose = bounds.replace(
        upper=bounds.upper + take(drifts, bounds.labels), lower=bounds.lower - drifts.max()
    )
    (n, d), k = points.x.shape, len(drifts)
    if d <= FLAT and 64 <= k <= n / 32:
        loose = loose.replace(lower=_by_neighbours(screen, bounds, loose, drifts))
    elif k >= MANY_CENTROIDS:
        loose = _measure_movers(points, screen, bounds, loose, drifts)

    def visit(rows: Array, carry: tuple[Bounds, Totals | None]) -> tuple[Bounds, Totals | None]:
        (known, totals), tile = carry, points.take(rows)
        found = screen.bounds(tile.values, tile.norms)
        found = found.replace(labels=screen.settle(found.sure_labels, tile.rows))
        if totals is not None:
            before = jnp.where(rows < n, take(bounds.labels, rows), found.labels)
            totals = totals.transfer(tile, before, found.labels)
        return jax.tree.map(lambda whole, part: put(whole, rows, part), known, found), totals

    return fold_selected(visit, (loose, totals), loose.doubtful, points.tile_size(k))


def _by_neighbours(screen: Screen, before: Bounds, loose: Bounds, drifts: Array) -> Array:
    """Lower bounds that only the drift of nearby centroids loosens. The others are too far away."""
    others = screen.active[:, None] & ~jnp.eye(len(drifts), dtype=bool)
    squared = sum((column[:, None] - column) ** 2 for column in screen.centroids.T)
    gaps = jnp.where(others, jnp.sqrt(squared) * (1 - 1e-6), huge(drifts))
    near = gaps < REACH * column_min(gaps)
    drift = -column_min(jnp.where(near, -drifts[:, None], 0))
    beyond = column_min(jnp.where(near, huge(drifts), gaps))
    lower = before.lower - take(drift, before.labels)
    return jnp.maximum(loose.lower, jnp.minimum(lower, take(beyond, before.labels) - loose.upper))


def _measure_movers(
    points: Points, screen: Screen, before: Bounds, loose: Bounds, drifts: Array
) -> Bounds:
    """Tighten crossed bounds at a fraction of the cost of a full look.

    A few centroids move much farther than the rest, and would loosen every row's lower bound.
    Measuring the distance to those few leaves only the drift of the others to allow for.
    """
    largest, movers = lax.top_k(drifts, len(drifts) // MOVERS)
    movers_screen = Screen.of(screen.centroids[movers], screen.centre, screen.active[movers])
    to_others = before.lower - largest[-1]

    def visit(rows: Array, bounds: Bounds) -> Bounds:
        x, norms, labels = points.rows(rows), take(points.norms, rows), take(before.labels, rows)
        squared = movers_screen.squared(x, norms)
        squared = column_min(jnp.where(movers[:, None] == labels, huge(x), jnp.abs(squared)))
        to_movers = jnp.sqrt(jnp.maximum(squared - screen.rounding(squared, norms), 0))
        upper = jnp.sqrt(squared_lengths(x - take(screen.centroids, labels)))
        return bounds.replace(
            upper=put(bounds.upper, rows, upper),
            lower=put(bounds.lower, rows, jnp.minimum(take(to_others, rows), to_movers)),
        )

    hopeful = loose.doubtful & (to_others > before.upper - take(drifts, before.labels))
    return fold_selected(visit, loose, hopeful, points.tile_size(len(movers)))
