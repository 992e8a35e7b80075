"""k-means on rows that are streamed from a file, or spread over devices and processes.

Restarts and the search run on a weighted sample, as they do for a large array in memory. Lloyd
then passes over all rows once a step, and the host adds up the blocks' sums in float64.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.kmeans import fitting
from unsup_jax.kmeans.lloyd import MOST_REPAIRS
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.origin import narrowed, origin_of
from unsup_jax.kmeans.points import cluster_sums, squared_norm
from unsup_jax.kmeans.restarts import sample_size
from unsup_jax.kmeans.steps import assign, nearest
from unsup_jax.parallel import Rows, host_generator

LOADED_NUMBERS = 2**23  # a file no larger than this is simply read
HOST_ROWS = 2**20  # rows that NumPy works on at once, which bounds its temporaries


def fit(
    key: Array, rows: Rows, k: int, *, progress: parallel.Progress | None = None, **options: Any
) -> Model:
    """`kmeans.fit` for `Rows`. With several processes, `labels` covers this one's `rows.own`."""
    if checks.is_traced(key, options):
        raise ValueError("rows in a file or on several processes need a plain call, outside jit")
    n, d = rows.shape
    if rows.is_private_file and n * d <= LOADED_NUMBERS:
        x = rows.take(np.arange(n))[0]
        return fitting.fit(key, x, k, weights=rows.weights, progress=progress, **options)

    if not 1 <= k <= n:
        raise ValueError(f"k must be between 1 and the number of rows, {n}, but is {k}")
    fitting.make_job(np.broadcast_to(0.0, (k, d)), k, **options)  # checks the options
    starts, distortions = _start(key, rows, k, options)
    limits = {name: options[name] for name in ("max_steps", "tol", "empty")}
    spread = np.ptp(starts, axis=0).max()
    model = _lloyd(rows, starts, progress, **limits) if 1e-9 < spread < 1e9 or k == 1 else None
    if model is None or (
        model.inertia.dtype == np.float32 and not fitting.resolves_clusters(model)
    ):
        with jax.enable_x64():
            model = _lloyd(rows, starts, progress, **limits)

    model = model.replace(labels=assign(rows, model.centroids))
    if isinstance(options["init"], str):
        model = _renumbered(model, rows)
    if distortions is not None:
        model = model.replace(restart_distortions=distortions)
    return jax.tree.map(narrowed, model.replace(labels=None)).replace(labels=model.labels)


