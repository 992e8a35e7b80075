"""Published results beside ours, in one table. Without --full it runs a quick subset.

DATA holds checks/ (exercises of Andrew Ng's machine learning course), clustering/ (UCI and TSPLIB
tables, with Bagirov's sums of squares) and ratings/gowalla/ (the split of Wang et al. 2019), laid
out as docs/benchmarks.md says. A part whose folder is missing is skipped.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import dqn_gymnax
import gowalla
import jax
import numpy as np
from numpy.typing import ArrayLike

import unsup_jax as uj

KEY, COURSE = jax.random.key(0), "Ng's course"
LINE = "{:50}{:>26}  {:18}{:>26}  {}".format


class Claim(NamedTuple):
    what: str
    published: ArrayLike
    source: str
    ours: ArrayLike
    tolerance: float = 1e-6  # relative
    better: int = 0  # 1 if higher is better, -1 if lower is, 0 if there is one right answer

    @property
    def verdict(self) -> str:
        if np.allclose(self.ours, self.published, self.tolerance, atol=1e-6):
            return "agrees"
        if not self.better:
            return "WRONG"
        gap = float(self.ours / self.published - 1)
        return f"{'better' if gap * self.better > 0 else 'worse'} ({gap:+.1%})"


def read(path: Path) -> np.ndarray:
    table = uj.io.read_table(path)
    return table.numbers(table.columns)


def course(folder: Path, full: bool) -> Iterator[Claim]:
    x = read(folder / "three_clusters.csv")
    labels = uj.kmeans.assign(x, [[3, 3], [6, 2], [8, 5]])
    yield Claim("k-means: first labels", [0, 2, 1], COURSE, labels[:3])
    published = [[2.428301, 3.157924], [5.813503, 2.633656], [7.119387, 3.616684]]
    for number, pair in enumerate(zip(published, uj.kmeans.update(x, labels, 3), strict=True)):
        yield Claim(f"k-means: centroid {number} after one update", pair[0], COURSE, pair[1])

    for number, epsilon, f1 in (1, 8.990853e-05, 0.875), (2, 1.377229e-18, 0.615385):
        name, train = f"servers {number}", read(folder / f"servers{number}_train.csv")
        validation = read(folder / f"servers{number}_val.csv")
        model = uj.anomaly.fit(KEY, train, method="diagonal")
        scores, labels = uj.anomaly.log_density(model, validation[:, :-1]), validation[:, -1]
        ours = uj.metrics.f1(labels, scores < np.log(epsilon))
        yield Claim(f"{name}: F1 at ε = {epsilon}", f1, COURSE, ours)
        best = uj.anomaly.select_threshold(scores, labels).f1
        yield Claim(f"{name}: best F1 (theirs on a grid of ε)", f1, COURSE, best, better=1)
    flagged = (uj.anomaly.log_density(model, train) < np.log(epsilon)).sum()
    yield Claim(f"{name}: training rows flagged", 117, COURSE, flagged)

    exercise = json.loads((folder / "factorization_cost.json").read_text())
    items, users = np.nonzero(exercise["observed"])
    factors = uj.collaborative.Factors(np.array(exercise["users"]), np.array(exercise["items"]))
    values, shape = np.array(exercise["ratings"]), (len(factors.users), len(factors.items))
    ratings = uj.Ratings.from_arrays(users, items, values[items, users], shape=shape)
    for regularization, cost in (0, 22.224604), (1.5, 31.344056):
        ours = uj.collaborative.cost(factors, ratings, regularization)
        yield Claim(f"factorisation: cost at λ = {regularization}", cost, COURSE, ours)


def rover(folder: Path, full: bool) -> Iterator[Claim]:
    q = uj.mdp.solve(uj.mdp.mars_rover(), gamma=0.5).q[1:-1]
    yield Claim("Mars rover: Q(left)", [50, 25, 12.5, 6.25], COURSE, q[:, 0])
    yield Claim("Mars rover: Q(right)", [12.5, 6.25, 10, 20], COURSE, q[:, 1])


def sums_of_squares(folder: Path, full: bool) -> Iterator[Claim]:
    table = uj.io.read_table(folder / "published_sse.csv")
    for name, (k, best) in zip(table.text("dataset"), table.numbers(["k", "sse"]), strict=True):
        if full or k == 10:
            ours = uj.kmeans.fit(KEY, read(folder / f"{name}.csv"), int(k), effort=100).inertia
            yield Claim(
                f"{name}: sum of squares, k = {k:.0f}", best, "Bagirov 2008", ours, 1e-3, -1
            )


def top_n(folder: Path, full: bool) -> Iterator[Claim]:
    """Our methods at their defaults; the published ones are tuned."""
    _, split = uj.io.index_split(
        *(uj.io.read_table(folder / f"{p}.csv.gz") for p in ("train", "test"))
    )
    rivals = {"neighbours": "Item neighbours"} | ({"bpr": "BPR", "default": "BSPM"} if full else {})
    for method, rival in rivals.items():
        means = uj.compare(KEY, split, method, k=20).table["mean"]
        source = "Choi et al. 2023" if rival == "BSPM" else "Zhu et al. 2022"
        for metric, best, ours in zip(
            ["Recall", "NDCG"], gowalla.PUBLISHED[rival], means, strict=True
        ):
            yield Claim(
                f"Gowalla: {metric}@20, {rival} / our {method}", best, source, ours, 0.02, 1
            )


def agents(folder: Path, full: bool) -> Iterator[Claim]:
    """Each preset, with one seed. The published agents were trained by other methods."""
    games = [name for name, best in dqn_gymnax.PUBLISHED.items() if "MinAtar" in name and best]
    for name in ["CartPole-v1", *(games if full else [])]:
        env, params = uj.envs.make(name)
        agent = uj.dqn.train(KEY, env, params, uj.dqn.preset(env))
        ours = np.mean(uj.dqn.evaluate(agent, jax.random.key(999), env, params))
        yield Claim(f"{name}: return", dqn_gymnax.PUBLISHED[name], "gymnax's README", ours, 0.05, 1)


PARTS = {
    "course": (course, "checks"),
    "rover": (rover, None),
    "sums": (sums_of_squares, "clustering"),
    "gowalla": (top_n, "ratings/gowalla"),
    "agents": (agents, None),
}


def shown(values: ArrayLike) -> str:
    return ", ".join(f"{value:.7g}" for value in np.ravel(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--full", action="store_true", help="every k, more of Gowalla, and MinAtar")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    options, wrong = parser.parse_args(), 0
    print(LINE("", "Published", "Source", "Ours", "Verdict"))
    for part in options.only:
        claims, needed = PARTS[part]
        folder = options.data / (needed or "")
        if needed and not folder.is_dir():
            print(f"skipping {part}: there is no folder {folder}", file=sys.stderr)
            continue
        for claim in claims(folder, options.full):
            wrong += claim.verdict == "WRONG"
            cells = claim.what, shown(claim.published), claim.source, shown(claim.ours)
            print(LINE(*cells, claim.verdict), flush=True)
    if wrong:
        raise SystemExit(f"{wrong} exact values differ from the published ones")


if __name__ == "__main__":
    main()
