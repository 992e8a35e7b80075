"""Entry: k-means on rows that are streamed from a file, or spread over devices and processes.

Restarts and the search run on a weighted sample, as they do for a large array in memory. Lloyd
then passes over all rows once a step, and the host adds up the blocks' sums in float64.
"""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core.algorithm import Algorithm
from unsup_jax.core.driver import Run, run
from unsup_jax.kmeans import running
from unsup_jax.kmeans.centring import float_type, narrowed, origin_of, shifted
from unsup_jax.kmeans.formulas import squared_norm
from unsup_jax.kmeans.inputs import count_distinct
from unsup_jax.kmeans.lloyd import MOST_REPAIRS, State, done
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.options import Options, sample_size
from unsup_jax.kmeans.results import first_rows, resolves
from unsup_jax.kmeans.serving import predict, require_sound
from unsup_jax.kmeans.starts import as_starts
from unsup_jax.kmeans.stream import Stream
from unsup_jax.parallel import Rows, host_generator

LOADED_NUMBERS = 2**23  # a file no larger than this is simply read
HOST_ROWS = 2**20  # rows that NumPy works on at once, which bounds its temporaries


def fit(key: Array, rows: Rows, options: Options, progress: parallel.Progress | None) -> Model:
    """`kmeans.fit` for `Rows`. With several processes, `labels` covers this one's `rows.own`."""
    if parallel.is_traced():
        raise ValueError("rows in a file or on several processes need an eager call, outside jit")
    n, d = rows.shape
    options.require_room((n, d), held=0)
    if rows.is_private_file and n * d <= LOADED_NUMBERS:
        weights = None if rows.weights is None else rows.own_weights
        return running.fit(key, rows.take(np.arange(n))[0], weights, options, progress)

    if options.metric == "cosine":
        require_sound(rows, options.metric)
    starts, distortions = _start(key, rows, options)
    in_range = 1e-9 < np.ptp(starts, axis=0).max() < 1e9 or options.k == 1
    model, resolved = _lloyd(rows, starts, options, progress) if in_range else (None, False)
    if model is None or (not resolved and float_type() == np.float32):
        with jax.enable_x64(parallel.has_float64()):
            model, _ = _lloyd(rows, starts, options, progress)

    model = model.replace(labels=predict(model, rows))
    if options.starts is None:
        model = _renumbered(model, rows)
    if distortions is not None:
        model = model.replace(restart_distortions=distortions)
    return narrowed(model.replace(labels=None)).replace(labels=model.labels)


def _start(key: Array, rows: Rows, options: Options) -> tuple[np.ndarray, Any]:
    """Starting centroids, and each restart's distortion on the sample if there were restarts."""
    given, shape = None, (options.k, rows.shape[1])
    if options.starts is not None and not callable(options.starts):
        given = as_starts(options.starts, shape, options.metric).astype(np.float64)
        if not options.refine:
            return given, None
    x, weights = sample_of(key, rows, 3 * sample_size(options.k) // 2)
    if count_distinct(x, None, options.k, options.metric) < options.k:
        repeated = as_starts(np.resize(np.unique(x, axis=0), shape), shape, options.metric)
        return repeated if given is None else given, None  # Lloyd relocates repeats, if it can
    model = running.fit(key, x, weights, options)
    return np.asarray(model.centroids), model.restart_distortions


def sample_of(key: Array, rows: Rows, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Representatives and their weights, padded with weightless rows to one shape for every key."""
    x, weights = _representatives(key, rows, size)
    padding = max(min(rows.shape[0], size + 5 * math.isqrt(size)) - len(x), 0)
    return np.pad(x, ((0, padding), (0, 0)), "wrap"), np.pad(weights, (0, padding))


def _representatives(key: Array, rows: Rows, size: int) -> tuple[np.ndarray, np.ndarray]:
    """About `size` weighted rows. Far ones are likelier, so that small distant clusters survive."""
    centre = rows.sample(key, 1024)[0].mean(0, dtype=np.float64)
    with jax.enable_x64(parallel.has_float64()):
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
    x = rows.take(np.concatenate(picked))[0]
    return x, np.concatenate(rows.gather(np.concatenate(weights)))


def _lloyd(
    rows: Rows, starts: np.ndarray, options: Options, progress: parallel.Progress | None
) -> tuple[Model, bool]:
    """The model but for its labels, and whether JAX's precision was enough for it."""
    origin, lloyd = origin_of(starts) * (options.metric == "euclidean"), options.lloyd
    stream = Stream.of(rows.shifted(origin), options.metric)
    start = Run.at(
        None, State.unassigned(stream, shifted(starts, origin), np.ones(len(starts), bool))
    )
    found = run(
        Algorithm.of(lloyd, "host"),
        None,
        stream,
        steps=int(lloyd.max_steps) + 1 + MOST_REPAIRS,
        until=done,
        start=start,
        progress=progress,
        every=1,
        history=False,
    )
    state = jax.device_get(found.state)
    if not (used := state.masses > 0).all() and not options.drops:
        raise ValueError(f"k is {len(starts)}, but x has only {used.sum()} distinct rows")
    inertia = found.loss * stream.weight
    shared = found.loss, found.losses, state.steps, state.converged, ~np.isfinite(inertia)
    centroids = state.centroids[used] + origin
    model = Model(centroids, None, used[used], inertia, *shared, metric=options.metric)  # type: ignore[arg-type]
    return model, resolves(state.centroids[used], float(found.loss), float(inertia))


def _renumbered(model: Model, rows: Rows) -> Model:
    """With clusters in the order of their first rows. The labels are changed in place."""
    labels = np.asarray(model.labels)
    firsts = rows.own.start + first_rows(labels, np.asarray(model.active))
    order = np.argsort(np.min(rows.gather(firsts), axis=0))
    numbers = np.argsort(order).astype(labels.dtype)
    for piece in _pieces(len(labels)):
        labels[piece] = numbers[labels[piece]]
    return model.replace(centroids=model.centroids[order], labels=labels)


def _pieces(count: int) -> Iterator[slice]:
    return (slice(start, start + HOST_ROWS) for start in range(0, count, HOST_ROWS))


def _weighted_lengths(block: Array, weights: Array) -> Array:
    return ((weights * squared_norm(block)) ** 0.5).astype(np.float32)
