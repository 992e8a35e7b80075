"""Product quantisation: one k-means for each subspace, by `vmap`, beside faiss."""

import argparse

import jax
import numpy as np
from benchmarks.harness import Side, compare, peer
from benchmarks.workloads import embeddings

import unsup_jax as uj

CODES = 256

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=20_000)
parser.add_argument("--columns", type=int, default=64)
parser.add_argument("--subspaces", type=int, default=16)
options = parser.parse_args()
x, count = embeddings(options.rows, options.columns, 200), options.subspaces
pieces = x.reshape(len(x), count, -1).swapaxes(0, 1)
keys = jax.random.split(jax.random.key(0), count)


@jax.jit
@jax.vmap
def codebooks(key: jax.Array, piece: jax.Array) -> jax.Array:
    return uj.kmeans.fit(key, piece, CODES, restarts=1, refine=False, max_steps=25).centroids


def ours() -> np.ndarray:
    """One program uses one core of a CPU, so each core takes some of the subspaces."""
    shares = np.array_split(np.arange(count), min(uj.parallel.core_count(), count))
    return np.concatenate(uj.parallel.map_threads(lambda i: codebooks(keys[i], pieces[i]), shares))


def theirs() -> np.ndarray:
    quantiser = faiss.ProductQuantizer(x.shape[1], count, 8)  # 25 steps as well
    quantiser.train(x)
    return faiss.vector_to_array(quantiser.centroids).reshape(count, CODES, -1)


def error(books: np.ndarray) -> float:
    return sum(map(uj.kmeans.distortion, pieces, books))


peers = [Side("faiss", theirs, error)] if (faiss := peer("faiss")) else []
compare(
    "Training (quality: squared error of a row)", Side("unsup_jax", ours, error), *peers, repeats=2
)
