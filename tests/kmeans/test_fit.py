import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris

import unsup_jax as uj
from tests.kmeans import reference

pytestmark = pytest.mark.xdist_group("kmeans-fit")  # the tests share compiled programs

KEY = jax.random.key(0)
X, TRUTH = reference.blobs([[0, 0], [12, 0], [0, 12]])


@pytest.fixture
def unoptimised():
    """For a test of logic, not rounding, that has a program of its own: it compiles sooner."""
    jax.config.update("jax_disable_most_optimizations", True)


def from_starts(x, starts, **options):
    return uj.kmeans.fit(KEY, x, len(starts), init=starts, refine=False, **options)


@pytest.mark.parametrize("k", [7, 130])  # with many centroids the fastest are measured apart
def test_pruned_steps_follow_plain_lloyd(k):
    x = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    for steps in (0, 1, 5, 25):
        model, expected = from_starts(x, x[:k], max_steps=steps), reference.lloyd(x, x[:k], steps)
        np.testing.assert_allclose(model.centroids, expected, atol=1e-5)
        np.testing.assert_array_equal(model.labels, reference.assign(x, expected))
        assert model.inertia == pytest.approx(reference.inertia(x, expected), rel=1e-5)


def test_sums_that_follow_only_the_moved_rows_match_plain_lloyd():
    generator = np.random.default_rng(0)
    x, _ = reference.blobs(generator.normal(0, 2, (8, 64)), rows_each=2100)
    weights, starts = generator.integers(0, 3, len(x)), x[[0, 1, 2, -1, -2]]
    model = from_starts(x, starts, weights=weights, max_steps=6)
    expected = reference.lloyd(np.repeat(x, weights, axis=0), starts, 6)
    np.testing.assert_allclose(model.centroids, expected, atol=1e-4)


@given(st.integers(0, 2**16), st.integers(-30, 30), st.sampled_from([0, 1e4, 1e10]))
def test_a_fit_is_a_fixed_point_at_any_scale(seed, exponent, offset):
    x = 10.0**exponent * (np.random.default_rng(seed).normal(size=X.shape) + offset)
    model = uj.kmeans.fit(jax.random.key(seed), x, 3)
    assert model.converged
    np.testing.assert_array_equal(model.labels, reference.assign(x, model.centroids))
    assert float(model.inertia) == pytest.approx(reference.inertia(x, model.centroids), 1e-4, 0)
    moved = reference.lloyd(x, model.centroids, 1) - np.asarray(model.centroids)
    assert np.abs(moved).max() < 1e-4 * 10.0**exponent


def test_the_default_beats_many_restarts_of_scikit_learn(unoptimised):
    x, _ = reference.blobs(np.random.default_rng(0).uniform(0, 60, (40, 2)), rows_each=20)
    assert uj.kmeans.fit(KEY, x, 40).inertia < KMeans(40, n_init=20, random_state=0).fit(x).inertia_


def test_high_effort_finds_the_proven_optimum_of_iris():
    twice = np.tile(load_iris().data, (2, 1))  # to share the program of X
    assert uj.kmeans.fit(KEY, twice, 10, effort=30).inertia / 2 == pytest.approx(25.834, rel=1e-3)


def test_small_tables_share_a_program(compilations):
    uj.kmeans.fit(KEY, X, 3)
    with compilations() as seen:
        model = uj.kmeans.fit(KEY, np.c_[X, X][:-7], 4)
    assert (model.centroids.shape, model.labels.shape, seen) == ((4, 4), (293,), [])


def test_the_textbook_procedure_keeps_the_best_of_every_restart(unoptimised):
    seen = []
    options = {"init": "random", "refine": False, "restarts": 100}
    model = uj.kmeans.fit(KEY, X, 3, **options, progress=lambda *done: seen.append(done))
    assert model.restart_distortions.shape == (100,)
    assert model.distortion == np.min(model.restart_distortions)
    assert np.max(model.restart_distortions) > 2 * model.distortion
    np.testing.assert_array_equal(model.labels, TRUTH)
    assert seen[-1][0] == seen[-1][1]


def test_the_accelerator_layout_gives_the_same_fit(unoptimised):
    with uj.parallel.schedule("accelerator"):
        model = uj.kmeans.fit(KEY, X[:-1], 3, restarts=5)
    np.testing.assert_array_equal(model.labels, TRUTH[:-1])
    np.testing.assert_allclose(model.restart_distortions, model.distortion, rtol=1e-5)


