"""Entry: k-means as an `Algorithm` to step, watch and change."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans import results, running
from unsup_jax.kmeans.centring import narrowed
from unsup_jax.kmeans.inputs import (
    as_data,
    as_weights,
    column_names,
    in_order,
    is_on_host,
    require_distinct,
    require_values,
)
from unsup_jax.kmeans.lloyd import State
from unsup_jax.kmeans.method import Method
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.options import Options
from unsup_jax.kmeans.search import Clustering
from unsup_jax.kmeans.table import Table


def algorithm(
    k: int, *, refine: bool = False, weights: ArrayLike | None = None, **options: Any
) -> Algorithm:
    """Lloyd's iteration, for `uj.run` or to step by hand. Its data is `x`.

    `init` seeds the centroids and assigns the rows; a step updates and assigns again. Its info has
    the distortion as "loss", the `moves` of rows, the `empty` clusters, `converged`, and `done`,
    which is where `fit` stops.

    Args:
        k: the number of clusters.
        refine: whether `init` includes the search of `fit`, which leaves the steps little to gain.
        weights: (n,) how many times each row counts.
        options: as for `fit`, but that restarts and progress are options of `uj.run`.

    Returns:
        An `Algorithm` whose result is a `Model`.
    """
    if options.get("restarts") is not None:
        raise ValueError("an algorithm is one restart: pass restarts to uj.run")
    weights = None if weights is None else checks.as_numbers(weights, "weights")
    columns = getattr(options.get("start"), "columns", None)
    stepwise = _Stepwise(Options.checked(k, refine=refine, **options), weights, columns)
    return Algorithm.of(stepwise, "one core")


class _Source(Record):
    """Which rows a state belongs to."""

    origin: Array
    checksum: Array
    exact: Any  # whether they were centred before they were narrowed


class _Prepared(Record):
    table: Table
    method: Method
    source: _Source
    columns: tuple[str, ...] | None = static()


class _Stepwise(Record):
    options: Options
    weights: Any
    columns: tuple[str, ...] | None = static()

    def prepare(self, x: Any) -> _Prepared:
        if isinstance(x, _Prepared):
            return x
        if isinstance(x, parallel.Rows):
            raise ValueError("an algorithm takes rows in memory: give Rows to kmeans.fit")
        x, options = in_order(x, self.columns), self.options
        x, columns = as_data(x), column_names(x)
        options.require_room(x.shape, x.data.size if parallel.is_sparse(x) else x.size)
        weights = as_weights(self.weights, x.shape[0])
        if is_on_host(x) and not parallel.is_traced():
            require_values(x, options.metric)
            require_distinct(x, weights, options.k, options.metric)
        table = running.prepared(x, weights, options, False)
        origin, checksum = _identity(table.replace(starts=None))
        source = _Source(origin, checksum, np.bool(is_on_host(x)))
        return _Prepared(table, options.method(x, False), source, columns)

    def init(self, key: Array, x: Any) -> State:
        data = self.prepare(x)
        state, _ = data.method.lloyd.step(key, data.method.seed(key, data.table), data.table)
        return state.replace(source=data.source)

    def step(self, key: Array | None, state: State, x: Any) -> tuple[State, Info]:
        data = self.prepare(x)
        state = _carried_over(state, data.table.replace(starts=None), data.source)
        state, info = data.method.lloyd.step(key, state, data.table)
        state = state.replace(source=data.source)
        return state, info | {"loss": self.loss(state, data)}

    def loss(self, state: State, x: Any) -> Array:
        return self.options.lloyd.loss(state, self.prepare(x).table)

    def result(self, state: State, x: Any) -> Model:
        data, options, source = self.prepare(x), self.options, state.source
        eager = not parallel.is_traced()
        if eager and int(source.checksum) != int(data.source.checksum):  # label these rows
            held = state.replace(means=state.centroids, steps=state.steps - 1)
            state = self.step(None, held, data)[0].replace(converged=state.converged)
        found = Clustering.of(state, self.loss(state, data))
        shared = data.table, options.lloyd, options.k
        if not (eager and parallel.on_cpu()):
            exact = running.centred_exactly(data.table)
            model = results.device_model(found, found.distortion[None], *shared, exact)
            return model.replace(columns=data.columns)
        model = results.host_model(found, np.array([found.distortion]), *shared)
        positions = np.asarray(found.centroids) + np.asarray(source.origin) * (not source.exact)
        coarse = parallel.on_host(results.too_coarse, found, positions)
        return narrowed(model.replace(failed=model.failed | coarse, columns=data.columns))


@jax.jit
def _identity(table: Table) -> tuple[Array, Array]:
    """The table's origin, and a checksum of its rows and their weights."""
    points, centre = table.points, table.centre
    origin = jnp.zeros_like(centre) if table.origin is None else table.origin
    probe = centre + jnp.sqrt(points.norms.mean() / len(centre)) * jnp.sin(
        jnp.arange(len(centre)) + 1
    )
    bits = points.weigh(points.squared_from(probe)).astype(jnp.float32).view(jnp.uint32)
    checksum = (bits * (2 * jnp.arange(len(bits), dtype=jnp.uint32) + 1)).sum(dtype=jnp.uint32)
    return origin, checksum + origin.astype(jnp.float32).view(jnp.uint32).sum(dtype=jnp.uint32)


@jax.jit
def _carried_over(state: State, table: Table, source: _Source) -> State:
    """A state keeps bounds and sums for its rows. Other rows get its centroids alone."""
    shift = state.source.origin - source.origin
    fresh, kept = table.unassigned(state.means), state.assignments
    if jax.tree.map(jnp.shape, fresh) == jax.tree.map(jnp.shape, kept):
        fresh = jax.lax.cond(
            state.source.checksum == source.checksum,
            lambda: kept,
            lambda: table.unassigned(state.means),
        )
    return state.replace(
        centroids=state.centroids + shift, means=state.means + shift, assignments=fresh
    )
