"""Log-densities against scipy in float64, with transforms and missing values."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import unsup_jax as uj
from unsup_jax.anomaly import gaussian_log_density, log_density, predict, score

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs


def scipy_mixture(model, x, present=slice(None)):
    parts = [
        np.log(weight)
        + stats.multivariate_normal(mean[present], cov[present][:, present]).logpdf(x)
        for weight, mean, cov in zip(model.weights, model.means, model.covariances, strict=True)
        if weight > 0
    ]
    return special.logsumexp(parts, axis=0)


def test_a_narrow_gaussian_in_100_dimensions_does_not_overflow():
    arguments = np.zeros(100), np.zeros(100), 0.01 * np.eye(100)
    assert gaussian_log_density(*arguments) == pytest.approx(138.36, abs=0.005)
    assert jax.jit(gaussian_log_density)(*arguments) == pytest.approx(138.36, abs=0.005)


def test_gaussian_log_density_matches_scipy_and_has_its_gradient(draw):
    x = draw()
    mean, cov = x.mean(0), np.cov(x.T)
    expected = stats.multivariate_normal(mean, cov).logpdf(x)
    np.testing.assert_allclose(gaussian_log_density(x, mean, cov), expected, 1e-10)
    expected = stats.norm(mean, x.std(0)).logpdf(x).sum(1)
    np.testing.assert_allclose(gaussian_log_density(x, mean, x.var(0)), expected, 1e-10)
    gradient = jax.grad(gaussian_log_density)(x[0], mean, cov)
    np.testing.assert_allclose(gradient, np.linalg.solve(cov, mean - x[0]), 1e-3)


@pytest.mark.parametrize("covariance", [np.ones((3, 3)), [1, 0, 1], [1, np.nan, 1]])
def test_gaussian_log_density_refuses_a_singular_covariance(covariance):
    with pytest.raises(ValueError, match="positive definite"):
        gaussian_log_density(np.zeros((240, 3)), np.zeros(3), covariance)


@given(
    seed=st.integers(0, 99),
    powers=st.lists(st.integers(-20, 20), min_size=3, max_size=3),
    thinness=st.sampled_from([1, 1e-2, 1e-4]),
)
def test_single_gaussians_are_the_maximum_likelihood_at_any_scale(fit, seed, powers, thinness):
    z = np.random.default_rng(seed).normal(size=(240, 3))
    z[:, 2] = z[:, 0] + thinness * z[:, 2]
    x, units = (z + 1e4) * 10.0 ** np.array(powers), np.log(10) * sum(powers)
    full = stats.multivariate_normal(z.mean(0), np.cov(z.T, bias=True)).logpdf(z)
    diagonal = stats.norm(z.mean(0), z.std(0)).logpdf(z).sum(1)
    np.testing.assert_allclose(log_density(fit(x, "full"), x) + units, full, atol=1e-5)
    np.testing.assert_allclose(log_density(fit(x, "diagonal"), x) + units, diagonal, atol=1e-5)


@pytest.mark.parametrize("method", ["diagonal", "mixture"])
def test_missing_values_are_marginalised_out(fit, draw, method):
    x = draw() + 9 * (np.arange(240) % 2)[:, None]
    model, rows = fit(x, method), x[:8].copy()
    rows[2:4, 1], rows[4:7, ::2], rows[7] = np.nan, np.nan, np.nan
    expected = np.r_[
        scipy_mixture(model, x[:2]),
        scipy_mixture(model, x[2:4, ::2], [0, 2]),
        scipy_mixture(model, x[4:7, 1], [1]),
        0,
    ]
    np.testing.assert_allclose(log_density(model, rows), expected, 1e-4, 1e-4)


def test_traced_scoring_marginalises_and_has_a_gradient(fit, draw):
    model, rows = fit(draw(), "full"), draw(2)
    rows[1, 0] = np.nan

    def total(rows):
        return jax.vmap(lambda row: log_density(model, row[None]))(rows).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(rows)
    assert value == pytest.approx(log_density(model, rows).sum(), abs=1e-4)
    expected = np.linalg.solve(model.covariances[0, 1:, 1:], model.means[0, 1:] - rows[1, 1:])
    np.testing.assert_allclose(gradient[1], [0, *expected], 1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("method", ["full", "ensemble"])
def test_the_unit_of_a_missing_column_does_not_decide_the_flag(fit, draw, method, unit):
    model, rows = fit(draw() * [unit, 1, 1], method), draw(200, seed=1)
    rows[:, 0], rows[0, 2] = np.nan, 12
    flagged = predict(model, rows)
    assert flagged[0] and flagged.mean() < 0.05


def test_an_incomplete_rows_score_is_the_mean_over_its_completions(fit, draw):
    x = draw(20_000, seed=1)
    model, gapped = fit(draw(), "full"), x * [1, np.nan, 1]
    assert score(model, gapped).mean() == pytest.approx(log_density(model, x).mean(), abs=0.1)
    np.testing.assert_array_equal(score(model, x), log_density(model, x))


@pytest.mark.parametrize("transform", ["yeo-johnson", "log"])
def test_a_transformed_density_integrates_to_one_in_the_users_units(fit, transform):
    random = np.random.default_rng(0)
    x = np.c_[50 * random.lognormal(0, 0.7, 240), random.poisson(2, 240), -random.gamma(3, 1, 240)]
    model, grid = fit(x, "diagonal", transform=transform), np.sinh(np.linspace(-9, 9, 4001))
    for column in range(3):
        rows = np.full((len(grid), 3), np.nan)
        rows[:, column] = grid
        area = integrate.trapezoid(np.exp(log_density(model, rows)), grid)
        assert area == pytest.approx(1, abs=1e-3)


def test_the_log_transform_gives_the_lognormal(fit, draw):
    logs = draw()
    model = fit(np.exp(logs), "diagonal", transform="log")
    expected = stats.lognorm(logs.std(0), scale=np.exp(logs.mean(0))).logpdf(np.exp(logs)).sum(1)
    np.testing.assert_allclose(log_density(model, np.exp(logs)), expected, 1e-8)
    outside = [[0, 1, 1], [-5, 1, 1]]
    assert np.isfinite(log_density(model, outside)).all() and predict(model, outside).all()


def test_yeo_johnson_matches_scipy(fit):
    x = np.random.default_rng(0).gamma([3, 9, 30], size=(240, 3)) * [1, -1, 1]
    model = fit(x, "diagonal", transform="yeo-johnson")
    transform = model.density.transform
    for z, power, ours in zip(
        ((x - transform.origin) / transform.scale).T,
        transform.warp.powers,
        uj.anomaly.features(model, x).T,
        strict=True,
    ):
        assert power == pytest.approx(stats.yeojohnson_normmax(z), abs=0.03)
        np.testing.assert_allclose(ours, stats.yeojohnson(z, power), 1e-6)


@pytest.mark.parametrize("method", ["diagonal", "ensemble"])
def test_explain_names_the_column_and_its_direction(fit, draw, method):
    model, rows = fit(draw(), method), np.full((3, 3), 5.0)
    rows[0, 2], rows[1, 0], rows[2] = 11, -30, [np.nan, 5, 11]
    explanation = uj.anomaly.explain(model, rows)
    assert explanation.ranking[:, 0].tolist() == [2, 0, 2]
    assert explanation.deviations[2, 0] == 0
    assert [text[:5] for text in explanation.reasons("abc")] == ["c hig", "a low", "c hig"]


def test_contributions_add_up_to_the_fall_from_the_peak(fit, draw):
    model, rows = fit(draw(), "full"), 2 * draw(5)
    fall = log_density(model, model.means) - log_density(model, rows)
    np.testing.assert_allclose(uj.anomaly.explain(model, rows).contributions.sum(1), fall, 1e-8)