def test_a_large_fit_searches_a_sample_but_keeps_a_tiny_distant_cluster(unoptimised):
    x, truth = reference.blobs([[0, 0], [20, 0]], rows_each=100_000)
    x[-2:], truth[-2:] = [[0, 3000], [0, 3001]], 2
    model = uj.kmeans.fit(KEY, x, 3)
    np.testing.assert_array_equal(model.labels, truth)
    assert model.inertia == pytest.approx(reference.inertia(x, model.centroids), rel=1e-5)


def test_shifted_float32_blobs_cluster_as_unshifted_ones():
    shifted = (X + 10_000).astype(np.float32)
    expected = uj.kmeans.fit(KEY, shifted - np.float32(10_000), 3)
    for fit in (uj.kmeans.fit, jax.jit(uj.kmeans.fit, static_argnums=2)):
        model = fit(KEY, shifted, 3)
        np.testing.assert_array_equal(model.labels, TRUTH)
        assert model.inertia == pytest.approx(float(expected.inertia), rel=1e-5)


@pytest.mark.parametrize("first_group", [1.7e9 - 10, 0])
def test_timestamps_ten_apart_are_told_apart_also_after_loading(first_group, tmp_path):
    x, truth = reference.blobs([[first_group, 0], [1.7e9, 0], [1.7e9 + 10, 0]], spread=0.5)
    model = uj.kmeans.fit(KEY, x, 3)
    uj.save(tmp_path / "model.uj", model)
    np.testing.assert_array_equal(model.labels, truth)
    np.testing.assert_array_equal(uj.kmeans.predict(uj.load(tmp_path / "model.uj"), x), truth)
    assert uj.kmeans.score(model, x) == pytest.approx(-reference.inertia(x, model.centroids), 1e-4)
    expected = np.sqrt(reference.squared_distances(x, model.centroids))
    np.testing.assert_allclose(uj.kmeans.distances(model, x), expected, rtol=1e-3)


def test_tight_clusters_are_found_beside_a_distant_one():
    x, truth = reference.blobs([[0, 0], [0.01, 0], [1000, 0]], spread=1e-3)
    x = x.astype(np.float32)
    for fit in (uj.kmeans.fit, jax.jit(uj.kmeans.fit, static_argnums=2)):
        np.testing.assert_array_equal(fit(KEY, x, 3).labels, truth)


def test_as_many_clusters_as_distinct_rows_fit_exactly():
    model = uj.kmeans.fit(KEY, X[100 * TRUTH], 3)
    np.testing.assert_array_equal(model.labels, TRUTH)
    assert model.inertia < 1e-20


def test_equal_starts_end_with_every_cluster_in_use():
    model = from_starts(X, X[[0, 0, 0]])
    assert reference.inertia(X, model.centroids) == pytest.approx(
        float(uj.kmeans.fit(KEY, X, 3).inertia)
    )


def test_an_empty_cluster_can_be_dropped(unoptimised):
    starts = np.array([[0, 0], [500, 500], [12, 0]])
    model = from_starts(X, starts, empty="drop")
    np.testing.assert_allclose(model.centroids, reference.lloyd(X, starts[[0, 2]], 30), atol=1e-5)
    traced = jax.jit(lambda x: from_starts(x, starts, empty="drop"))(X)
    assert traced.active.tolist() == [True, True, False]
    np.testing.assert_array_equal(uj.kmeans.predict(traced, X), model.labels)


def test_a_weightless_row_of_a_dropped_cluster_gets_the_nearest_that_remains():
    x, weights = np.vstack([X, [500, 0]]), np.append(np.ones(len(X)), 0)
    model = from_starts(x, np.array([[0, 0], [500, 0], [12, 0]]), empty="drop", weights=weights)
    np.testing.assert_array_equal(model.labels, reference.assign(x, model.centroids))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frames_columns_are_found_by_name(frame, tmp_path):
    uj.save(tmp_path / "model.uj", uj.kmeans.fit(KEY, frame({"a": X[:, 0], "b": X[:, 1]}), 3))
    model = uj.load(tmp_path / "model.uj")
    labels = uj.kmeans.predict(model, frame({"b": X[:, 1], "c": TRUTH, "a": X[:, 0]}))
    np.testing.assert_array_equal(labels, TRUTH)
    with pytest.raises(ValueError, match=r"lacks columns .*: a"):
        uj.kmeans.score(model, frame({"b": X[:, 1], "c": TRUTH}))


