"""Entry: `fit`, and the same method as an `Algorithm` to step, watch and change."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans import large, results, running
from unsup_jax.kmeans.centring import narrowed
from unsup_jax.kmeans.formulas import Metric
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
from unsup_jax.kmeans.serving import predict
from unsup_jax.kmeans.table import Table

Init = Literal["k-means++", "random"] | ArrayLike | Callable[[Array, Any, int], ArrayLike]


def fit(
    key: Array,
    x: Any,
    k: int,
    *,
    init: Init = "k-means++",
    restarts: int | None = None,
    refine: bool = True,
    effort: float | Array | None = None,
    max_steps: int | Array = 300,
    tol: float | Array | None = None,
    weights: ArrayLike | None = None,
    empty: Literal["relocate", "drop"] = "relocate",
    metric: Metric | None = None,
    start: Model | None = None,
    progress: parallel.Progress | None = None,
) -> Model:
    """Cluster rows into k groups of the least inertia.

    Args:
        key: the random key.
        x: (n, d) rows: an array, a data frame, a SciPy or BCOO sparse matrix, or `Rows`.
        k: the number of clusters.
        init: how to start: a name, (k, d) centroids, or a function `(key, x, k) -> centroids`.
        restarts: independent runs, of which the best is kept. 2, or 1 from given centroids and on
            large sparse or cosine tables.
        refine: after Lloyd, search for a better optimum by relocating centroids.
        effort: how long that search goes on; time grows about in proportion. 2, or a quarter on
            large sparse or cosine tables.
        max_steps: updates in one run of Lloyd.
        tol: stop when an update would gain no more than this share of the inertia. 0, or 0.0003
            for cosines of over 4 million dense numbers.
        weights: (n,) how many times each row counts.
        empty: move an empty cluster to a badly served row, or drop it (and do not refine).
        metric: "euclidean" (the default), or "cosine" to cluster the rows' directions.
        start: an earlier model, whose centroids and metric to start from.
        progress: called with (done, total) during an eager call.

    Returns:
        A `Model` with `centroids` (k, d), `labels` (n,), `inertia` and `distortion`. Under
        `jax.grad`, centroids have the derivatives of the means of their final clusters.
    """
    limits: dict[str, Any] = {"effort": effort, "max_steps": max_steps, "tol": tol, "empty": empty}
    options = Options.checked(
        k, init=init, restarts=restarts, refine=refine, metric=metric, start=start, **limits
    )
    if parallel.needs_blocks(x):
        return large.fit(key, parallel.as_rows(x, weights), options, progress)
    x = in_order(x, start.columns if start else None)
    x, columns = as_data(x), column_names(x)
    options.require_room(x.shape, x.data.size if parallel.is_sparse(x) else x.size)
    model = running.fit(key, x, as_weights(weights, x.shape[0]), options, progress)
    if options.drops and weights is not None:  # rows of weight 0 may be left in a dropped cluster
        model = model.replace(labels=predict(model, x))
    return model.replace(columns=columns)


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
    stepwise = _Stepwise(Options.checked(k, refine=refine, **options), weights)
    return Algorithm.of(stepwise, "one core")


class _Prepared(Record):
    table: Table
    method: Method
    columns: tuple[str, ...] | None = static()


class _Stepwise(Record):
    options: Options
    weights: Any

    def prepare(self, x: Any) -> _Prepared:
        if isinstance(x, _Prepared):
            return x
        x, columns, options = as_data(x), column_names(x), self.options
        options.require_room(x.shape, x.data.size if parallel.is_sparse(x) else x.size)
        weights = as_weights(self.weights, x.shape[0])
        if is_on_host(x) and not parallel.is_traced():
            require_values(x, options.metric)
            require_distinct(x, weights, options.k, options.metric)
        return _Prepared(
            running.prepared(x, weights, options, False), options.method(x, False), columns
        )

    def init(self, key: Array, x: Any) -> State:
        data = self.prepare(x)
        return data.method.lloyd.step(key, data.method.seed(key, data.table), data.table)[0]

    def step(self, key: Array, state: State, x: Any) -> tuple[State, Info]:
        data = self.prepare(x)
        state, info = data.method.lloyd.step(key, state, data.table)
        return state, info | {"loss": self.loss(state, data)}

    def loss(self, state: State, x: Any) -> Array:
        return self.options.lloyd.loss(state, self.prepare(x).table)

    def result(self, state: State, x: Any) -> Model:
        data, options = self.prepare(x), self.options
        found = Clustering.of(state, self.loss(state, data))
        shared = data.table, options.lloyd, options.k
        if parallel.is_traced() or not parallel.on_cpu():
            exact = running.centred_exactly(data.table)
            model = results.device_model(found, found.distortion[None], *shared, exact)
            return model.replace(columns=data.columns)
        model = results.host_model(found, np.array([found.distortion]), *shared)
        coarse = parallel.on_host(results.too_coarse, found, found.centroids)
        return narrowed(model.replace(failed=model.failed | coarse, columns=data.columns))
