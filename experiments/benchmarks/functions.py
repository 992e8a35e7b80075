"""Every public function on a small and a large input, first call included, beside its equivalent.

python experiments/benchmarks/functions.py [GROUP ...]

The fits that have benchmarks of their own appear here with their defaults.
"""

import argparse
import logging
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import workloads
from harness import PAUSE, peer
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn import cluster, covariance, ensemble, metrics

import unsup_jax as uj

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
SIZES = "small", "large"
BUDGET = 0.2  # seconds of warm calls
PATIENCE = 3  # a peer that takes so many seconds runs once


def _clock(call: Callable[[], Any], patience: float = np.inf) -> tuple[Any, float, float]:
    """The result, the first call's time, and the median of later ones, or a slow first."""
    results = []
    time.sleep(PAUSE)
    timer = timeit.Timer(lambda: results.append(jax.block_until_ready(call())))
    first, warm = timer.timeit(1), []
    while first < patience and sum(warm) < BUDGET and len(warm) < 50:
        warm.append(timer.timeit(1))
        results.pop()
    return results[0], first, float(np.median(warm or first))


@cache
def _peer_time(call: Callable[[], Any]) -> float:
    return _clock(call, PATIENCE)[2]


def row(name: str, ours: Callable[[], Any], theirs: Callable[[], Any] | None = None) -> Any:
    """Print one line of the table, and return our result."""
    result, first, warm = _clock(ours)
    line = f"  {name:34}{first:9.3f}{warm:10.5f}"
    if theirs:
        other = _peer_time(theirs)
        line += f"{other:10.5f}{other / warm:8.2f}"
    print(line, flush=True)
    return result


