"""Cosines, sparse rows and 16-bit floats."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse
from sklearn.metrics import calinski_harabasz_score

import unsup_jax as uj
from tests.kmeans import reference
from unsup_jax.kmeans import large, running

pytestmark = pytest.mark.xdist_group("kmeans-embeddings")

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
DIRECTIONS, TRUTH = reference.blobs(6 * np.eye(3, 8))
X = DIRECTIONS * RNG.lognormal(0, 2, (300, 1))
TOPICS = np.arange(200) % 4
TEXT = RNG.random((200, 3333)) * (
    RNG.random((200, 3333)) < 0.002 + 0.3 * (np.arange(3333) // 90 == TOPICS[:, None])
)


def unit(x):
    x = np.asarray(x, np.float64)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def spherical_lloyd(x, centroids, steps):
    for _ in range(steps):
        centroids = unit(reference.lloyd(unit(x), unit(centroids), 1))
    return centroids


def test_a_cosine_model_finds_directions_and_serves_them_after_loading(tmp_path):
    uj.save(tmp_path / "model.uj", uj.kmeans.fit(KEY, X, 3, metric="cosine"))
    model, expected = uj.load(tmp_path / "model.uj"), spherical_lloyd(X, 6 * np.eye(3, 8), 3)
    np.testing.assert_allclose(model.centroids, expected, atol=1e-5)
    distances = 1 - unit(X) @ expected.T
    np.testing.assert_allclose(uj.kmeans.distances(model, X), distances, atol=1e-5)
    np.testing.assert_allclose(
        [model.inertia, -uj.kmeans.score(model, X)], distances.min(1).sum(), 1e-4
    )
    many = np.tile(X, (20, 1)) * 1e25
    np.testing.assert_array_equal(uj.kmeans.predict(model, many), np.tile(TRUTH, 20))
    np.testing.assert_array_equal(jax.jit(uj.kmeans.predict)(model, X), TRUTH)


def test_every_way_to_fit_takes_cosines(monkeypatch):
    monkeypatch.setattr(large, "LOADED_NUMBERS", 0)
    chosen = uj.kmeans.choose_k(KEY, X, range(2, 7), metric="cosine").model
    streamed = uj.kmeans.fit(KEY, uj.parallel.Rows(X), 3, metric="cosine")
    batched = uj.kmeans.fit_minibatch(KEY, X, 3, metric="cosine", steps=20)
    for model in (chosen, streamed, batched):
        np.testing.assert_allclose(model.centroids, spherical_lloyd(X, np.eye(3, 8), 3), atol=0.01)
        assert model.metric == "cosine"


def test_a_row_of_zeros_has_no_cosine():
    model, x = uj.kmeans.fit(KEY, X, 3, metric="cosine"), X * (np.arange(300) != 17)[:, None]
    calls = [
        lambda x: uj.kmeans.fit(KEY, x, 3, metric="cosine"),
        lambda x: uj.kmeans.predict(model, x),
    ]
    for call in [*calls, lambda x: uj.kmeans.score(model, x)]:
        for rows in (x, sparse.csr_array(x)):
            with pytest.raises(ValueError, match="row 17 of x is all zeros"):
                call(rows)
    with pytest.raises(ValueError, match="only 2 distinct directions"):
        calls[0](np.array([[1, 0], [2, 0], [0, 3], [0, 7]]))


@pytest.mark.parametrize(
    "form", [sparse.csc_matrix, lambda x: BCOO.fromdense(jnp.asarray(x))], ids=["scipy", "bcoo"]
)
def test_sparse_rows_take_the_steps_of_dense_ones(form, monkeypatch):
    monkeypatch.setattr(running, "_shards", lambda *_: 2)
    x, starts, weights = form(TEXT), TEXT[[0, 4, 1, 2, 3]] / 3, np.arange(200) % 3
    model = uj.kmeans.fit(KEY, x, 5, init=starts, refine=False, max_steps=3, weights=weights)
    expected = reference.lloyd(TEXT.repeat(weights, 0), starts, 3)
    squared = reference.squared_distances(TEXT, expected)
    np.testing.assert_allclose(model.centroids, expected, atol=1e-5)
    np.testing.assert_array_equal(
        [model.labels, uj.kmeans.predict(model, x)], [squared.argmin(1)] * 2
    )
    np.testing.assert_allclose(uj.kmeans.distances(model, x) ** 2, squared, atol=1e-4)
    assert uj.kmeans.score(model, x, weights) == pytest.approx(-float(model.inertia), rel=1e-5)


def test_the_default_finds_the_topics_of_sparse_text():
    choice = uj.kmeans.choose_k(KEY, sparse.csr_array(TEXT), range(2, 7))
    np.testing.assert_array_equal(choice.model.labels, TOPICS)
    assert choice.scores.max() == pytest.approx(calinski_harabasz_score(TEXT, TOPICS), rel=1e-4)


def test_sorted_sparse_rows_keep_every_cluster():
    groups = np.arange(100_000) // 5000
    x = sparse.csr_array(
        (10 + RNG.random(100_000) / 10, (np.arange(100_000), groups)), (100_000, 30)
    )
    np.testing.assert_array_equal(uj.kmeans.fit(KEY, x, 20, refine=False).labels, groups)


def test_a_bcoo_can_be_an_argument_of_jit():
    options = {"init": TEXT[:4], "refine": False, "metric": "cosine"}
    model = jax.jit(lambda x: uj.kmeans.fit(KEY, x, 4, **options))(
        BCOO.fromdense(jnp.asarray(TEXT))
    )
    np.testing.assert_allclose(model.centroids, spherical_lloyd(TEXT, TEXT[:4], 5), atol=1e-5)


@pytest.mark.parametrize(("dtype", "metric"), [(np.float16, "euclidean"), (jnp.bfloat16, "cosine")])
def test_half_floats_cluster_as_their_values_do(dtype, metric):
    x = (100 * DIRECTIONS).astype(dtype)  # the squares overflow float16
    model = uj.kmeans.fit(KEY, x, 3, metric=metric, init=x[:3], refine=False, max_steps=4)
    lloyd = reference.lloyd if metric == "euclidean" else spherical_lloyd
    np.testing.assert_allclose(
        model.centroids, lloyd(x.astype(float), x[:3].astype(float), 4), 1e-5, 1e-5
    )
    np.testing.assert_array_equal(uj.kmeans.predict(model, x), model.labels)
