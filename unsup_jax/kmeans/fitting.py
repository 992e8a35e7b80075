"""`fit`: checking the arguments, and running the compiled program plainly or under a trace."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.core import checks
from unsup_jax.kmeans.lloyd import Limits
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.origin import narrowed, origin_of
from unsup_jax.kmeans.padding import prepare, trim
from unsup_jax.kmeans.restarts import Job, best_of
from unsup_jax.kmeans.steps import assign


def fit(
    key: Array,
    x: Any,
    k: int,
    *,
    init: Literal["k-means++", "random"] | ArrayLike = "k-means++",
    restarts: int | None = None,
    refine: bool = True,
    effort: float | Array = 2.0,
    max_steps: int | Array = 300,
    tol: float | Array = 0.0,
    weights: ArrayLike | None = None,
    empty: Literal["relocate", "drop"] = "relocate",
    progress: parallel.Progress | None = None,
) -> Model:
    """Cluster the rows of `x` (n, d) into k groups of the least squared distance.

    Args:
        init: how to start, or (k, d) centroids to start from.
        restarts: independent runs, of which the best is kept. 2, or 1 from given centroids.
        refine: after Lloyd, search for a better optimum by relocating centroids.
        effort: how long that search goes on. Time grows about in proportion.
        max_steps: updates in one run of Lloyd.
        tol: stop when an update would gain no more than this share of the inertia.
        weights: (n,) how many times each row counts.
        empty: move an empty cluster to a badly served row, or drop it (and do not refine).
    """
    if not isinstance(k, int):  # a k out of range is refused later, with the number of rows
        k = checks.require_count(k, "k")
    options: dict[str, Any] = {"init": init, "restarts": restarts, "refine": refine}
    options |= {"effort": effort, "max_steps": max_steps, "tol": tol, "empty": empty}
    if parallel.needs_blocks(x):
        from unsup_jax.kmeans import large  # it starts from a fit of a sample, so it imports this

        return large.fit(key, parallel.as_rows(x, weights), k, progress=progress, **options)

    job = make_job(x, k, weights=weights, **options)
    if checks.is_traced(key, job):
        origin = origin_of(job.x)
        model = trim(_fit_traced(key, prepare(job, origin)), job)
        model = model.replace(centroids=model.centroids + origin)
    else:
        require_values(job)
        model = fit_plainly(key, job, progress)(k)
    if empty == "drop" and weights is not None:  # rows of weight 0 may be left in a dropped cluster
        model = model.replace(labels=assign(job.x, model.centroids))
    return model


DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(fit).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name != "progress"
}


def make_job(
    x: Any,
    k: int,
    *,
    init: Any,
    restarts: int | None,
    refine: bool,
    effort: Any,
    max_steps: Any,
    tol: Any,
    empty: str,
    weights: Any = None,
) -> Job:
    """The arguments of `fit`, with their shapes and options checked."""
    x, starts = checks.as_matrix(x), None
    n, d = x.shape
    if not 1 <= k <= n:
        raise ValueError(f"k must be between 1 and the number of rows, {n}, but is {k}")
    if isinstance(init, str):
        checks.require_choice(init, "init", ("k-means++", "random"))
    elif (starts := checks.as_numbers(init, "init")).shape != (k, d):
        raise ValueError(f"init must have shape (k, columns) = {k, d}, but has {starts.shape}")
    if weights is not None and (weights := checks.as_numbers(weights, "weights")).shape != (n,):
        raise ValueError(
            f"weights must have shape ({n},), one for each row, but has {weights.shape}"
        )
    checks.require_choice(empty, "empty", ("relocate", "drop"))
    for name, value in {"effort": effort, "max_steps": max_steps, "tol": tol}.items():
        checks.require_between(value, name, 0, 1e9)
    if restarts is None:
        restarts = 2 if starts is None else 1
    refine = bool(refine) and empty == "relocate" and k > 1
    checks.require_memory(8 * n * d + 100 * n + 16 * k * k * refine, f"k-means with k = {k}")
    return Job(
        x=x,
        weights=weights,
        starts=starts,
        k=np.int32(k),
        limits=Limits(_number(max_steps), _number(tol), np.bool(empty == "relocate")),
        effort=_number(effort),
        capacity=int(k),
        restarts=checks.require_count(restarts, "restarts"),
        random_init=starts is None and init == "random",
        refine=refine,
    )


def require_values(job: Job) -> None:
    checks.require_finite(job.x)
    if job.starts is not None:
        checks.require_finite(job.starts, "init")
    if job.weights is not None:
        checks.require_finite(job.weights, "weights")
        checks.require_between(job.weights.min(), "every weight", 0)
    if (distinct := count_distinct(job, job.capacity)) < job.capacity:
        weighty = "" if job.weights is None else " with a weight above 0"
        raise ValueError(f"k is {job.capacity}, but x has only {distinct} distinct rows{weighty}")


def count_distinct(job: Job, enough: int) -> int:
    """The number of distinct rows that weigh anything, or some number of at least `enough`."""
    rows = job.x if job.weights is None or job.weights.all() else job.x[job.weights > 0]
    for stride in (len(rows) // (2 * enough), len(rows) // (50 * enough), 1):
        if (distinct := len(np.unique(rows[:: stride or 1], axis=0))) >= enough:
            break
    return distinct


def fit_plainly(key: Array, job: Job, progress: parallel.Progress | None = None) -> Callable:
    """A function that fits `job` with any k up to its capacity, on all cores.

    It runs again in float64 if float32 turns out too coarse for the clusters.
    """
    job, origin = job.replace(unsplit=True), origin_of(job.x)
    prepared = prepare(job, origin)

    def fit_k(k: int) -> Model:
        model = _fit_on_threads(key, prepared.replace(k=np.int32(k)), progress)
        if model.centroids.dtype == np.float32 and not resolves_clusters(model):
            with jax.enable_x64():
                model = _fit_on_threads(key, prepare(job, origin).replace(k=np.int32(k)), progress)
        if model.failed:
            raise ValueError(f"x's values are too large or too close to form {k} clusters")
        model = trim(model, job)
        active = np.asarray(model.active)
        centroids = model.centroids[active] + origin
        return jax.tree.map(narrowed, model.replace(centroids=centroids, active=active[active]))

    return fit_k


def _fit_on_threads(key: Array, job: Job, progress: parallel.Progress | None) -> Model:
    shares = min(job.restarts, (16 if progress else 2) * parallel.core_count())
    edges = np.arange(shares + 1, dtype=np.int32) * job.restarts // shares

    def run(share: int) -> Model:
        return jax.device_get(best_of(key, job, edges[share], edges[share + 1]))

    models = parallel.map_threads(run, range(shares), progress)
    distortions = np.min([model.restart_distortions for model in models], axis=0)
    return min(models, key=lambda model: model.inertia).replace(restart_distortions=distortions)


def resolves_clusters(model: Model) -> bool:
    """Whether float32's spacing at the centroids is far below the clusters' radius."""
    spacing = np.finfo(np.float32).eps * np.abs(model.centroids).max()
    in_range = min(model.inertia, model.distortion) > 1e-24 and model.inertia < 1e33
    return bool(in_range and not model.failed and spacing < 3e-3 * np.sqrt(model.distortion))


@jax.jit
def _fit_traced(key: Array, job: Job) -> Model:
    def run(key: Array, job: Job) -> Model:
        return best_of(key, job, np.int32(0), np.int32(job.restarts))

    # Under vmap each run's loops would all wait for the slowest; a CPU gains nothing in return.
    return parallel.in_turn(run)(key, job)


def _number(value: Any) -> Any:
    """One type for 1, 1.0 and an array, so that a new value compiles nothing."""
    return value.astype(jnp.float32) if isinstance(value, jax.core.Tracer) else np.float32(value)
