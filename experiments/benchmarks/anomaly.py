"""Anomaly detection beside scikit-learn: fit, then score. Name cases to run only those."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from harness import Side, compare, peer

import unsup_jax as uj

KEY = jax.random.key(0)


def ours(train: np.ndarray, test: np.ndarray, quality: Callable, **options: Any) -> Side:
    def run() -> np.ndarray:
        return uj.anomaly.log_density(uj.anomaly.fit(KEY, train, **options), test)

    return Side("unsup_jax", run, quality)


def blobs(n: int, d: int, k: int) -> np.ndarray:
    random = np.random.default_rng(0)
    mixing = (np.eye(d) + random.normal(size=(d, d)) / d**0.5 / 2).astype(np.float32)
    centres = random.normal(size=(k, d)).astype(np.float32)
    return random.standard_normal((n, d), np.float32) @ mixing + centres[random.integers(k, size=n)]


def mean(log_densities: np.ndarray) -> float:
    return log_densities.mean(dtype=np.float64)


def gaussian_mixture(x: np.ndarray, **options: Any) -> list[Side]:
    if not (mixture := peer("sklearn.mixture")):
        return []
    model = mixture.GaussianMixture(random_state=0, **options)
    return [Side("GaussianMixture", lambda: model.fit(x).score_samples(x), mean, repeats=2)]


def diagonal(data: Path | None) -> None:
    x = blobs(1_000_000, 32, 1)
    peers = gaussian_mixture(x, covariance_type="diag", init_params="random_from_data", max_iter=1)
    if bayes := peer("sklearn.naive_bayes"):
        model, one_class = bayes.GaussianNB(), np.zeros(len(x), np.int8)
        peers.append(
            Side("GaussianNB", lambda: model.fit(x, one_class).predict_joint_log_proba(x), mean)
        )
    compare("diagonal, 1M × 32; mean log-density", ours(x, x, mean, method="diagonal"), *peers)


def full(data: Path | None) -> None:
    x = blobs(1_000_000, 32, 1)
    peers = gaussian_mixture(x, init_params="random_from_data", max_iter=1)
    if covariance := peer("sklearn.covariance"):

        def run() -> np.ndarray:
            model = covariance.EmpiricalCovariance().fit(x)
            return -(model.mahalanobis(x) + np.linalg.slogdet(2 * np.pi * model.covariance_)[1]) / 2

        peers.append(Side("EmpiricalCovariance", run, mean, repeats=2))
    compare("full, 1M × 32; mean log-density", ours(x, x, mean, method="full"), *peers)


def mixture(data: Path | None) -> None:
    for n, d, k in [(2_000, 4, 3), (20_000, 8, 16), (50_000, 32, 8)]:
        x = blobs(n, d, k)
        compare(
            f"mixture, {n:,} × {d}, {k} components, 20 steps; mean log-density",
            ours(x, x, mean, method="mixture", components=k, restarts=1, max_steps=20, tol=0),
            *gaussian_mixture(x, n_components=k, max_iter=20, tol=0),
        )


def robust(data: Path | None) -> None:
    x, labels = blobs(20_000, 32, 1), np.arange(20_000) % 10 == 0
    x[labels] += 0.7

    def auc(scores: np.ndarray) -> float:
        return uj.metrics.roc_auc(labels, -scores)

    peers = []
    if covariance := peer("sklearn.covariance"):
        model = covariance.MinCovDet(random_state=0)
        peers.append(Side("MinCovDet", lambda: -model.fit(x).mahalanobis(x), auc, repeats=0))
    compare(
        "robust, 20,000 × 32, a tenth shifted; ROC-AUC", ours(x, x, auc, method="robust"), *peers
    )


def default(data: Path | None) -> None:
    if data is None:
        print("skipping the default on shuttle: it needs --data")
        return
    table = np.loadtxt(data / "anomaly" / "shuttle.csv.gz", delimiter=",", skiprows=1)
    is_test = np.arange(len(table)) % 10 >= 7
    train, test, labels = table[~is_test, :-1], table[is_test, :-1], table[is_test, -1]

    def auc(scores: np.ndarray) -> float:
        return uj.metrics.roc_auc(labels, -scores)

    def forest(jobs: int) -> Side:
        model = ensemble.IsolationForest(n_jobs=jobs, random_state=0)
        return Side(
            f"IsolationForest, n_jobs={jobs}", lambda: model.fit(train).score_samples(test), auc
        )

    ensemble = peer("sklearn.ensemble")
    peers = [forest(1), forest(-1)] if ensemble else []
    compare("default, shuttle; ROC-AUC", ours(train, test, auc), *peers)


def shapes(data: Path | None) -> None:
    ensemble = peer("sklearn.ensemble")

    def forest(x: np.ndarray) -> Side:
        model = ensemble.IsolationForest(random_state=0)
        return Side("IsolationForest", lambda: model.fit(x).score_samples(x), mean, repeats=2)

    for n, d in [(300, 4), (5_000, 24), (100_000, 32), (20_000, 64), (5_000, 160)]:
        x = blobs(n, d, 8)
        peers = [forest(x)] if ensemble else []
        compare(f"default, {n:,} × {d}; mean score", ours(x, x, mean), *peers)


def scoring(data: Path | None) -> None:
    x, peers = blobs(100_000, 32, 8), []
    model = uj.anomaly.fit(KEY, x)
    if ensemble := peer("sklearn.ensemble"):
        forest = ensemble.IsolationForest(random_state=0).fit(x)
        peers.append(Side("IsolationForest", lambda: forest.score_samples(x), mean))
    side = Side("unsup_jax", lambda: uj.anomaly.log_density(model, x), mean)
    compare("default, scoring alone, 100,000 × 32; mean score", side, *peers)


CASES = {
    case.__name__: case for case in (diagonal, full, mixture, robust, default, shapes, scoring)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--data", type=Path, help="a folder that holds anomaly/shuttle.csv.gz")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Best performing initialization did not converge")
    for name in arguments.cases or CASES:
        CASES[name](arguments.data)
