"""More rows than the sample: in memory, in files and traced."""

import jax
import numpy as np
import polars as pl
import pytest

import unsup_jax as uj
from unsup_jax.anomaly import log_density
from unsup_jax.io.streams import open_rows

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs
OPTIONS = {"components": 2, "restarts": 1}


@pytest.fixture(scope="module")
def large(draw, tmp_path_factory):
    """Sorted by cluster, so that a fit on the first rows alone would be wrong."""
    x = draw(24_000) + 12 * (np.arange(24_000) > 20_000)[:, None]
    folder = tmp_path_factory.mktemp("rows")
    np.save(folder / "x.npy", x)
    pl.DataFrame(x).write_parquet(folder / "x.parquet", row_group_size=5000)
    return x, folder


def test_files_give_the_in_memory_result(fit, large, method):
    x, folder = large
    expected = fit(x, method, **OPTIONS)
    for rows in (np.load(folder / "x.npy", mmap_mode="r"), open_rows(folder / "x.parquet")):
        model = fit(rows, method, **OPTIONS)
        assert model.log_epsilon == expected.log_epsilon
        np.testing.assert_array_equal(log_density(model, x[::99]), log_density(expected, x[::99]))


def test_every_row_counts_and_a_file_can_be_scored(fit, large):
    x, folder = large
    model = fit(x, "full")
    np.testing.assert_allclose(model.covariances[0], np.cov(x.T, bias=True), 1e-9)
    streamed = log_density(model, open_rows(folder / "x.parquet"))
    np.testing.assert_allclose(streamed, log_density(model, x), 1e-9)


def test_robust_is_consistent_for_the_majority(fit, large):
    x = large[0]
    covariance = fit(x, "robust", **OPTIONS).covariances[0]
    np.testing.assert_allclose(covariance, np.cov(x[:20_000].T), 0.06, 0.02)


def test_robust_is_hardly_widened_by_anomalies_just_outside_the_cloud(fit):
    x = np.random.default_rng(0).normal(size=(24_000, 3))
    x[::10, 0] += 4.5
    variances = fit(x, "robust", **OPTIONS).covariances[0].diagonal()
    np.testing.assert_allclose(variances, 1, atol=0.05)


def test_em_on_the_host_equals_em_under_jit(fit, large):
    x, steps = large[0], []
    plain = fit(x, "mixture", progress=lambda *step: steps.append(step), **OPTIONS)
    traced = jax.jit(lambda x: fit(x, "mixture", **OPTIONS))(x)
    np.testing.assert_allclose(traced.covariances, plain.covariances, 1e-3, 1e-4)
    assert steps[-1] == (100, 100)


def test_a_low_rate_is_measured_on_more_rows(fit, draw):
    model = fit(draw(400_000), "full", false_alarm_rate=2e-4)
    assert 1e-4 < uj.anomaly.predict(model, draw(400_000, seed=1)).mean() < 3e-4


@pytest.mark.parametrize("method", ["ensemble", "full"])
def test_infinity_is_refused_and_a_gap_accepted_wherever_it_is(fit, large, method):
    for row in range(20_000, 20_004):
        x = large[0].copy()
        x[row, 2] = np.inf
        with pytest.raises(ValueError, match=f"infinity at row {row}, column 2"):
            fit(x, method, **OPTIONS)
    x[row, 2] = np.nan
    expected = fit(large[0], method, **OPTIONS).log_epsilon
    assert fit(x, method, **OPTIONS).log_epsilon == pytest.approx(expected, abs=0.5)
