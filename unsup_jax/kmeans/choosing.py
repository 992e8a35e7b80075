"""Choosing the number of clusters."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans import scores
from unsup_jax.kmeans.fitting import DEFAULTS, count_distinct, fit_plainly, make_job, require_values
from unsup_jax.kmeans.model import Model
from unsup_jax.parallel import host_generator

CRITERIA = ("calinski-harabasz", "silhouette", "elbow")
SILHOUETTE_ROWS = 10_000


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
        return int(self.ks[scores.elbow(self.ks, self.distortions).argmax()])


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

    Args:
        ks: the candidates. Those above the number of distinct rows are left out.
        criterion: "calinski-harabasz", "silhouette", "elbow", or a function of a model.
        options: as for `fit`.
    """
    if checks.is_traced(key, x):
        raise ValueError("choose_k picks a shape, so it cannot run under jit or vmap")
    if not callable(criterion):
        checks.require_choice(criterion, "criterion", CRITERIA)
    options = DEFAULTS | options
    if not isinstance(options["init"], str):
        raise ValueError("choose_k cannot start from given centroids, whose number is fixed")
    wanted = sorted({checks.require_count(k, "every k") for k in ks})
    if not wanted:
        raise ValueError("ks is empty: give at least one k to try")

    smallest = make_job(x, wanted[0], **options)
    require_values(smallest)
    distinct = count_distinct(smallest, wanted[-1])
    candidates = np.array([k for k in wanted if k <= distinct])
    job = make_job(smallest.x, candidates[-1], **options)
    models = parallel.map_threads(fit_plainly(key, job), candidates, progress)

    distortions = np.array([model.distortion for model in models], np.float64)
    if callable(criterion):
        values = np.array([float(criterion(model)) for model in models])
    elif criterion == "silhouette":
        values = _silhouettes(key, job.x, job.weights, models)
    elif criterion == "elbow":
        values = scores.elbow(candidates, distortions)
    else:
        values = np.array([scores.calinski_harabasz(m, job.x, job.weights) for m in models])
    if np.isnan(values).all():
        raise ValueError("the criterion is NaN for every k")
    best = np.nanargmax(values)
    name = "custom" if callable(criterion) else criterion
    return Choice(int(candidates[best]), models[best], candidates, distortions, values, name)


def _silhouettes(key: Array, x: np.ndarray, weights: Any, models: list[Model]) -> np.ndarray:
    """The silhouette of each model, on one sample if there are many rows or they have weights."""
    rows = np.arange(len(x))
    if weights is not None or len(x) > SILHOUETTE_ROWS:
        chances = None if weights is None else weights / weights.sum(dtype=np.float64)
        rows = host_generator(key).choice(rows, SILHOUETTE_ROWS, weights is not None, chances)
    labellings = (np.asarray(model.labels)[rows] for model in models)
    return np.array(
        [scores.silhouette(x[rows], each) if np.ptp(each) else 0 for each in labellings]
    )
