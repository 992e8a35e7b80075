"""k-means beside scikit-learn, faiss and bkmeans: same work, serving, embeddings, text, quality."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import jax
import numpy as np
import workloads
from harness import Side, compare, peer
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import TfidfTransformer

import unsup_jax as uj

KEY = jax.random.key(0)
STEPS = 20
SHAPES = [(5000, 2, 15, 100), (20_000, 16, 26, 50), (200_000, 32, 64, 4), (100_000, 128, 1024, 1)]
RANGES = (2000, 2, 2, 1), (500_001, 769, 2001, 101)
MOST_WORK = 1.5e10
QUALITY = [
    ("a3.data.gz", 50),
    ("birch1.data.gz", 100),
    ("tsplib1060.csv", 50),
    ("tsplib1060.csv", 100),
    ("image.csv", 50),
    ("letter.csv", 26),
]


def blobs(n: int, d: int, k: int) -> np.ndarray:
    x, _ = make_blobs(n, d, centers=k, cluster_std=1 if d == 2 else 6, random_state=0)
    return x.astype(np.float32)


def drawn_shapes(seed: int, count: int) -> list[tuple[int, ...]]:
    """n, d, k and restarts, each log-uniform. Shapes that take a peer many seconds are redrawn."""
    generator, shapes = np.random.default_rng(seed), []
    while len(shapes) < count:
        n, d, k, restarts = np.exp(generator.uniform(*np.log(RANGES))).astype(int).tolist()
        if 10 * k <= n and n * (d + 10) * (k + 10) * restarts <= MOST_WORK:
            shapes.append((n, d, k, restarts))
    return shapes


def same_work(n: int, d: int, k: int, restarts: int) -> float:
    """Our speed over the fastest peer's, for random starts and at most 20 steps."""
    x = blobs(n, d, k)
    options = {"init": "random", "n_init": restarts, "max_iter": STEPS, "tol": 0, "random_state": 0}

    def ours() -> float:
        return uj.kmeans.fit(
            KEY, x, k, init="random", refine=False, restarts=restarts, max_steps=STEPS, tol=0
        ).inertia

    peers = [Side("scikit-learn", lambda: KMeans(k, **options).fit(x).inertia_, float)]
    if intel := peer("sklearnex.cluster"):
        peers.append(Side("sklearnex", lambda: intel.KMeans(k, **options).fit(x).inertia_, float))
    if faiss := peer("faiss"):  # on a few columns it is far behind, and runs once
        model = faiss.Kmeans(
            d, k, niter=STEPS, nredo=restarts, max_points_per_centroid=n, min_points_per_centroid=1
        )
        peers.append(Side("faiss", lambda: model.train(x), float, repeats=int(d > 4)))
    title = f"Same work: n = {n}, d = {d}, k = {k}, {restarts} restarts (quality: inertia)"
    timings = compare(title, Side("unsup_jax", ours, float), *peers, repeats=3)
    return min(timings[side.name].warm for side in peers) / timings["unsup_jax"].warm


def serving(n: int, d: int, k: int) -> None:
    x = blobs(n, d, k)
    ours, theirs = (
        uj.kmeans.fit(KEY, x[:10_000], k, refine=False),
        KMeans(k, random_state=0).fit(x[:10_000]),
    )
    for name in ("predict", "score"):
        compare(
            f"{name}: {n:,} x {d}, k = {k}",
            Side("unsup_jax", partial(getattr(uj.kmeans, name), ours, x)),
            Side("scikit-learn", partial(getattr(theirs, name), x)),
        )


def cosines(n: int, d: int, k: int) -> None:
    x = workloads.embeddings(n, d, 2 * k, seed=1)

    def objective(centroids: np.ndarray) -> float:
        return 1 - (x @ np.asarray(centroids).T).max(1).mean()

    def spherical() -> np.ndarray:
        model = faiss.Kmeans(d, k, spherical=True, nredo=3)
        model.train(x)
        return model.centroids

    peers = [Side("faiss, 3 restarts", spherical, objective)] if (faiss := peer("faiss")) else []
    ours = Side("unsup_jax", lambda: uj.kmeans.fit(KEY, x, k, metric="cosine").centroids, objective)
    compare(f"Cosine defaults: {n:,} x {d}, k = {k} (quality: 1 - cosine)", ours, *peers, repeats=2)


def text(n: int, d: int, k: int, words: int) -> None:
    """TF-IDF of Zipf-distributed words, of which each document's topic picks three in ten."""
    generator = np.random.default_rng(1)
    rows = np.arange(n).repeat(generator.poisson(words, n) + 1)
    shifts = generator.integers(d, size=k)[generator.integers(k, size=n)][rows]
    ranks = (d ** generator.random(len(rows))).astype(int) - 1
    columns = (ranks + shifts * (generator.random(len(rows)) < 0.3)) % d
    counts = csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (n, d))
    x = TfidfTransformer().fit_transform(counts)
    starts = x[:k].toarray()
    options = {"init": starts, "refine": False, "max_steps": STEPS}
    compare(
        f"Sparse, same starts: {n:,} x {d:,}, {x.nnz:,} entries, k = {k} (quality: inertia)",
        Side("unsup_jax", lambda: uj.kmeans.fit(KEY, x, k, **options).inertia, float),
        Side(
            "scikit-learn",
            lambda: KMeans(k, init=starts, max_iter=STEPS, tol=0).fit(x).inertia_,
            float,
        ),
        repeats=2,
    )


def quality(path: Path, k: int) -> None:
    table = uj.io.read_table(path)
    x = table.numbers(table.columns)
    hundred = KMeans(k, n_init=100, random_state=0)
    peers = [Side("scikit-learn n_init=100", lambda: hundred.fit(x).inertia_, float, repeats=0)]
    if breathing := peer("bkmeans"):
        fresh = partial(breathing.BKMeans, n_clusters=k, random_state=0)  # a fit changes the object
        peers.append(Side("bkmeans", lambda: fresh().fit(x).inertia_, float))
    ours = Side("unsup_jax", lambda: uj.kmeans.fit(KEY, x, k).inertia, float)
    compare(f"Defaults: {path.name}, k = {k} (quality: inertia)", ours, *peers, repeats=3)


if __name__ == "__main__":
    parts = ["fixed", "drawn", "serving", "cosine", "sparse", "quality"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with clustering/, for the quality table"
    )
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--seed", type=int, default=1, help="of the drawn shapes")
    parser.add_argument("--shapes", type=int, default=16, help="how many to draw")
    options = parser.parse_args()
    for part, shapes in {
        "fixed": SHAPES,
        "drawn": drawn_shapes(options.seed, options.shapes),
    }.items():
        if part in options.only:
            ratios = [same_work(*shape) for shape in shapes]
            print("\nOver the fastest peer:", *(f"{ratio:.1f}x" for ratio in ratios))
            print(f"Geometric mean: {statistics.geometric_mean(ratios):.1f}x")
    if "serving" in options.only:
        serving(1_000_000, 32, 64)
        serving(300_000, 24, 16)
    if "cosine" in options.only:
        cosines(60_000, 384, 128)
        cosines(80_000, 96, 400)
        cosines(30_000, 768, 30)
    if "sparse" in options.only:
        text(40_000, 30_000, 50, 95)
        text(60_000, 8_000, 20, 40)
    for name, k in QUALITY if options.data and "quality" in options.only else []:
        quality(options.data / "clustering" / name, k)
