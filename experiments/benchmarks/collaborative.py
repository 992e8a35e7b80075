"""Factorisation beside myFM, cmfrec and implicit, at equal rank and steps.

Each side starts from NumPy triples. Every fifth rating is held out, and `quality` is the RMSE on
those, or NDCG@10 for implicit feedback.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from harness import Side, compare, peer
from threadpoolctl import threadpool_limits

import unsup_jax as uj

FILES = {
    "ml-latest-small": "ratings/ml-latest-small/ratings.csv",
    "movietweetings": "ratings/movietweetings-100k/ratings.dat",
}
GENERATED = {"1M": (6040, 3706, 10**6), "10M": (70_000, 10_700, 10**7)}


class Problem(NamedTuple):
    name: str
    train: uj.Ratings
    test: uj.Ratings

    def ours(self, quality: Any, **options: Any) -> Side:
        def run() -> uj.collaborative.Model:
            train = self.train
            ratings = uj.Ratings.from_arrays(
                train.users, train.items, train.values, shape=train.shape
            )
            return uj.collaborative.fit(jax.random.key(0), ratings, **options)

        return Side("unsup_jax", run, quality)

    def matrix(self) -> scipy.sparse.coo_matrix:
        train = self.train
        return scipy.sparse.coo_matrix((train.values, (train.users, train.items)), train.shape)

    def rmse(self, predicted: np.ndarray) -> float:
        low, high = self.train.values.min(), self.train.values.max()
        return uj.metrics.rmse(self.test.values, np.clip(predicted, low, high))

    def our_rmse(self, model: uj.collaborative.Model) -> float:
        return self.rmse(uj.collaborative.predict(model, self.test.users, self.test.items))

    def ndcg(self, users: Any, items: Any) -> float:
        lists = uj.ranking.top_n(
            users, items, 10, seen=self.train.seen, users=np.arange(len(users))
        )
        return uj.ranking.evaluate(lists, self.test).ndcg


def generate(users: int, items: int, count: int) -> uj.Ratings:
    """One to five stars of rank 10, with long-tailed counts. Users pick what they tend to like."""
    random = np.random.default_rng(0)
    tastes, traits = (random.normal(0, 0.4, (n, 10)).astype(np.float32) for n in (users, items))
    leniency, quality = random.normal(0, 0.4, users), random.normal(0, 0.4, items)
    activity, fame = random.lognormal(0, 1, users), random.normal(0, 1.5, items)
    counts = random.multinomial(count, (activity := activity.clip(max=12)) / activity.sum())
    picked, stars = [], []
    for user, picks in enumerate(counts):
        liking = traits @ tastes[user] + quality
        chosen = np.argpartition(np.log(random.exponential(size=items)) - fame - liking, picks)[
            :picks
        ]
        picked.append(chosen.astype(np.int32))
        stars.append(
            np.float32(3.2 + leniency[user] + liking[chosen] + random.normal(0, 0.75, picks))
        )
    values = np.concatenate(stars).round().clip(1, 5)
    return uj.Ratings.from_arrays(np.arange(users).repeat(counts), np.concatenate(picked), values)


def problems(names: list[str], data: Path | None) -> Iterator[Problem]:
    for name in names:
        if name in GENERATED:
            ratings = generate(*GENERATED[name])
        elif data:
            ratings = uj.io.index_ratings(uj.io.read_table(data / FILES[name])).ratings
        else:
            print(f"skipping {name}: it needs --data")
            continue
        yield Problem(name, *uj.splits.by_mask(ratings, np.arange(len(ratings)) % 5 == 4))


def gibbs(problem: Problem, steps: int) -> None:
    def one_hot(ratings: uj.Ratings) -> scipy.sparse.csr_matrix:
        columns = np.column_stack([ratings.users, ratings.shape[0] + ratings.items]).ravel()
        layout = (np.ones(len(columns)), columns, 2 * np.arange(len(ratings) + 1))
        return scipy.sparse.csr_matrix(layout, (len(ratings), sum(ratings.shape)))

    peers = []
    if myfm := peer("myfm"):
        train = problem.train
        options = {"n_iter": steps, "n_kept_samples": steps * 19 // 20, "group_shapes": train.shape}
        peers.append(
            Side(
                "myFM",
                lambda: myfm.MyFMRegressor(16).fit(
                    one_hot(train), np.float64(train.values), **options
                ),
                lambda model: problem.rmse(model.predict(one_hot(problem.test))),
                repeats=0,
            )
        )
    ours = problem.ours(problem.our_rmse, rank=16, steps=steps)
    compare(f"Gibbs, rank 16, {steps} steps, {problem.name}", ours, *peers, repeats=1)


def als(problem: Problem) -> None:
    peers = []
    if cmfrec := peer("cmfrec"):
        options = {"k": 32, "lambda_": 15, "niter": 10, "precompute_for_predictions": False}
        peers.append(
            Side(
                "cmfrec",
                lambda: cmfrec.CMF(**options, verbose=False).fit(problem.matrix()),
                lambda model: problem.rmse(model.predict(problem.test.users, problem.test.items)),
            )
        )
    ours = problem.ours(problem.our_rmse, method="als", rank=32, steps=10, regularization=15)
    compare(f"ALS, rank 32, λ 15, 10 steps, {problem.name}", ours, *peers, repeats=3)


def implicit_als(problem: Problem) -> None:
    problem = problem._replace(
        train=problem.train.replace(values=np.ones_like(problem.train.values))
    )
    peers = []
    if implicit := peer("implicit"):

        def run() -> Any:
            with threadpool_limits(1, "blas"):  # as its documentation asks
                model = implicit.als.AlternatingLeastSquares(
                    64, 20.0, 2.0, random_state=0, use_gpu=False
                )
                model.fit(problem.matrix().tocsr(), show_progress=False)
            return model

        peers.append(Side("implicit", run, lambda m: problem.ndcg(m.user_factors, m.item_factors)))
    ours = problem.ours(
        lambda model: problem.ndcg(model.factors.users, model.factors.items),
        feedback="implicit",
        rank=64,
        steps=15,
    )
    compare(f"Implicit ALS, rank 64, 15 steps, {problem.name}", ours, *peers, repeats=3)


def bpr(problem: Problem) -> None:
    """Passes are not alike: ten of ours stand beside the peer's default 100, at its NDCG."""
    problem = problem._replace(
        train=problem.train.replace(values=np.ones_like(problem.train.values))
    )
    peers = []
    if implicit := peer("implicit"):

        def run() -> Any:
            model = implicit.bpr.BayesianPersonalizedRanking(64, random_state=0, use_gpu=False)
            model.fit(problem.matrix().tocsr(), show_progress=False)
            return model

        peers.append(Side("implicit", run, lambda m: problem.ndcg(m.user_factors, m.item_factors)))

    def ndcg(model: uj.collaborative.Model) -> float:
        lists = uj.collaborative.recommend(model, np.arange(model.shape[0]))
        return uj.ranking.evaluate(lists, problem.test).ndcg

    ours = problem.ours(ndcg, feedback="implicit", method="bpr", rank=64, steps=10)
    compare(f"BPR, rank 64, {problem.name}", ours, *peers, repeats=3)


def main() -> None:
    solvers = ["gibbs", "als", "implicit", "bpr"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds ratings/")
    parser.add_argument("--sets", nargs="+", choices=[*FILES, *GENERATED], default=[*FILES, "1M"])
    parser.add_argument("--solvers", nargs="+", choices=solvers, default=solvers)
    parser.add_argument("--steps", type=int, help="of Gibbs: 100, or 25 on generated sets")
    options = parser.parse_args()
    for problem in problems(options.sets, options.data):
        if "gibbs" in options.solvers:
            gibbs(problem, options.steps or (25 if problem.name in GENERATED else 100))
        if "als" in options.solvers:
            als(problem)
        if "implicit" in options.solvers:
            implicit_als(problem)
        if "bpr" in options.solvers:
            bpr(problem)


if __name__ == "__main__":
    main()
