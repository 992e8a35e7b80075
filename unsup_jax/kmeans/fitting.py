"""Entry: `fit`."""

from collections.abc import Callable
from typing import Any, Literal

from jax import Array
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.kmeans import large, running
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import as_data, as_weights, column_names, in_order
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.options import Options
from unsup_jax.kmeans.serving import predict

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
