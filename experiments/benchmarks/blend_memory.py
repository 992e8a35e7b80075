"""The implicit default's time and peak memory on several copies of Gowalla.

Each copy has users and places of its own, so ten have a hundred times the users × items.
"""

import argparse
import resource
import time
from pathlib import Path

import jax
import numpy as np

import unsup_jax as uj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="holds ratings/gowalla")
parser.add_argument("--copies", type=int, default=10)
parser.add_argument("--lists", type=int, default=1000, help="how many users get one")
options = parser.parse_args()

table = uj.io.read_table(options.data / "ratings" / "gowalla" / "train.csv.gz")
pairs = table.numbers(table.columns[:2]).astype(np.int32)
pairs = np.vstack([pairs + copy * (pairs.max(0) + 1) for copy in range(options.copies)])
picks = uj.Ratings.from_arrays(*pairs.T)

began = time.perf_counter()
model = uj.collaborative.fit(jax.random.key(0), picks, feedback="implicit")
fitted = time.perf_counter()
uj.collaborative.recommend(model, np.arange(min(options.lists, picks.shape[0])), 20)
print(f"{picks.shape}: fit {fitted - began:.0f} s, lists {time.perf_counter() - fitted:.0f} s")
print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
