"""Entry: choosing the number of clusters."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans import criteria, running, scores
from unsup_jax.kmeans.inputs import (
    Matrix,
    as_data,
    as_weights,
    column_names,
    count_distinct,
    require_distinct,
)
from unsup_jax.kmeans.large import sample_of
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.options import Options
from unsup_jax.parallel import host_generator

CRITERIA = ("calinski-harabasz", "silhouette", "elbow")
SILHOUETTE_ROWS = 10_000
SAMPLE_ROWS = 8192
ROUGH_TOL = 1e-4
RIVALS, CLOSE = 3, 0.01  # so many, within this share of the best score, are fitted on all rows


class Choice(Record, saved_as="kmeans.Choice"):
    k: int
    model: Model  # the fit with that k
    ks: np.ndarray  # the candidates, ascending
    distortions: np.ndarray  # the best found for each
    scores: np.ndarray  # the criterion for each; the highest wins
    criterion: str = static()

    @property
    def elbow(self) -> int:
        """The k where the distortion curve bends most, whichever criterion chose."""
        return int(self.ks[parallel.precisely(criteria.elbow, self.ks, self.distortions).argmax()])


def choose_k(
    key: Array,
    x: Any,
    ks: Iterable[int] = range(2, 21),
    *,
    criterion: str | Callable[[Model], float] = "calinski-harabasz",
    progress: parallel.Progress | None = None,
    **options: Any,
) -> Choice:
    """Fit every k of `ks` with one compiled program, and pick the one that scores highest.

    On many rows the named criteria judge a sample, and only the closest rivals are fitted on all.

    Args:
        key: the random key.
        x: (n, d) rows.
        ks: the candidates. Those above the number of distinct rows are left out.
        criterion: "calinski-harabasz", "silhouette", "elbow", or a function of a model.
        progress: called with (done, total).
        options: as for `fit`.

    Returns:
        A `Choice`: the winning `k` and `model`, and `distortions` and `scores` for all `ks`.
    """
    if parallel.is_traced():
        raise ValueError("choose_k picks a shape, so it cannot run under jit or vmap")
    if not callable(criterion):
        checks.require_choice(criterion, "criterion", CRITERIA)
    if not isinstance(options.get("init", ""), str) or options.get("start") is not None:
        raise ValueError("choose_k cannot start from given centroids, whose number is fixed")
    wanted = sorted({checks.require_count(k, "every k") for k in ks})
    if not wanted:
        raise ValueError("ks is empty: give at least one k to try")
    x, columns = as_data(np.asarray(x) if isinstance(x, Array) else x), column_names(x)
    weights, n = as_weights(options.pop("weights", None), x.shape[0]), x.shape[0]

    smallest = Options.checked(wanted[0], **options)
    smallest.require_room(x.shape, x.size)
    require_distinct(x, weights, wanted[0], metric := smallest.metric)
    distinct = count_distinct(x, weights, wanted[-1], metric)
    candidates = np.array([k for k in wanted if k <= distinct])
    largest = Options.checked(int(candidates[-1]), **options)
    largest.require_room(x.shape, x.size)

    def fitted(rows: Matrix, weights: Any, options: Options, ks: np.ndarray) -> list[Model]:
        fitter = running.fitter(key, rows, weights, options, share_rows=len(ks) == 1)
        return parallel.map_threads(fitter, ks, progress if len(ks) == len(candidates) else None)

    def judged(total: float) -> Any:
        if callable(criterion):
            return np.array([float(criterion(model)) for model in models])
        if criterion == "silhouette":
            return _silhouettes(key, x, weights, models)
        if criterion == "elbow":
            return parallel.precisely(criteria.elbow, candidates, distortions)
        return parallel.precisely(criteria.variance_ratio, total, distortions, candidates, n)

    sample = None if callable(criterion) else _sample(key, x, weights, largest)
    rows, row_weights, settings = sample or (x, weights, largest)
    models = fitted(rows, row_weights, settings, candidates)
    distortions = np.array([model.distortion for model in models], np.float64)
    if np.isnan(values := judged(scores.total_distortion(rows, row_weights, metric))).all():
        raise ValueError("the criterion is NaN for every k")
    best = np.nanargmax(values)

    if sample:
        rivals = np.argsort(-values, kind="stable")[:RIVALS]
        bar = min((1 - CLOSE) * values[best], (1 + CLOSE) * values[best])
        rivals = rivals[values[rivals] >= bar]
        settings = Options.checked(int(candidates[rivals.max()]), **options)
        refitted = fitted(x, weights, settings, candidates[rivals])
        # The sample's error is much the same for every k.
        distortions *= float(refitted[0].distortion) / (distortions[best] or 1)
        for i, model in zip(rivals, refitted, strict=True):
            models[i], distortions[i] = model, model.distortion
        if criterion != "silhouette":
            values = judged(scores.total_distortion(x, weights, metric))
        best = rivals[values[rivals].argmax()]
    name = "custom" if callable(criterion) else criterion
    model = models[best].replace(columns=columns)
    return Choice(int(candidates[best]), model, candidates, distortions, values, name)


def _sample(
    key: Array, x: Matrix, weights: Any, options: Options
) -> tuple[np.ndarray, np.ndarray, Options] | None:
    """Weighted rows that stand for a large `x`, and the options of a quick fit of them."""
    size = max(SAMPLE_ROWS, 128 * options.k)
    if not isinstance(x, np.ndarray) or len(x) < 4 * size:
        return None
    rows, weights = sample_of(key, parallel.Rows(x, weights), size)
    if count_distinct(rows, weights, options.k, options.metric) < options.k:
        return None
    lloyd = options.lloyd.replace(tol=np.maximum(options.lloyd.tol, np.float32(ROUGH_TOL)))
    effort = np.float32(0.25) if options.effort is None else options.effort
    restarts = options.asked_restarts or 1
    return rows, weights, options.replace(lloyd=lloyd, effort=effort, asked_restarts=restarts)


def _silhouettes(key: Array, x: Matrix, weights: Any, models: list[Model]) -> np.ndarray:
    """The silhouette of each model, on one sample if there are many rows or they have weights."""
    from scipy.spatial.distance import cdist  # slow to import

    if parallel.is_sparse(x):
        raise ValueError("the silhouette needs dense rows: choose another criterion")
    if weights is not None or len(x) > SILHOUETTE_ROWS:
        chances = None if weights is None else weights / weights.sum(dtype=np.float64)
        x = x[host_generator(key).choice(len(x), SILHOUETTE_ROWS, weights is not None, chances)]
    x = x.astype(np.float64)
    if models[0].metric == "cosine":
        x = x / np.linalg.norm(x, axis=1, keepdims=True)
    labellings = (cdist(x, model.centroids).argmin(1) for model in models)  # no k compiles anew
    return np.array([scores.silhouette(x, each) if np.ptp(each) else 0 for each in labellings])
