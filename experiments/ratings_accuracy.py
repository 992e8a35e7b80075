"""How well each solver predicts ratings and ranks items. Every fifth row of a file is a test row.

Settings are swept on validation rows taken from the training rows, never on the test rows.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import unsup_jax as uj
from unsup_jax.collaborative import Model, fit, interval, predict, recommend

KEY = jax.random.key(0)
FILES = ("ml-latest-small/ratings.csv", "movietweetings-100k/ratings.dat")


def rmse(model: Model, test: uj.Ratings) -> float:
    return uj.metrics.rmse(test.values, predict(model, test.users, test.items))


def ndcg(model: Model, test: uj.Ratings, **options: Any) -> float:
    users = np.unique(test.users)
    return uj.ranking.evaluate(recommend(model, users, 10, **options), test, users).ndcg


def swept(
    train: uj.Ratings, feedback: str, metric: Callable, direction: str, ranks: list[int]
) -> tuple[str, Model]:
    """ALS at the rank and λ that do best on validation rows, refitted on all training rows.

    More ratings call for a larger λ, so it is swept as a multiple of the default for those at hand.
    """
    fitting, validation = uj.splits.random(KEY, train)

    def fitted(key: jax.Array, ratings: uj.Ratings, rank: int, multiple: float) -> Model:
        options = {"method": "als", "feedback": feedback, "rank": rank}
        default = fit(key, ratings, **options, steps=1).regularization
        return fit(key, ratings, **options, regularization=multiple * float(default))

    def score(key: jax.Array, **setting: Any) -> dict[str, float]:
        return {"score": metric(fitted(key, fitting, **setting), validation)}

    runs = uj.sweep(score, KEY, rank=ranks, multiple=[0.7, 1.0, 1.4], static="rank", compiled=False)
    model = fitted(KEY, train, **runs.best("score", direction).setting)
    return f"swept: rank {model.rank}, λ {model.regularization:.1f}", model


def report(path: Path) -> None:
    ratings = uj.io.index_ratings(uj.io.read_table(path)).ratings
    train, test = uj.splits.by_mask(ratings, np.arange(len(ratings)) % 5 == 4)
    print(f"\n{path.parent.name:44}{'RMSE':>8}{'NDCG@10':>9}")

    def row(name: str, error: float | None, gain: float) -> None:
        print(f"  {name:42}{'' if error is None else f'{error:.4f}':>8}{gain:9.4f}", flush=True)

    models = {method: fit(KEY, train, method=method) for method in ("bayes", "als", "gradient")}
    name, model = swept(train, "explicit", rmse, "min", [16, 32])
    for method, fitted in (models | {f"als, {name}": model}).items():
        row(method, rmse(fitted, test), ndcg(fitted, test))
    row("bayes, listed by predicted rating", None, ndcg(models["bayes"], test, by="prediction"))

    clicks = train.replace(values=np.ones_like(train.values))
    for method in ("popularity", "neighbours", "ease", "bpr", "als", "blend"):
        model = fit(KEY, clicks, feedback="implicit", method=method)
        row(f"implicit {method}", None, ndcg(model, test))
    name, model = swept(clicks, "implicit", ndcg, "max", [64, 128])
    row(f"implicit als, {name}", None, ndcg(model, test))

    low, high = interval(models["bayes"], test.users, test.items)
    print(f"  90% intervals cover {np.mean((low <= test.values) & (test.values <= high)):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds ratings/")
    folder = parser.parse_args().data / "ratings"
    for name in FILES:
        report(folder / name)


if __name__ == "__main__":
    main()
