"""Cold start: rating items, and serving users, that have no ratings at all.

Cold items are the films of ml-latest-small whose id is a multiple of 5, known by their genres and
year. Cold users are generated, since that data set says nothing about its users. For comparison,
the warm test is every fifth rating of ml-latest-small.
"""

import argparse
import dataclasses
from pathlib import Path

import jax
import numpy as np
import polars as pl

import unsup_jax as uj

GENRES = np.array(["Action", "Comedy", "Drama", "Horror", "Romance", "Sci-Fi"])
JOBS = np.array(["artist", "engineer", "nurse", "student", "teacher"])
METHODS = {
    "bayes": (uj.collaborative, {"method": "bayes"}),
    "two-tower": (uj.two_tower, {"method": "two-tower"}),
    "with ids": (uj.two_tower, {"method": "two-tower", "id_rank": 16}),
}

Problem = tuple["uj.io.IndexedRatings", uj.Ratings]  # the training data, and the test ratings


def films(folder: Path, cold: bool) -> Problem:
    movielens = uj.io.load_movielens(folder)
    data = uj.io.index_ratings(movielens.ratings, item_features=movielens.items)
    is_cold = data.items.ids.astype(int) % 5 == 0
    is_test = is_cold[data.ratings.items] if cold else np.arange(len(data.ratings)) % 5 == 4
    train, test = uj.splits.by_mask(data.ratings, is_test)
    return dataclasses.replace(data, ratings=train), test


def cold_users(users: int = 2000, items: int = 500, ratings: int = 60_000) -> Problem:
    """Taste for a genre is two thirds age and job, and one third the user's own."""
    random = np.random.default_rng(0)
    age, job = random.integers(15, 75, users), random.integers(len(JOBS), size=users)
    has_genre = random.random((items, len(GENRES))) < 0.3
    by_age = np.sin(age[:, None] / 10 + random.uniform(0, 7, len(GENRES))) * np.sqrt(2)
    by_job = random.normal(size=(len(JOBS), len(GENRES)))[job]
    taste = 0.25 * (by_age + by_job + random.normal(size=by_age.shape))
    quality, leniency = random.normal(0, 0.4, items), random.normal(0, 0.3, users)

    user, item = np.divmod(random.choice(users * items, ratings, replace=False), items)
    liking = np.sum(taste[user] * has_genre[item], axis=1) + quality[item] + leniency[user]
    stars = np.round(3.2 + liking + random.normal(0, 0.5, ratings)).clip(1, 5)
    data = uj.io.index_ratings(
        {"user": user, "item": item, "rating": stars},
        {"id": np.arange(users), "age": age, "job": JOBS[job]},
        {"id": np.arange(items), "genres": ["|".join(GENRES[row]) for row in has_genre]},
    )
    train, test = uj.splits.cold_users(jax.random.key(0), data.ratings)
    return dataclasses.replace(data, ratings=train), test


def means_by(index: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The mean of each index's values, or of all values where it has none."""
    sums, counts = np.bincount(index, values, count), np.bincount(index, minlength=count)
    return np.where(counts > 0, sums / np.maximum(counts, 1), values.mean())


def errors(problem: Problem, seeds: int) -> pl.DataFrame:
    """Each predictor's test RMSE: the mean over seeds, and the worst."""
    (data, test), train = problem, problem[0].ratings
    predictions = {
        "global mean": [np.full(len(test), train.values.mean())],
        "user mean": [means_by(train.users, train.values, train.shape[0])[test.users]],
        "item mean": [means_by(train.items, train.values, train.shape[1])[test.items]],
    }
    for name, (core, options) in METHODS.items():
        fits = (uj.io.fit_recommender(jax.random.key(s), data, **options) for s in range(seeds))
        predictions[name] = [core.predict(fit.model, test.users, test.items) for fit in fits]
    rmse = [[uj.metrics.rmse(test.values, run) for run in runs] for runs in predictions.values()]
    return pl.DataFrame(
        {"predictor": list(predictions), "rmse": map(np.mean, rmse), "worst": map(np.max, rmse)}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds ratings/ml-latest-small")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results"))
    arguments = parser.parse_args()

    problems = {"Cold users, generated": cold_users()}
    if arguments.data:
        folder = arguments.data / "ratings" / "ml-latest-small"
        problems["Cold items, ml-latest-small"] = films(folder, cold=True)
        problems["Warm, ml-latest-small"] = films(folder, cold=False)
    else:
        print("skipping cold items: they need --data")
    figure, panels = uj.plot.new_figure(1, len(problems), panel=(5, 3), squeeze=False)
    for axes, (title, problem) in zip(panels[0], problems.items(), strict=True):
        table = errors(problem, arguments.seeds)
        print(f"\n{title}\n  {'':12}{'RMSE':>8}{'worst':>8}")
        for predictor, rmse, worst in table.rows():
            print(f"  {predictor:12}{rmse:8.4f}{worst:8.4f}")
        axes.bar_label(axes.barh(table["predictor"], table["rmse"]), fmt="%.3f", padding=3)
        axes.set(title=title, xlabel="test RMSE")
        axes.invert_yaxis()
    arguments.out.mkdir(parents=True, exist_ok=True)
    uj.plot.save_figure(arguments.out / "cold_start.png", figure)


if __name__ == "__main__":
    main()
