"""EM as an algorithm, mixtures as a method, gaps in training, and updates."""

import jax
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import unsup_jax as uj
from unsup_jax.anomaly import log_density, predict, responsibilities, sample, update

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs
KEY, EM = jax.random.key(0), {"components": 4, "restarts": 1, "tol": 0}


@pytest.fixture(scope="module")
def x(draw):
    return draw() * np.where(np.arange(240) % 2, 1, 0.3)[:, None]


def test_fit_run_and_steps_by_hand_are_one_algorithm(fit, x):
    algorithm = uj.anomaly.algorithm(method="mixture", components=4)
    state, losses = algorithm.init(KEY, x), []
    for _ in range(3):
        state, info = jax.jit(algorithm.step)(KEY, state, x)
        losses.append(info["loss"])
    done, fitted = uj.run(algorithm, KEY, x, steps=3), fit(x, "mixture", max_steps=3, **EM)
    np.testing.assert_allclose(done.history["loss"], losses, 1e-4)
    np.testing.assert_allclose(-fitted.history, losses, 1e-4)
    for model in done.model, algorithm.result(state, x):
        np.testing.assert_allclose(model.means, fitted.means, atol=1e-3)
        assert model.log_epsilon == pytest.approx(fitted.log_epsilon, abs=1e-2)


def test_a_fit_goes_on_from_an_earlier_model(fit, x):
    earlier = fit(x, "mixture", max_steps=3, **EM)
    later, whole = fit(x, start=earlier, max_steps=3, tol=0), fit(x, "mixture", max_steps=6, **EM)
    np.testing.assert_allclose(later.means, whole.means, atol=1e-4)
    with pytest.raises(ValueError, match="start was fitted by 'mixture'"):
        fit(x, "full", start=earlier)


@pytest.mark.parametrize("method", ["ensemble", "robust"])
def test_a_start_needs_no_key(fit, draw, method):
    start, rows = fit(draw(), method), draw(seed=1)
    first, second = (uj.anomaly.fit(jax.random.key(seed), rows, start=start) for seed in (1, 2))
    assert first.log_epsilon == second.log_epsilon and predict(first, draw(seed=2)).mean() < 0.05


def test_responsibilities_and_samples_agree_with_scikit_learn(fit, x):
    model, theirs = fit(x, "mixture", max_steps=3, **EM), GaussianMixture(4, random_state=0)
    theirs.weights_, theirs.means_ = np.float64(model.weights) / model.weights.sum(), model.means
    theirs.covariances_ = model.covariances
    theirs.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(model.covariances))
    np.testing.assert_allclose(responsibilities(model, x), theirs.predict_proba(x), atol=1e-4)
    drawn = sample(KEY, model, 20_000)
    np.testing.assert_allclose(theirs.predict_proba(drawn).mean(0), model.weights, atol=0.015)
    theirs.weights_ /= theirs.weights_.sum()
    assert theirs.score(drawn) == pytest.approx(theirs.score(theirs.sample(20_000)[0]), abs=0.05)


@pytest.mark.parametrize("transform", ["log", "yeo-johnson"])
def test_a_transform_is_undone(fit, draw, transform):
    x = np.exp(draw())
    model = fit(x, "diagonal", transform=transform)
    rows = np.r_[x[:9], -x[:9] / 100]
    restored = jax.jit(model.density.transform.inverse)(uj.anomaly.features(model, rows))
    np.testing.assert_allclose(restored, rows, 1e-3, 1e-3)


def with_gaps(x):
    """Column 1 is missing where column 0 is high, so that its mean would be a biased filling."""
    x, random = x.copy(), np.random.default_rng(0)
    x[x[:, 0] > 5.5, 1], x[random.random(len(x)) < 0.1, 2] = np.nan, np.nan
    return x


@pytest.mark.parametrize("method", ["ensemble", "diagonal", "full", "robust"])
def test_gaps_in_training_are_marginalised_and_the_rate_holds_with_and_without(fit, draw, method):
    x, fresh = draw(3200), with_gaps(draw(20_000, seed=1))
    model = fit(with_gaps(x), method)
    flagged, complete = predict(model, fresh), ~np.isnan(fresh).any(1)
    assert 0.004 < flagged[complete].mean() < 0.02 and 0.004 < flagged[~complete].mean() < 0.02
    if method == "diagonal":
        np.testing.assert_allclose(model.covariances[0].diagonal(), np.nanvar(with_gaps(x), 0))
    elif method == "ensemble":
        assert predict(model, [[3, 4, 5], [3, 7, 5]]).tolist() == [False, True]
    else:
        np.testing.assert_allclose(model.means[0], x.mean(0), atol=0.05)
        np.testing.assert_allclose(model.covariances[0], np.cov(x.T), 0.12, 0.06)


def test_rows_that_have_a_mostly_empty_column_are_not_flagged_for_it(fit, draw):
    x = draw(3200)
    x[64:, 2], x[64:96, 1] = np.nan, np.nan
    assert predict(fit(x), draw(4000, seed=1)).mean() < 0.04


@pytest.mark.parametrize("method", ["diagonal", "full"])
def test_updates_give_the_gaussian_of_all_the_rows(fit, draw, method):
    x = draw(440) + np.arange(440)[:, None] / 100
    model = fit(x[:240], method)
    for part in np.split(x[240:], [1, 60, 100, 150]):
        model = update(model, part)
    cov = np.cov(x.T, bias=True)
    np.testing.assert_allclose(model.means[0], x.mean(0), 1e-9)
    np.testing.assert_allclose(
        model.covariances[0], cov if method == "full" else cov * np.eye(3), 1e-8
    )


@pytest.mark.parametrize("method", ["ensemble", "full"])
def test_forgetting_follows_a_drift_and_the_rate_holds(fit, draw, method):
    model = first = fit(draw(), method, false_alarm_rate=0.05)
    for seed in range(1, 90):
        model = update(model, 2 * draw(64, seed) + [0, 0, 20], forgetting=0.2)
    assert 0.02 < predict(model, 2 * draw(2000, 99) + [0, 0, 20]).mean() < 0.1
    assert predict(model, draw()).all() and predict(first, draw()).mean() < 0.1
    assert jax.tree.map(np.shape, model) == jax.tree.map(np.shape, first)


def test_an_update_is_the_step_of_a_scan(fit, draw):
    model, batches = fit(draw(), "diagonal"), draw(128, seed=1).reshape(2, 64, 3)
    scanned = jax.lax.scan(lambda model, rows: (update(model, rows), None), model, batches)[0]
    looped = update(update(model, batches[0]), batches[1])
    np.testing.assert_allclose(log_density(scanned, draw()), log_density(looped, draw()), 1e-4)
    assert scanned.log_epsilon == pytest.approx(looped.log_epsilon, abs=1e-3)
