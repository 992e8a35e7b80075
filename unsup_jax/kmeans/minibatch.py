"""Entry: mini-batch k-means, on batches that are fetched from memory or from a file."""

from typing import Any

import jax
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.algorithm import Algorithm
from unsup_jax.core.driver import Run, run
from unsup_jax.core.record import Record
from unsup_jax.kmeans import running
from unsup_jax.kmeans.centring import origin_of, shifted
from unsup_jax.kmeans.fitting import fit
from unsup_jax.kmeans.formulas import Metric
from unsup_jax.kmeans.inputs import as_data, as_weights, column_names, in_order, is_in_program
from unsup_jax.kmeans.layout import lay_out
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.options import Options
from unsup_jax.kmeans.running_means import Means, Minibatches, Source, one_of_each_run
from unsup_jax.kmeans.serving import require_sound
from unsup_jax.kmeans.starts import as_starts
from unsup_jax.kmeans.table import Table

ROUND_NUMBERS = 2**23  # batches are fetched this much at a time, since a fetch may read a file


def fit_minibatch(
    key: Array,
    x: Any,
    k: int,
    *,
    batch_size: int = 1024,
    steps: int = 256,
    weights: Any = None,
    metric: Metric | None = None,
    start: Model | None = None,
    progress: parallel.Progress | None = None,
) -> Model:
    """Cluster from random batches, at a cost that but for the labels ignores x's size.

    Args:
        key: the random key.
        x: (n, d) dense rows, or `Rows`.
        k: the number of clusters.
        batch_size: the rows of one step.
        steps: how many to take. It takes them all, so `converged` is always False.
        weights: (n,) how many times each row counts.
        metric: "euclidean" (the default) or "cosine".
        start: an earlier model to go on from, in place of a `fit` of a sample.
        progress: called with (done, total) during an eager call.

    Returns:
        A `Model`, as from `fit`.
    """
    k, steps = checks.require_count(k, "k"), checks.require_count(steps, "steps")
    batch_size = checks.require_count(batch_size, "batch_size")
    options = Options.checked(k, metric=metric, start=start, refine=False, max_steps=0)
    metric = options.metric
    if parallel.is_sparse(x):
        raise ValueError("mini-batches need dense rows, and fit is about as quick on sparse ones")
    x = in_order(x, start.columns if start else None)
    columns = column_names(x)
    source: Source
    if in_program := is_in_program(x):
        x = as_data(x)
        source = lay_out(x, as_weights(weights, len(x)), metric)
    else:
        x = parallel.as_rows(x if parallel.needs_blocks(x) else parallel.Rows(as_data(x)), weights)
        source = _Fetcher.of(key, x, metric)
    (n, d), origin = x.shape, 0.0 if source.origin is None else source.origin

    rows, row_weights = source.take(one_of_each_run(key, n, min(n, max(8192, 32 * k))))
    given: dict[str, Any] = {"restarts": 1}
    if options.starts is not None:
        init = shifted(as_starts(options.starts, (k, d), metric), origin)
        given = {"init": init, "refine": False, "max_steps": 0}
    first = fit(key, rows, k, weights=row_weights, metric=metric, **given)

    rounds = min(steps, -(-steps * batch_size * d // ROUND_NUMBERS))
    method = Minibatches(steps, batch_size, -(-steps // rounds), n, metric)
    algorithm = Algorithm.of(method, "compiled" if in_program else "host")
    begun = Run.at(key, Means.of(first.centroids, first.labels, row_weights))
    found = run(algorithm, key, source, steps=rounds, start=begun, progress=progress, history=False)

    if isinstance(source, Table):
        model = running.traced_model(
            key, source.starting_on(found.model), options.method(x, False), 1, k
        )
    else:
        init = np.asarray(found.model) + origin
        model = fit(key, x, k, init=init, refine=False, max_steps=0, metric=metric)
    return model.replace(
        steps=jax.device_put(np.int32(steps)), converged=jax.device_put(np.False_), columns=columns
    )


class _Fetcher(Record):
    """Takes rows on the host, as a `Table` does in a program."""

    rows: parallel.Rows
    origin: Any

    @classmethod
    def of(cls, key: Array, rows: parallel.Rows, metric: Metric) -> "_Fetcher":
        if metric == "euclidean":
            return cls(rows, origin_of(rows.sample(key, 128)[0]))
        require_sound(rows, metric)
        return cls(rows, None)

    def take(self, indices: Array) -> tuple[Array, Array]:
        rows, weights = self.rows.take(indices)
        return shifted(rows, 0.0 if self.origin is None else self.origin), shifted(weights, 0.0)
