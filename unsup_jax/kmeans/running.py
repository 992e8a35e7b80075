"""Entry: running a fit of rows in memory, eagerly or under a trace."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core.algorithm import Stepping
from unsup_jax.core.driver import ENDLESS, run
from unsup_jax.kmeans import formulas, results
from unsup_jax.kmeans.centring import float_type, narrowed
from unsup_jax.kmeans.inputs import Matrix, is_on_host, require_distinct, require_values
from unsup_jax.kmeans.layout import lay_out
from unsup_jax.kmeans.lloyd import done
from unsup_jax.kmeans.method import Method
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.options import Options
from unsup_jax.kmeans.search import Clustering
from unsup_jax.kmeans.starts import with_starts
from unsup_jax.kmeans.table import Table

SHARD_NANOSECONDS = 1e6  # a shorter share of a step does not repay the threads' meeting after it


def fit(
    key: Array, x: Matrix, weights: Any, options: Options, progress: parallel.Progress | None = None
) -> Model:
    if parallel.is_traced():
        return _fit_traced(key, x, weights, options)
    if not is_on_host(x):  # The rows stay on their accelerator, unless the host must name a fault.
        model = _fit_traced(key, x, weights, options)
        if not (model.failed or options.drops):
            return model
        x = np.asarray(x)
    require_distinct(x, weights, options.k, options.metric)
    return fitter(key, x, weights, options, progress)(options.k)


def prepared(x: Matrix, weights: Any, options: Options, pad: bool, shards: int = 1) -> Table:
    table = lay_out(x, weights, options.metric, shards=shards, pad=pad)
    capacity = options.capacity(x, pad)
    return with_starts(table, options.starts, x, options.k, capacity, options.metric)


def fitter(
    key: Array,
    x: Matrix,
    weights: Any,
    options: Options,
    progress: parallel.Progress | None = None,
    share_rows: bool = True,
) -> Callable[[int], Model]:
    """A function that fits the host's `x` with any k up to that of `options`, on all cores.

    It runs again in float64 if float32 turns out too coarse for the clusters.
    """
    method, restarts = options.method(x, pad=True), options.restarts(x)
    shards = _shards(x, options.k, restarts) if share_rows else 1
    if shards > 1:  # or every step would send its numbers again
        method = jax.device_put(method)
    # On the host a function as `init` sees the user's own array, and a new one compiles nothing.
    stepping: Stepping = "staged" if shards > 1 or callable(options.starts) else "one core"
    narrow = prepared(x, weights, options, True, shards)
    if not (in_range := np.isfinite(np.max(np.asarray(narrow.points.norms)))):
        require_values(x, options.metric)
    can_widen = float_type() == np.float32 and parallel.has_float64()

    def attempt(table: Table, k: int) -> tuple[Model, bool]:
        of_k = method.replace(k=np.int32(k))
        found, losses = _best(key, table, of_k, restarts, stepping, progress)
        model = results.host_model(found, losses, table, method.lloyd, k)
        centroids = np.asarray(found.centroids)[np.asarray(found.masses) > 0]
        sizes = float(model.distortion), float(model.inertia), parallel.is_sparse(x)
        return model, not model.failed and results.resolves(centroids, *sizes)

    def fit_k(k: int) -> Model:
        model, resolved = attempt(narrow, k) if in_range else (None, False)
        if can_widen and not resolved:
            with jax.enable_x64():
                model, _ = attempt(prepared(x, weights, options, True, shards), k)
        if model is None or model.failed:
            raise ValueError(f"x's values are too large or too close to form {k} clusters")
        return narrowed(model)

    return fit_k


def _best(
    key: Array,
    table: Table,
    method: Method,
    restarts: int,
    stepping: Stepping,
    progress: parallel.Progress | None = None,
) -> tuple[Clustering, Array]:
    """The best restart's clustering, and every restart's distortion."""
    searches_all = method.refine and method.stride(table) < 2 and stepping != "staged"
    algorithm = method.searching(stepping) if searches_all else method.iterating(stepping)
    found = run(
        algorithm,
        key,
        table.replace(shape=(0, 0)),  # so that tables padded to one shape share a program
        steps=ENDLESS,
        restarts=restarts,
        until=done,
        progress=progress,
        history=False,
        keep_all=False,
    )
    return found.model if searches_all else Clustering.of(found.state, found.loss), found.losses


def _shards(x: Matrix, k: int, restarts: int) -> int:
    """Cores share out the rows, unless the restarts keep them all busy or a step is short."""
    (n, d), cores = x.shape, parallel.core_count()
    if restarts % cores == 0 or restarts > 4 * cores:
        return 1
    numbers = 8 * x.nnz if parallel.is_sparse(x) else n * d
    nanoseconds = numbers * (k / 40 + 0.3) + n * (k / 4 + 6)
    return int(np.clip(min(nanoseconds // SHARD_NANOSECONDS, n // 1024), 1, cores))


def _fit_traced(key: Array, x: Matrix, weights: Any, options: Options) -> Model:
    def constant(tree: Any) -> Any:
        """NumPy's arrays stay so, since they are centred before they are narrowed."""
        return jax.tree.map(
            lambda a: jax.lax.stop_gradient(a) if isinstance(a, jax.core.Tracer) else a, tree
        )

    table = prepared(constant(x), constant(weights), constant(options), pad=True)
    method = constant(options.method(x, pad=True))
    # A function as `init` may close over a vmapped value, which `in_turn` would not see.
    turns = not callable(options.starts)
    model = traced_model(key, table, method, options.restarts(x), options.k, turns)
    if parallel.is_sparse(x) or not any(isinstance(a, jax.core.Tracer) for a in (x, weights)):
        return model
    weights = jnp.ones(len(x), float) if weights is None else jnp.asarray(weights, float)
    outcome = partial(formulas.outcome, k=options.k, metric=options.metric)
    return results.with_gradient(model, outcome, jnp.asarray(x, float), weights, model.labels)


def traced_model(
    key: Array, table: Table, method: Method, restarts: int, k: int, turns: bool = True
) -> Model:
    """The whole fit as one program."""
    return _program(key, table, method, restarts, k, centred_exactly(table), turns)


def centred_exactly(table: Table) -> bool:
    """Whether the host has subtracted an origin that float32 centroids could not hold."""
    known = isinstance(table.origin, np.ndarray) and bool(table.origin.any())
    return known and float_type() == np.float32


@partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _program(
    key: Array, table: Table, method: Method, restarts: int, k: int, exact: bool, turns: bool
) -> Model:
    def best(key: Array, table: Table, method: Method) -> tuple[Clustering, Array]:
        return _best(key, table, method, restarts, "compiled")

    # Without the barrier XLA would pass over constant rows as it compiles.
    table = jax.lax.optimization_barrier(table)
    # Under vmap each run's loops would all wait for the slowest; a CPU gains nothing in return.
    found = (parallel.in_turn(best) if turns else best)(key, table, method)
    return results.device_model(*found, table, method.lloyd, k, exact)
