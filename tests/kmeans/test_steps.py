import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj
from tests.kmeans import reference
from unsup_jax.kmeans.tiles import list_selected

seeds = st.integers(0, 2**16)
jitted_assign = jax.jit(uj.kmeans.assign)


def scattered(seed, scale, offset, tightness):
    """Centroids in close pairs, and rows among them: the hard case for a matrix product."""
    generator = np.random.default_rng(seed)
    centres = np.repeat(generator.normal(size=(4, 5)), 2, axis=0)
    centroids = centres + tightness * generator.normal(size=(8, 5))
    rows = centres[generator.integers(8, size=700)] + tightness * generator.normal(size=(700, 5))
    return scale * (rows + offset), scale * (centroids + offset)


@given(
    seeds, st.integers(-40, 40), st.sampled_from([0, 1e3, 1e9]), st.sampled_from([1, 1e-3, 1e-6])
)
def test_assign_agrees_with_float64_at_any_scale(seed, exponent, offset, tightness):
    x, centroids = scattered(seed, 10.0**exponent, offset, tightness)
    for rows in (x, np.tile(x, (3, 1))):  # the first are few enough for NumPy
        expected = reference.assign(rows, centroids)
        np.testing.assert_array_equal(uj.kmeans.assign(rows, centroids), expected)


@given(seeds, st.integers(-8, 8), st.sampled_from([0, 1e3]), st.sampled_from([1, 1e-2, 1e-4]))
def test_traced_assign_finds_the_nearest_to_within_float32(seed, exponent, offset, tightness):
    x, centroids = (
        a.astype(np.float32) for a in scattered(seed, 10.0**exponent, offset, tightness)
    )
    squared = reference.squared_distances(x, centroids)
    chosen = squared[np.arange(len(x)), jitted_assign(x, centroids)]
    np.testing.assert_allclose(chosen, squared.min(1), rtol=1e-6)


@pytest.mark.parametrize("columns", [2, 5])
def test_traced_assign_is_exact_for_centroids_that_are_products(columns):
    centroids = (1e5 + 10 * np.arange(3.0)[:, None] * np.ones(columns)).astype(np.float32)
    assign = jax.jit(lambda x, thrice: uj.kmeans.assign(x, thrice * (1 / 3)))
    labels = assign(np.repeat(centroids, 100, axis=0), 3 * centroids + 1)
    np.testing.assert_array_equal(labels, np.repeat(np.arange(3), 100))


@given(seeds, st.floats(0, 1))
def test_list_selected_is_flatnonzero(seed, share):
    selected = np.random.default_rng(seed).random(1000) < share
    listed, count = jax.jit(list_selected)(selected)
    np.testing.assert_array_equal(np.asarray(listed)[:count], np.flatnonzero(selected))


@pytest.mark.parametrize("assign", [uj.kmeans.assign, jitted_assign])
def test_a_tie_goes_to_the_lowest_number(assign):
    labels = assign(np.array([[0.0], [1.0], [2.0]]), np.array([[2.0], [0.0], [0.0]]))
    assert labels.tolist() == [1, 0, 0]


def test_one_step_is_the_textbook_step():
    x, centroids = scattered(0, 1, 0, 1)
    updated = uj.kmeans.update(x, uj.kmeans.assign(x, centroids), 8)
    np.testing.assert_allclose(updated, reference.lloyd(x, centroids, 1), atol=1e-5)
    assert uj.kmeans.distortion(x, centroids) == pytest.approx(
        reference.inertia(x, centroids) / 700
    )
    assert uj.kmeans.distortion(x, updated) < uj.kmeans.distortion(x, centroids)


def test_update_moves_an_empty_cluster_to_the_worst_served_row():
    updated = uj.kmeans.update([[0.0], [1.0], [8.0]], [0, 0, 0], 2)
    np.testing.assert_allclose(updated, [[3], [8]])


def test_update_keeps_its_digits_over_a_million_rows():
    x = np.random.default_rng(0).random((10**6, 1), np.float32)
    mean = uj.kmeans.update(x, np.zeros(len(x), int), 1)
    np.testing.assert_allclose(mean[0], x.mean(0, np.float64), rtol=1e-6)


def test_the_gradient_of_distortion_pulls_centroids_to_their_means():
    x, centroids = np.array([[0.0], [2.0], [10.0]]), np.array([[0.0], [11.0]])
    gradient = jax.grad(uj.kmeans.distortion, argnums=1)(x, centroids)
    np.testing.assert_allclose(gradient, [[-4 / 3], [2 / 3]], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uj.kmeans.assign([[1.0, np.nan]], [[0.0, 0.0]]), "NaN at row 0, column 1"),
        (lambda: uj.kmeans.assign([[1.0]], [[0.0, 0.0]]), "1 columns"),
        (lambda: uj.kmeans.update([[1.0]], [3], 2), "between 0 and 1"),
        (lambda: uj.kmeans.update([[1.0]], [0, 0], 2), "labels must have shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
