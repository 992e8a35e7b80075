"""Float64 data under a trace, and outliers that would swamp a sum."""

import jax
import numpy as np
import pytest

import unsup_jax as uj
from tests.kmeans import reference

pytestmark = pytest.mark.xdist_group("kmeans-fit")

KEY = jax.random.key(0)
NEAR, TRUTH = reference.blobs([[0, 0], [12, 0], [0, 12]])
FAR = {"coordinates": 0.05 * NEAR + [5e5, 5.4e6], "times": NEAR + np.array([1.7e9, 0])}


@pytest.mark.parametrize("x", FAR.values(), ids=FAR)
def test_data_that_a_trace_closes_over_gives_the_eager_answer(x):
    def fit(key):
        model = uj.kmeans.fit(key, x, 3)
        return model, uj.kmeans.predict(model, x), uj.kmeans.score(model, x)

    expected = reference.lloyd(x, x[::100], 1)
    model, predicted, score = jax.jit(fit)(KEY)
    np.testing.assert_allclose(model.centroids, expected, rtol=0, atol=1e-4)
    np.testing.assert_array_equal([model.labels, predicted], [TRUTH, TRUTH])
    np.testing.assert_allclose([model.inertia, -score], reference.inertia(x, expected), rtol=1e-4)
    assert not model.failed


def test_a_sweep_keeps_those_digits():
    x = FAR["coordinates"]
    model = (
        uj.sweep(lambda key: uj.kmeans.fit(key, x, 3), KEY, seeds=2).best("inertia", "min").output
    )
    np.testing.assert_allclose(model.centroids, reference.lloyd(x, x[::100], 1), rtol=0, atol=1e-4)


@pytest.mark.parametrize("x", [*FAR.values(), 1.7e9 + 30 * NEAR], ids=[*FAR, "collapsed"])
def test_an_argument_that_float32_cannot_resolve_fails(x):
    assert jax.jit(uj.kmeans.fit, static_argnums=2)(KEY, x, 3).failed


def test_outliers_that_pass_through_a_cluster_leave_no_trace_in_its_mean():
    x = np.tile(np.float32([[3, 3], [-3, -3]]), (2**18, 1))
    x[[0, 2]] = [1e12, -1e12], [-1e12, 1e12]
    starts = np.float32([[3, 3], [-3, -3], [2.1e12, -2.1e12], [-2.1e12, 2.1e12]])
    fit = jax.jit(lambda x: uj.kmeans.fit(KEY, x, 4, init=starts, refine=False))
    model = fit(x)
    np.testing.assert_allclose(np.sort(model.centroids[:, 0]), [-1e12, -3, 3, 1e12], rtol=1e-5)
    assert not model.failed
