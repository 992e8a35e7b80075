"""ROC-AUC and false alarms on labelled sets, beside isolation forest and distances to neighbours.

Rows whose index ends in 7, 8 or 9 are the test rows. Clean training uses the other rows that are
normal, dirty training all the other rows. No method sees a label, and the peers need scikit-learn.
Without --data the sets are those of anomaly_sets.py, whose anomalies beyond a tenth of the training
rows are test rows too.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from anomaly_sets import SETS
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import unsup_jax as uj

Split = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows, labels, and which are test rows."""


def peers(train: np.ndarray, test: np.ndarray, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    yield "forest", IsolationForest(random_state=seed).fit(train).score_samples(test)
    distances = NearestNeighbors(n_neighbors=50).fit(train).kneighbors(test)[0]
    yield "5 neighbours", -distances[:, :5].mean(1)
    yield "50 neighbours", -distances.mean(1)


def from_files(paths: list[Path]) -> Iterator[tuple[str, Split]]:
    for path in paths:
        table = uj.io.read_table(path)
        x, labels = uj.io.prepare(table, exclude=["label"])[1], table.numbers(["label"])[:, 0]
        yield path.name.split(".")[0], (x, labels, np.arange(len(x)) % 10 >= 7)


def built_in() -> Iterator[tuple[str, Split]]:
    for make in SETS:
        x, labels = make(np.random.default_rng(0))
        is_test = np.arange(len(x)) % 10 >= 7
        is_test |= labels & ((labels & ~is_test).cumsum() > (~labels & ~is_test).sum() / 9)
        yield make.__name__, (x, labels, is_test)


def measure(split: Split, methods: list[str], seeds: int) -> dict[str, float]:
    x, labels, is_test = split
    test, truth, found = x[is_test], labels[is_test], defaultdict(list)
    for kind, rows in {"clean": ~is_test & (labels == 0), "dirty": ~is_test}.items():
        for seed in range(seeds):
            scores = dict(peers(x[rows], test, seed))
            for method in methods:
                model = uj.anomaly.fit(jax.random.key(seed), x[rows], method=method)
                scores[method] = uj.anomaly.log_density(model, test)
                if kind == "clean":
                    counts = uj.metrics.counts(truth, scores[method] < model.log_epsilon)
                    found[f"{method} false alarms at 0.01"].append(counts.false_alarm_rate)
            for name, values in scores.items():
                found[f"{name} {kind}"].append(uj.metrics.roc_auc(truth, -values))
    return {name: np.mean(values) for name, values in sorted(found.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds anomaly/*.csv.gz")
    parser.add_argument("--methods", nargs="+", default=["ensemble"], choices=uj.anomaly.METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    sets = built_in()
    if arguments.data:
        if not (paths := sorted(arguments.data.glob("anomaly/*.csv.gz"))):
            parser.error(f"{arguments.data} holds no anomaly/*.csv.gz")
        sets = from_files(paths)

    rows = {name: measure(split, arguments.methods, arguments.seeds) for name, split in sets}
    names = list(next(iter(rows.values())))
    rows["mean"] = {name: np.mean([row[name] for row in rows.values()]) for name in names}
    print(f"{'':12}", *names, sep="  ")
    for title, row in rows.items():
        print(f"{title:12}", *(f"{row[name]:{len(name)}.4f}" for name in names), sep="  ")


if __name__ == "__main__":
    main()
