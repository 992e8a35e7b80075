import jax
import numpy as np
import polars as pl
import pytest
from sklearn.cluster import MiniBatchKMeans

import unsup_jax as uj
from unsup_jax.io.streams import open_rows
from unsup_jax.kmeans import fit_minibatch, large, minibatch_update
from unsup_jax.parallel import Rows

KEY, N, K = jax.random.key(0), 6000, 5
RNG = np.random.default_rng(0)
CENTRES = np.array([[0, 0], [12, 0], [0, 12], [12, 12], [30, 6]])
X = CENTRES[RNG.integers(K, size=N)] + RNG.normal(size=(N, 2))


@pytest.fixture(autouse=True)
def treat_as_large(monkeypatch):
    monkeypatch.setattr(large, "LOADED_NUMBERS", 0)
    monkeypatch.setattr(large, "HOST_ROWS", 1000)
    monkeypatch.setattr(large, "sample_size", lambda k: 200)


def textbook_lloyd(x, centroids, weights, steps):
    for step in range(steps + 1):
        squared = ((x[:, None] - centroids) ** 2).sum(-1)
        labels = squared.argmin(1)
        if step < steps:
            members = (labels == np.arange(len(centroids))[:, None]) * weights
            centroids = members @ x / members.sum(1, keepdims=True)
    return centroids, labels, weights @ squared.min(1)


@pytest.mark.parametrize("steps", [0, 1, 60])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_given_starts_follow_float64_lloyd(steps, offset):
    weights = np.arange(N) % 3
    centroids, labels, inertia = textbook_lloyd(X, X[:K], weights, steps)
    options = {"init": X[:K] + offset, "refine": False, "max_steps": steps, "weights": weights}
    model = uj.kmeans.fit(KEY, Rows(X + offset), K, **options)
    np.testing.assert_allclose(np.asarray(model.centroids, float) - offset, centroids, atol=1e-4)
    np.testing.assert_array_equal(model.labels, labels)
    assert model.inertia == pytest.approx(inertia, 1e-5)
    assert model.converged == (steps == 60)


@pytest.mark.parametrize("kind", ["memmap", "npy", "parquet"])
def test_a_file_gives_the_in_memory_result(kind, tmp_path):
    np.save(tmp_path / "x.npy", X)
    pl.DataFrame(X).write_parquet(tmp_path / "x.parquet")
    memmap = np.load(tmp_path / "x.npy", mmap_mode="r")
    model = uj.kmeans.fit(KEY, memmap if kind == "memmap" else open_rows(tmp_path / f"x.{kind}"), K)
    expected = uj.kmeans.fit(KEY, X, K)
    np.testing.assert_array_equal(model.labels, expected.labels)
    np.testing.assert_allclose(model.centroids, expected.centroids, atol=1e-4)
    assert model.distortion == pytest.approx(float(expected.distortion), 1e-5)
    assert jax.tree.structure(model) == jax.tree.structure(expected)


def test_a_small_file_is_simply_read(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "LOADED_NUMBERS", X.size)
    np.save(tmp_path / "x.npy", X)
    model = uj.kmeans.fit(KEY, open_rows(tmp_path / "x.npy"), K)
    np.testing.assert_array_equal(model.centroids, uj.kmeans.fit(KEY, X, K).centroids)


def test_the_sample_keeps_a_tiny_far_cluster_and_the_total_weight():
    x = X.copy()
    x[4000:4002] = 5000
    sample, weights = large._representatives(KEY, Rows(x), 400)
    assert (sample == 5000).all(1).sum() == 2 and len(sample) < 500
    assert weights.sum() == pytest.approx(N, rel=0.2)


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_values_beyond_float32s_squares(scale):
    model = uj.kmeans.fit(KEY, Rows(X * scale), K, init=CENTRES * scale, refine=False)
    np.testing.assert_allclose(np.asarray(model.centroids, float) / scale, CENTRES, atol=0.2)


def test_an_empty_cluster_is_relocated_or_dropped():
    options = {"init": CENTRES[[0, 1, 2, 3, 3]], "refine": False}
    relocated = uj.kmeans.fit(KEY, Rows(X), K, **options)
    np.testing.assert_allclose(np.sort(relocated.centroids, 0), np.sort(CENTRES, 0), atol=0.2)
    dropped = uj.kmeans.fit(
        KEY, Rows(X), K, **options | {"init": [*CENTRES[:4], [99, 99]]}, empty="drop"
    )
    assert len(dropped.centroids) == len(set(dropped.labels)) == 4


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.resize(CENTRES[:4], (N, 2)), {}, "k is 5, but x has only 4 distinct rows"),
        (X[:3], {}, "number of rows, 3, but is 5"),
        (X, {"weights": -np.ones(N)}, "every weight must be at least 0"),
        (X, {"weights": np.zeros(N)}, "no row has a weight above 0"),
        (X, {"init": np.ones((K, 3))}, "init must have shape"),
        (np.where(np.arange(N)[:, None] == 5555, np.inf, X), {}, "infinity at row 5555"),
    ],
)
def test_bad_input_is_refused(x, options, message):
    with pytest.raises(ValueError, match=message):
        uj.kmeans.fit(KEY, Rows(x), K, **options)


def test_a_minibatch_step_is_a_running_mean():
    centroids, masses = minibatch_update(
        np.float32([[0], [10], [99]]), np.float32([2, 0, 0]), np.float32([[3], [8], [9]])
    )
    assert centroids.ravel().tolist() == [1, 8.5, 99] and masses.tolist() == [3, 2, 0]


def test_minibatch_does_as_well_as_scikit_learn_on_sorted_rows_far_from_zero():
    x = X[np.argsort(X[:, 0])]
    model = fit_minibatch(KEY, x + 1.7e9, K, steps=40)
    peer = MiniBatchKMeans(K, n_init=3, random_state=0).fit(x)
    assert model.inertia <= 1.002 * peer.inertia_
    np.testing.assert_array_equal(model.labels, uj.kmeans.predict(model, x + 1.7e9))