def kmeans(large: bool) -> None:
    n, d, k = (300_000, 24, 40) if large else (500, 5, 6)
    x, method = workloads.blobs(n, d, k), uj.kmeans
    theirs = cluster.KMeans(k, n_init=10)
    model = row("fit", lambda: method.fit(KEY, x, k), their_fit := partial(theirs.fit, x))
    centroids, labels = np.asarray(model.centroids), np.asarray(model.labels)
    jitted = jax.jit(method.fit, static_argnums=2)
    row("fit, jit", lambda: jitted(KEY, x, k), their_fit)
    minibatch = cluster.MiniBatchKMeans(k, max_iter=256 * 1024 // n + 1, max_no_improvement=None)
    row("fit_minibatch", lambda: method.fit_minibatch(KEY, x, k), lambda: minibatch.fit(x))
    row("predict", lambda: method.predict(model, x), lambda: theirs.predict(x))
    row("predict, jit", partial(jax.jit(method.predict), model, x), lambda: theirs.predict(x))
    row("distances", lambda: method.distances(model, x), lambda: theirs.transform(x))
    row("score", lambda: method.score(model, x), lambda: theirs.score(x))
    row("assign", lambda: method.assign(x, centroids), lambda: cdist(x, centroids).argmin(1))
    row(
        "update",
        lambda: method.update(x, labels, k),
        lambda: pd.DataFrame(x).groupby(labels).mean(),
    )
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


def anomaly(large: bool) -> None:
    x, method = workloads.blobs(*((100_000, 32) if large else (300, 4))).astype(float), uj.anomaly
    gaussian = x.mean(0), np.cov(x.T)
    row(
        "gaussian_log_density",
        lambda: method.gaussian_log_density(x, *gaussian),
        lambda: multivariate_normal(*gaussian).logpdf(x),
    )
    for name, theirs, score in [
        ("full", covariance.EmpiricalCovariance(), "mahalanobis"),
        ("ensemble", ensemble.IsolationForest(), "score_samples"),
    ]:
        fit = partial(method.fit, KEY, x, method=name)
        model, score = row(f"fit, {name}", fit, partial(theirs.fit, x)), getattr(theirs, score)
        row("log_density", partial(method.log_density, model, x), partial(score, x))
    row("log_density, one row", lambda: method.log_density(model, x[:1]), lambda: score(x[:1]))
    row("predict", lambda: method.predict(model, x), lambda: theirs.predict(x))
    row("explain, 300 rows", lambda: method.explain(model, x[:300]))


def scores(large: bool) -> None:
    labels = (RNG.random(1_000_000 if large else 100) < 0.1).astype(int)
    values = RNG.normal(size=len(labels)) + labels
    flags = (values > 1).astype(int)
    for ours, theirs, given in [
        (uj.metrics.roc_auc, metrics.roc_auc_score, values),
        (uj.metrics.average_precision, metrics.average_precision_score, values),
        (uj.metrics.f1, metrics.f1_score, flags),
        (uj.metrics.counts, metrics.confusion_matrix, flags),
        (uj.metrics.rmse, metrics.root_mean_squared_error, values),
        (uj.metrics.mae, metrics.mean_absolute_error, values),
    ]:
        row(ours.__name__, partial(ours, labels, given), partial(theirs, labels, given))
    row(
        "select_threshold",
        lambda: uj.anomaly.select_threshold(-values, labels),
        lambda: metrics.precision_recall_curve(labels, values),
    )


def recommenders(large: bool) -> None:
    """Serving, beside the few lines of NumPy that do the same with plain factors or the draws."""
    ratings, *features = workloads.ratings(10 if large else 1)
    users, items, everyone = ratings.users, ratings.items, np.arange(ratings.shape[0])
    triples = users, items, ratings.values
    row("Ratings.from_arrays", lambda: uj.Ratings.from_arrays(*triples))
    test = row("splits.per_user", lambda: uj.splits.per_user(KEY, ratings))[1]
    w, x = (RNG.normal(size=(count, 32)).astype(np.float32) for count in ratings.shape)

    def top_ten(queries: np.ndarray) -> np.ndarray:
        return np.argpartition(-(queries @ x.T), 10)[:, :10]

    for name, method, fit in [
        ("als", uj.collaborative, partial(uj.collaborative.fit, KEY, ratings, method="als")),
        ("bayes", uj.collaborative, partial(uj.collaborative.fit, KEY, ratings, steps=30)),
        ("two towers", uj.two_tower, partial(uj.two_tower.fit, KEY, ratings, *features, steps=200)),
    ]:
        model = row(f"fit, {name}", fit)
        predict, recommend = partial(method.predict, model), partial(method.recommend, model)
        draws = jax.device_get(getattr(model, "draws", None))
        plain = partial(_mean_of_draws, draws) if draws else lambda u, i: (w[u] * x[i]).sum(1)
        row("predict", partial(predict, users, items), partial(plain, users, items))
        row("recommend, one user", partial(recommend, 0), partial(top_ten, w[:1]))
        lists = row("recommend, all users", partial(recommend, everyone), partial(top_ten, w))
        row("similar", partial(method.similar, model, np.arange(2000)), partial(top_ten, x))
        row("fold_in", partial(method.fold_in, model, np.arange(20)))
    row("ranking.evaluate", lambda: uj.ranking.evaluate(lists, test))


def _mean_of_draws(draws: Any, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    total = np.zeros(len(users), np.float32)
    for w, x in zip(draws.users, draws.items, strict=True):
        w, x = w.take(users, 0), x.take(items, 0)
        total += np.einsum("pk,pk->p", w[:, :-1], x[:, :-1]) + w[:, -1] + x[:, -1]
    return total / len(draws.users)


def mdp(large: bool) -> None:
    if markov := peer("quantecon.markov"):
        for shape in [(600, 3), (1200, 6), (2400, 2)] if large else [(10, 4)]:
            print("  {:,} states, {} actions".format(*shape))
            _dense_mdp(markov, *shape)


def _dense_mdp(markov: Any, states: int, actions: int) -> None:
    method, rewards = uj.mdp, RNG.random((states, actions))
    chances = RNG.dirichlet(np.full(states, 0.02), (states, actions))
    policy, values = np.zeros(states, int), rewards[:, 0]
    build = partial(markov.DiscreteDP, rewards, chances, 0.99)
    ours, theirs = method.dense(chances, rewards), build()
    row("solve", lambda: method.solve(ours, 0.99), lambda: theirs.solve("pi"))
    row(
        "solve to 1e-6, beside mpi",
        lambda: method.solve(ours, 0.99, tol=1e-6),
        lambda: theirs.solve("mpi", epsilon=2e-6),
    )
    row(
        "evaluate",
        lambda: method.evaluate(ours, policy, 0.99),
        lambda: theirs.evaluate_policy(policy),
    )
    row(
        "backup", lambda: method.backup(ours, values, 0.99), lambda: theirs.bellman_operator(values)
    )
    for steps in 1000, 20_000:
        row(
            f"rollout, {steps:,} steps",
            partial(method.rollout, KEY, ours, policy, steps=steps),
            lambda steps=steps: theirs.controlled_mc(policy).simulate(steps),
        )


def dqn(large: bool) -> None:
    if not (baselines := peer("stable_baselines3")):
        return
    env, params = uj.envs.make(workloads.CARTPOLE)
    agent = row("train, 5,000 steps", lambda: workloads.dqn(workloads.cartpole(1), KEY, 1e-3))
    theirs = baselines.DQN("MlpPolicy", workloads.CARTPOLE, buffer_size=100)
    x = RNG.normal(size=(1_000_000, 4) if large else 4).astype(np.float32)
    row("act", lambda: uj.dqn.act(agent, x), lambda: theirs.predict(x, deterministic=True))
    row("evaluate", lambda: uj.dqn.evaluate(agent, KEY, env, params, 1000 if large else 10))
    with tempfile.TemporaryDirectory() as folder:
        own, other = Path(folder, "agent.uj"), Path(folder, "agent.zip")
        row("save", lambda: uj.save(own, agent), lambda: theirs.save(other))
        row("load", lambda: uj.load(own), lambda: baselines.DQN.load(other))


def files(large: bool) -> None:
    frame = pd.DataFrame(RNG.normal(size=(300_000, 16) if large else (200, 4)).round(4))
    frame = frame.add_prefix("column ").assign(name="text")
    with tempfile.TemporaryDirectory() as folder:
        for name, form in {"a.csv": {}, "commas.csv": {"sep": ";", "decimal": ","}}.items():
            frame.to_csv(path := Path(folder, name), index=False, **form)
            read = partial(uj.io.read_table, path), partial(pd.read_csv, path, **form)
            table = row(f"read_table, {name}", *read)
            row(
                "  with its numbers",
                lambda read=read: read[0]().numbers(range(frame.shape[1] - 1)),
                lambda read=read: read[1]().iloc[:, :-1].to_numpy(),
            )
        row("prepare", lambda: uj.io.prepare(table))
        row("write_table", lambda: uj.io.write_table(path, table), lambda: frame.to_csv(path))


GROUPS = {f.__name__: f for f in (kmeans, anomaly, scores, recommenders, mdp, dqn, files)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    arguments = parser.parse_args()
    logging.disable()
    for name in arguments.groups or GROUPS:
        for size in arguments.sizes:
            print(f"\n{f'{name}, {size}':36}{'first s':>9}{'warm s':>10}{'peer s':>10}{'ratio':>8}")
            GROUPS[name](size == "large")