def test_pixels_cluster_as_floats():
    pixels = np.clip(15 * X + 40, 0, 255).astype(np.uint8)
    model, expected = uj.kmeans.fit(KEY, pixels, 3), uj.kmeans.fit(KEY, pixels.astype(float), 3)
    np.testing.assert_array_equal(model.centroids, expected.centroids)
    np.testing.assert_array_equal(uj.kmeans.predict(model, pixels), expected.labels)


def test_a_weight_repeats_a_row_or_leaves_it_out():
    x, weights = X.copy(), np.resize([3, 0, 1], len(X))
    x[1] = 1e3  # weighs nothing, so it must not win a centroid
    repeated = np.repeat(x, weights, axis=0)
    model, expected = uj.kmeans.fit(KEY, x, 3, weights=weights), KMeans(3, n_init=5).fit(repeated)
    assert model.inertia == pytest.approx(expected.inertia_, rel=1e-5)
    assert model.distortion == pytest.approx(expected.inertia_ / len(repeated), rel=1e-5)


def test_float64_is_used_when_jax_has_it_on():
    with jax.enable_x64():
        model = uj.kmeans.fit(KEY, X, 3)
        assert model.centroids.dtype == np.float64
        np.testing.assert_allclose(model.centroids, reference.lloyd(X, X[::100], 9), atol=1e-12)


def test_under_jit_faults_come_back_in_the_status():
    fit = jax.jit(uj.kmeans.fit, static_argnums=2)
    x = X.astype(np.float32)
    assert not fit(KEY, x, 3).failed
    assert fit(KEY, np.where(x == x[5, 0], np.nan, x), 3).failed
    assert fit(KEY, np.ones_like(x), 3).failed


def test_a_new_number_of_rows_compiles_nothing_in_predict(compilations):
    model = uj.kmeans.fit(KEY, X, 3)
    many = np.tile(X, (54, 1))
    uj.kmeans.predict(model, many)
    with compilations() as seen:
        labels = [uj.kmeans.predict(model, many[:n])[-1] for n in (1, 12_150, 15_299)]
    assert (labels, seen) == ([0, 1, 2], [])


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, 1.7e9)])
def test_many_rows_are_served_wherever_they_begin_in_memory(dtype, offset):
    numbers = (np.random.default_rng(0).normal(size=150_020) + offset).astype(dtype)
    model = uj.kmeans.Model(numbers[:20].reshape(4, 5), *[None] * 8)
    for start in (0, 1, 7, 15):
        x = numbers[start : start + 150_000].reshape(-1, 5)
        expected = reference.assign(x, model.centroids)
        np.testing.assert_array_equal(uj.kmeans.predict(model, x), expected)
        inertia = reference.inertia(x, model.centroids)
        assert uj.kmeans.score(model, x) == pytest.approx(-inertia, rel=1e-6)
    x[20_000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 20000, column 3"):
        uj.kmeans.score(model, x)


@pytest.mark.parametrize(
    ("x", "k", "options", "message"),
    [
        (np.resize(np.arange(9.0), (90, 1)), 10, {}, "k is 10, but x has only 9 distinct rows"),
        (X[:4], 5, {}, "4, but is 5"),
        (X, 0, {}, "300, but is 0"),
        (X, 2.5, {}, "k must be a whole number"),
        (X[0], 1, {}, r"shape \(rows, columns\)"),
        (X[:0], 1, {}, "empty"),
        ([[1.0], [np.inf]], 1, {}, "infinity at row 1"),
        ([["a"], ["b"]], 1, {}, "numbers"),
        (X, 3, {"init": X[:2]}, "init must have shape"),
        (X, 3, {"init": "best"}, "init must be one of"),
        (X, 3, {"weights": -np.ones(300)}, "weight must be at least 0"),
        (X, 3, {"weights": np.zeros(300)}, "0 distinct rows with a weight above 0"),
        (X, 3, {"restarts": 0}, "restarts"),
    ],
)
def test_bad_input_is_named(x, k, options, message):
    with pytest.raises(ValueError, match=message):
        uj.kmeans.fit(KEY, x, k, **options)