def _start(key: Array, rows: Rows, k: int, options: dict[str, Any]) -> tuple[np.ndarray, Any]:
    """Starting centroids, and each restart's distortion on the sample if there were restarts."""
    given = None if isinstance(options["init"], str) else np.asarray(options["init"], np.float64)
    if given is not None:
        checks.require_finite(given, "init")
        if not options["refine"]:
            return given, None
    size = 3 * sample_size(k) // 2
    x, weights = _representatives(key, rows, size)
    if len(distinct := np.unique(x, axis=0)) < k:  # Lloyd will relocate the repeats, if it can
        return np.resize(distinct, (k, x.shape[1])) if given is None else given, None
    # The sample's size is random: padded with weightless rows, it compiles once for every key.
    padding = max(min(rows.shape[0], 5 * size // 4) - len(x), 0)
    x, weights = np.pad(x, ((0, padding), (0, 0)), "wrap"), np.pad(weights, (0, padding))
    model = fitting.fit(key, x, k, weights=weights, **options)
    return np.asarray(model.centroids), model.restart_distortions


def _representatives(key: Array, rows: Rows, size: int) -> tuple[np.ndarray, np.ndarray]:
    """About `size` weighted rows. Far ones are likelier, so that small distant clusters survive."""
    centre = rows.sample(key, 1024)[0].mean(0, dtype=np.float64)
    with jax.enable_x64():
        lengths = rows.shifted(centre).map(_weighted_lengths)
    own_weights, pieces = rows.own_weights, list(_pieces(len(lengths)))
    squares = sum(np.square(lengths[piece], dtype=np.float64).sum() for piece in pieces)
    squares, mass = rows.total((squares, own_weights.sum(dtype=np.float64)))
    if not mass > 0:
        raise ValueError("no row has a weight above 0")

    # Each row's random number depends only on its place, however the rows are shared out.
    generator, picked, weights = host_generator(key), [], []
    generator.bit_generator.advance(rows.own.start)  # type: ignore[attr-defined]
    for piece in pieces:
        far = np.square(lengths[piece], dtype=np.float64) / (squares or 1)
        chance = np.minimum(size * (own_weights[piece] / mass + far) / 2, 1)
        chance = np.ceil(chance) if rows.shape[0] <= size else chance
        (drawn,) = np.nonzero(generator.random(len(chance)) < chance)
        picked.append(rows.own.start + piece.start + drawn)
        weights.append(own_weights[piece][drawn] / chance[drawn])
    return rows.take(np.concatenate(picked))[0], np.concatenate(
        rows.gather(np.concatenate(weights))
    )


def _lloyd(
    rows: Rows,
    starts: np.ndarray,
    progress: parallel.Progress | None,
    *,
    max_steps: int,
    tol: float,
    empty: str,
) -> Model:
    """The model but for its labels."""
    origin, dtype = origin_of(starts), jax.dtypes.canonicalize_dtype(float)
    rows, means = rows.shifted(origin), (starts - origin).astype(dtype)
    steps, repairs = 0, 0
    while True:
        centroids = means
        sums, masses, inertia = rows.sum(_statistics, centroids)
        if not (used := masses > 0).any():
            raise ValueError("no row has a weight above 0")
        means = centroids.copy()
        means[used] = sums[used] / masses[used, None]
        converged = not masses @ squared_norm(means - centroids) > tol * inertia
        if not used.all() and empty == "relocate":
            worst = _worst_served(rows, centroids, int((~used).sum())) - origin
            if not len(worst) or (repairs := repairs + 1) > MOST_REPAIRS + len(starts):
                raise ValueError(f"k is {len(starts)}, but x has only {used.sum()} distinct rows")
            means[np.flatnonzero(~used)[: len(worst)]] = worst
        elif converged or steps >= max_steps:
            break
        else:
            means = means[used]
        steps += 1
        if progress:
            progress(min(steps, max_steps), max_steps)

    inertia, distortion = dtype.type(inertia), dtype.type(inertia / masses.sum())
    return Model(
        centroids=centroids[used] + origin,
        labels=None,  # type: ignore[arg-type]
        active=used[used],
        inertia=inertia,
        distortion=distortion,
        restart_distortions=distortion[None],
        steps=narrowed(np.int32(steps)),
        converged=narrowed(converged),
        failed=~np.isfinite(inertia),
    )


def _worst_served(rows: Rows, centroids: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` distinct rows, of those that add most to the inertia."""
    errors = rows.map(_weighted_errors, centroids)
    worst = np.concatenate([p.start + np.argsort(-errors[p])[:count] for p in _pieces(len(errors))])
    worst = np.sort(worst[errors[worst] > 0])
    x, errors = rows.take(rows.own.start + worst)[0], np.concatenate(rows.gather(errors[worst]))
    x, first = np.unique(x, axis=0, return_index=True)
    return x[np.argsort(-errors[first], kind="stable")[:count]]


def _renumbered(model: Model, rows: Rows) -> Model:
    """With clusters in the order of their first rows. The labels are changed in place."""
    labels, n = np.asarray(model.labels), rows.shape[0]
    firsts = np.full(len(model.centroids), n)
    for piece in _pieces(len(labels)):
        np.minimum.at(firsts, labels[piece], np.arange(rows.own[piece].start, rows.own[piece].stop))
        if firsts.max() < n:
            break
    order = np.argsort(np.min(rows.gather(firsts), axis=0))
    numbers = np.argsort(order).astype(labels.dtype)
    for piece in _pieces(len(labels)):
        labels[piece] = numbers[labels[piece]]
    return model.replace(centroids=model.centroids[order], labels=labels)


def _pieces(count: int) -> Iterator[slice]:
    return (slice(start, start + HOST_ROWS) for start in range(0, count, HOST_ROWS))


def _statistics(block: Array, weights: Array, centroids: Array) -> tuple[Array, Array, Array]:
    labels, errors = nearest(block, centroids)
    return *cluster_sums(block, labels, len(centroids), weights), (weights * errors).sum()


def _weighted_errors(block: Array, weights: Array, centroids: Array) -> Array:
    return weights * nearest(block, centroids)[1]


def _weighted_lengths(block: Array, weights: Array) -> Array:
    return ((weights * squared_norm(block)) ** 0.5).astype(np.float32)
