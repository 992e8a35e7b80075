"""The compiled program: restarts, each seeded, iterated and refined, and the best of them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans.lloyd import Clustering, Limits, choose, lloyd
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.points import Points
from unsup_jax.kmeans.search import deepest_breath, search
from unsup_jax.kmeans.seeding import random_rows, representatives, top_up
from unsup_jax.parallel import jit_for_threads, on_cpu


class Job(Record):
    """What to fit. Its arrays are the caller's own until `padding.prepare` has converted them."""

    x: Any
    weights: Any  # or None
    starts: Any  # given centroids, or None
    k: Any  # traced, so that one program serves every k up to the capacity
    limits: Limits
    effort: Array
    capacity: int = static()
    restarts: int = static()
    random_init: bool = static()
    refine: bool = static()
    unsplit: bool = static(default=False)  # see `tile_size`


def sample_size(k: int) -> int:
    """Seeding and search look at about this many rows, once there are twice as many."""
    return max(2**15, 64 * k)


@jit_for_threads
def best_of(key: Array, job: Job, first: Array, stop: Array) -> Model:
    """The best of restarts `first` to `stop`. The others' distortions are left infinite."""
    points = Points.of(job.x, job.weights).replace(unsplit=job.unsplit)
    total_weight = points.weigh(jnp.ones_like(points.norms)).sum()
    # A CPU is fastest with one run at a time, which stays in cache and stops when it converges.
    width = 1 if on_cpu() else max(1, min(job.restarts, 64, 2**25 // len(job.x)))

    def run(restart: Array) -> Clustering:
        return _run(fork(key, restart), points, job)

    def run_batch(batch: Array, carry: tuple[Clustering, Array]) -> tuple[Clustering, Array]:
        best, inertias = carry
        restarts = jnp.minimum(first + batch * width + jnp.arange(width), stop - 1)
        if width == 1:
            found = run(restarts[0])
            inertias = inertias.at[restarts].set(found.inertia)
        else:
            runs = jax.vmap(run)(restarts)
            found = jax.tree.map(lambda leaf: leaf[runs.inertia.argmin()], runs)
            inertias = inertias.at[restarts].set(runs.inertia)
        better = (batch == 0) | (found.inertia < best.inertia)
        return choose(better, found, best), inertias

    blank = _start(key, points, job.replace(random_init=False))
    none_yet = blank, jnp.full(job.restarts, jnp.inf, job.x.dtype)
    best, inertias = lax.fori_loop(0, (stop - first + width - 1) // width, run_batch, none_yet)
    centroids, labels, active = _renumber(best, job)
    return Model(
        centroids=centroids,
        labels=labels,
        active=active,
        inertia=best.inertia,
        distortion=best.inertia / total_weight,
        restart_distortions=inertias / total_weight,
        steps=best.steps,
        converged=best.converged,
        failed=~jnp.isfinite(best.inertia) | job.limits.relocate & (active.sum() < job.k),
    )


def _start(key: Array, points: Points, job: Job) -> Clustering:
    """The given or random centroids, in as many slots as the run needs. k-means++ gets none."""
    slots = job.capacity + job.refine * int(deepest_breath(job.capacity))
    if job.random_init:
        centroids = random_rows(key, points.x, job.capacity, points.weights)
    else:
        centroids = points.x[:0] if job.starts is None else job.starts
    active = jnp.arange(slots) < jnp.minimum(len(centroids), job.k)
    return Clustering.start(
        points, jnp.pad(centroids, ((0, slots - len(centroids)), (0, 0))), active
    )


def _run(key: Array, points: Points, job: Job) -> Clustering:
    sample_key, start_key, search_key, lloyd_key = (fork(key, i) for i in range(4))
    sample = representatives(sample_key, points, sample_size(job.capacity))
    if job.refine:
        start = _start(start_key, sample, job)
        found = search(search_key, sample, start, job.k, job.limits, job.effort)
        if sample is points:
            return found
        start = Clustering.start(points, found.centroids, found.active)
    elif sample is points or job.random_init or job.starts is not None:
        start = _start(start_key, points, job)
    else:
        empty = _start(start_key, sample, job)
        seeds = top_up(search_key, sample, empty.centroids, empty.active, empty.labels, job.k)
        start = Clustering.start(points, *seeds)
    return lloyd(lloyd_key, points, start, job.k, job.limits)


def _renumber(best: Clustering, job: Job) -> tuple[Array, Array, Array]:
    """Centroids, labels and the mask of clusters in use, in the order that `Model` states."""
    n, slots = len(best.labels), jnp.arange(len(best.centroids), dtype=jnp.int32)
    if job.starts is None:
        places = jnp.full_like(slots, n).at[best.labels].min(jnp.arange(n, dtype=jnp.int32))
    else:
        places = slots
    places = jnp.where(best.active, places, n + len(slots) + slots)
    ranks = (places < places[:, None]).sum(1, dtype=jnp.int32)
    active = slots[: job.capacity] < best.active.sum()
    centroids = jnp.zeros_like(best.centroids).at[ranks].set(best.centroids)[: job.capacity]
    # A dropped cluster repeats the first, which wins every tie, so it is never predicted.
    return jnp.where(active[:, None], centroids, centroids[0]), ranks[best.labels], active
