"""Every public function on a small and a large input, first call included, beside its equivalent.

python experiments/benchmarks/functions.py [GROUP ...]

The fits that have benchmarks of their own appear here with their defaults.
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import workloads
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics

import unsup_jax as uj

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
BUDGET = 0.2  # seconds of warm calls


def _clock(call: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the first call's time, and the median of the later ones."""
    results = []
    timer = timeit.Timer(lambda: results.append(jax.block_until_ready(call())))
    first, warm = timer.timeit(1), []
    while sum(warm) < BUDGET and len(warm) < 50:
        warm.append(timer.timeit(1))
        results.pop()
    return results[0], first, float(np.median(warm))


def row(name: str, ours: Callable[[], Any], theirs: Callable[[], Any] | None = None) -> Any:
    """Print one line of the table, and return our result."""
    result, first, warm = _clock(ours)
    line = f"  {name:34}{first:9.3f}{warm:10.5f}"
    if theirs:
        other = _clock(theirs)[2]
        line += f"{other:10.5f}{other / warm:8.2f}"
    print(line, flush=True)
    return result


def kmeans(large: bool) -> None:
    n, d, k = (300_000, 24, 40) if large else (500, 5, 6)
    x, method = workloads.blobs(n, d, k), uj.kmeans
    theirs = cluster.KMeans(k, n_init=10)
    model = row("fit", lambda: method.fit(KEY, x, k), lambda: theirs.fit(x))
    centroids, labels = np.asarray(model.centroids), np.asarray(model.labels)
    jitted = jax.jit(method.fit, static_argnums=2)
    row("fit, jit", lambda: jitted(KEY, x, k), lambda: theirs.fit(x))
    minibatch = cluster.MiniBatchKMeans(k, max_iter=256 * 1024 // n + 1, max_no_improvement=None)
    row("fit_minibatch", lambda: method.fit_minibatch(KEY, x, k), lambda: minibatch.fit(x))
    row("predict", lambda: method.predict(model, x), lambda: theirs.predict(x))
    row("predict, jit", partial(jax.jit(method.predict), model, x), lambda: theirs.predict(x))
    row("distances", lambda: method.distances(model, x), lambda: theirs.transform(x))
    row("score", lambda: method.score(model, x), lambda: theirs.score(x))
    row("assign", lambda: method.assign(x, centroids), lambda: cdist(x, centroids).argmin(1))
    means = pd.DataFrame(x).groupby(labels).mean
    row("update", lambda: method.update(x, labels, k), means)
    row(
        "calinski_harabasz",
        lambda: method.calinski_harabasz(model, x),
        lambda: metrics.calinski_harabasz_score(x, labels),
    )
    few = x[:20_000], labels[:20_000]
    row("silhouette", lambda: method.silhouette(*few), lambda: metrics.silhouette_score(*few))
    row(
        "choose_k, 2 to 12",
        lambda: method.choose_k(KEY, few[0], range(2, 13)),
        lambda: [cluster.KMeans(k, n_init=10).fit(few[0]) for k in range(2, 13)],
    )


GROUPS = {group.__name__: group for group in [kmeans]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
    for name in parser.parse_args().groups or GROUPS:
        for size in ("small", "large"):
            print(f"\n{f'{name}, {size}':36}{'first s':>9}{'warm s':>10}{'peer s':>10}{'ratio':>8}")
            GROUPS[name](size == "large")
