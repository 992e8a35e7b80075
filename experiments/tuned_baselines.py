"""The implicit default beside its own baselines, each tuned on validation rows, on your files.

    python experiments/tuned_baselines.py clicks.csv [more.csv ...]

A random fifth of a file's pairs is the test. Each baseline takes the setting that is best on a
fifth of the others, and is then fitted to all of those.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ratings_accuracy import FILES

import unsup_jax as uj

GRIDS = {
    "popularity": [{}],
    "neighbours": [{"neighbours": k, "regularization": r} for k in (20, 200) for r in (0, 10, 100)],
    "ease": [{"regularization": r} for r in (10, 30, 100, 300, 1000, 3000)],
    "als": [{"rank": k, "regularization": r} for k in (8, 64) for r in (5, 15, 45)],
    "bpr": [{"regularization": r} for r in (0.005, 0.02, 0.05)],
}


def tuned(method: str, key: jax.Array, train: uj.Ratings) -> uj.collaborative.Model:
    grid: dict[str, Any] = {str(each): {"method": method} | each for each in GRIDS[method]}
    found = uj.compare(key, uj.splits.random(key, train), grid, metrics=["ndcg"])
    best = found.table.sort("mean")["model"][-1]
    return uj.collaborative.fit(key, train, feedback="implicit", **grid[best])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="tables of users and items")
    parser.add_argument("--data", type=Path, help="adds the two sets of ratings in this folder")
    arguments = parser.parse_args()
    shared = [arguments.data / "ratings" / name for name in FILES] if arguments.data else []
    key, models = jax.random.key(0), {method: partial(tuned, method) for method in GRIDS}
    for path in [*arguments.files, *shared]:
        ratings = uj.io.index_ratings(uj.io.read_table(path)).ratings
        picks = ratings.replace(values=np.ones_like(ratings.values))
        split = uj.splits.by_mask(picks, np.random.default_rng(1).random(len(picks)) < 0.2)
        found = uj.compare(key, split, models | {"default": "default"}, metrics=["ndcg"])
        print(f"\n{path.name}\n{found}", flush=True)


if __name__ == "__main__":
    main()
