"""The assignment step without the work that cannot change its result.

A step loosens each row's bounds by no more than the centroids moved (Hamerly 2010). Only rows
whose bounds then cross are looked at again.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.kmeans.points import Points
from unsup_jax.kmeans.screen import Bounds, Screen, huge
from unsup_jax.kmeans.tiles import column_min, fold_selected, put, squared_lengths, take

MANY_CENTROIDS = 128
MOVERS = 8  # one centroid in this many is measured


def reassign(points: Points, screen: Screen, bounds: Bounds, drifts: Array) -> Bounds:
    """Exact labels and true bounds, after each centroid has moved by its `drifts`."""
    loose = bounds.replace(
        upper=bounds.upper + take(drifts, bounds.labels), lower=bounds.lower - drifts.max()
    )
    if len(drifts) >= MANY_CENTROIDS:
        loose = _measure_movers(points, screen, bounds, loose, drifts)

    def visit(rows: Array, bounds: Bounds) -> Bounds:
        x = points.rows(rows)
        found = screen.bounds(x, take(points.norms, rows))
        found = found.replace(labels=screen.settle(found.sure_labels, partial(take, x)))
        return jax.tree.map(lambda whole, part: put(whole, rows, part), bounds, found)

    return fold_selected(visit, loose, loose.doubtful, points.tile_size(len(drifts)))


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
