import jax
import numpy as np
import optax
import pytest
import scipy.stats
from scipy.special import expit

import unsup_jax as uj
from tests.collaborative.data import (
    COLD,
    ITEMS,
    KEY,
    NEW_USERS,
    NOISE,
    TASTES,
    TEST,
    TRAIN,
    TRUTH,
    USERS,
    dense,
    rmse,
)
from unsup_jax.collaborative import Factors, cost, fit, fold_in, predict, priors, rows, score
from unsup_jax.collaborative.feedback import Observations, quadratic_bound

pytestmark = pytest.mark.xdist_group("collaborative")  # so that its fits compile in one worker

RANDOM = np.random.default_rng(1)
CHANCES = expit(2 * (TRUTH - 3))
DATA = {
    "explicit": TRAIN,
    "binary": TRAIN.replace(
        values=np.float32(RANDOM.random(len(TRAIN)) < CHANCES[TRAIN.users, TRAIN.items])
    ),
    "implicit": TRAIN.replace(values=np.float32(RANDOM.integers(4, size=len(TRAIN)))),
}


def dense_cost(factors, feedback, regularization, bias_regularization=0):
    w, x, b, c, mean = (np.float64(leaf) for leaf in vars(factors).values())
    scores = w @ x.T + np.reshape(b, (-1, 1)) + c + mean
    y, observed = dense(DATA[feedback])
    weights = np.ones((USERS, 1))
    if feedback == "explicit":
        losses = observed * (scores - y) ** 2 / 2
    elif feedback == "binary":
        losses = -observed * np.log(np.where(y, expit(scores), expit(-scores)))
    else:
        counts = observed.sum(1, keepdims=True)
        weights = np.sqrt(counts[counts > 0].mean() / counts.clip(1))
        losses = (
            weights * (1 + np.log1p(y) / np.log1p(y[y > 0]).mean()) * (scores - (y > 0)) ** 2 / 2
        )
    penalty = regularization * (np.sum(weights * w**2) + np.sum(x**2))
    return losses.sum() + (penalty + bias_regularization * (np.sum(b**2) + np.sum(c**2))) / 2


@pytest.mark.parametrize("feedback", DATA)
def test_the_cost_equals_a_dense_float64_sum(feedback):
    factors = Factors(RANDOM.normal(size=(USERS, 4)), RANDOM.normal(size=(ITEMS, 4)))
    ours = cost(factors, DATA[feedback], 1.5, feedback=feedback)
    assert float(ours) == pytest.approx(dense_cost(factors, feedback, 1.5), 1e-5)


def test_a_score_is_a_dot_product_plus_biases_or_nan():
    factors = Factors([[1, 2]], [[3, 4], [5, 6]], item_bias=[0.5, 0], mean=1)
    np.testing.assert_array_equal(score(factors, 0, [0, 1, -1, 2]), [12.5, 18, np.nan, np.nan])


def test_the_gradient_of_the_cost_counts_a_zero_as_a_rating():
    ratings = uj.Ratings.from_arrays([0, 0], [0, 1], [0, 5], shape=(1, 3))
    slope = jax.grad(cost)(Factors(np.array([[2.0]]), np.array([[1.0], [2.0], [3.0]])), ratings, 1)
    np.testing.assert_allclose(slope.items, [[2 * 2 + 1], [-1 * 2 + 2], [3]])
    np.testing.assert_allclose(slope.users, [[2 * 1 - 1 * 2 + 2]])


def test_factors_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"factors.users has shape \(150, 2\)"):
        cost(Factors(np.ones((ITEMS, 2)), np.ones((USERS, 2))), TRAIN, 1)


@pytest.mark.parametrize("feedback", DATA)
def test_als_descends_to_a_minimum_that_it_reports_and_folding_in_finds_again(feedback):
    model = fit(
        KEY, DATA[feedback], method="als", feedback=feedback, rank=4, steps=150, regularization=2
    )
    least = dense_cost(model.factors, feedback, 2, 3)
    assert float(model.history[-1]) == pytest.approx(least, 1e-4)
    assert (np.diff(model.history) < 1e-5 * least).all()
    for name in ("users", "items"):
        vectors = np.float64(getattr(model.factors, name))
        nudge = 1e-4 * RANDOM.normal(size=vectors.shape)
        up, down = (
            dense_cost(model.factors.replace(**{name: vectors + step}), feedback, 2, 3)
            for step in (nudge, -nudge)
        )
        assert abs(up - down) / 2e-4 < 0.3  # about 100 at a random point

    mine, everything = TRAIN.users == 7, np.arange(ITEMS)
    again = fold_in(model, TRAIN.items[mine], DATA[feedback].values[mine])
    np.testing.assert_allclose(
        predict(again, 0, everything), predict(model, 7, everything), atol=0.01
    )


def test_gradient_descent_with_any_optimiser_reaches_the_minimum_of_als(als):
    options = {"baseline": "learned", "optimizer": optax.adam(0.05), "steps": 400}
    model = fit(KEY, TRAIN, method="gradient", rank=4, regularization=2, **options)
    assert float(model.history[-1]) == pytest.approx(float(als.history[-1]), 0.01)


def test_mean_normalisation_gives_a_user_without_ratings_each_items_mean():
    model = fit(KEY, TRAIN, method="gradient", rank=4)
    values, observed = (matrix[:, :100] for matrix in dense(TRAIN))
    np.testing.assert_allclose(
        predict(model, NEW_USERS[0], np.arange(100)), values.sum(0) / observed.sum(0), 1e-5
    )
    assert float(model.history[-1]) == pytest.approx(
        dense_cost(model.factors, "explicit", float(model.regularization)), 1e-3
    )


def test_the_row_solver_draws_from_the_exact_posterior():
    """4000 rows with the same five ratings are 4000 independent draws."""
    count, x, y = 4000, RANDOM.normal(size=(5, 3)), RANDOM.normal(size=5)
    centre, precision = np.array([1.0, -1, 0]), np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 5]])
    columns, targets = (np.tile(row, (count, 1)) for row in (np.arange(5), y))
    tile = rows.Tile(
        0, np.arange(count), np.arange(count), columns, Observations(targets, 0 * targets + 2)
    )
    problem = rows.Regressions(
        rows.diagonalise(x, np.array([0, 1, 2, 2, 4]), precision),
        np.zeros((count, 3)),
        3,
        3,
        "explicit",
        centres=np.tile(centre, (count, 1)),
        key=KEY,
    )
    draws = np.asarray(jax.jit(rows.solve_tile)(tile, problem).vectors)
    covariance = np.linalg.inv(precision + 2 * x.T @ x)
    errors = draws - covariance @ (precision @ centre + 2 * x.T @ y)
    standard = errors @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    np.testing.assert_allclose(standard.mean(0), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(standard.T), np.eye(3), atol=0.07)


def test_approximate_gamma_and_polya_gamma_draws_have_the_right_distributions():
    draws = priors.gamma(4.0, 2.0, RANDOM.normal(size=20_000))
    assert scipy.stats.kstest(draws, scipy.stats.gamma(4, scale=0.5).cdf).statistic < 0.015
    ones = np.ones(50_000, np.float32)
    draws, _ = jax.jit(quadratic_bound, static_argnums=0)(
        "binary", Observations(ones, ones), 2 * ones, KEY
    )
    assert np.mean(draws) == pytest.approx(np.tanh(1) / 4, 0.01)
    assert np.var(draws) == pytest.approx((np.sinh(2) - 2) / (32 * np.cosh(1) ** 2), 0.05)


def test_bayes_nears_the_noise_untuned_and_its_intervals_cover(bayes, als):
    assert rmse(bayes) < min(1.15 * NOISE, rmse(als))
    assert rmse(bayes.replace(draws=None)) == pytest.approx(rmse(bayes), 0.01)
    for ratings, fallback in [(TEST, False), (COLD, False), (COLD, True)]:
        users = np.full(len(ratings), -1) if fallback else ratings.users
        low, high = uj.collaborative.interval(bayes, users, ratings.items, fallback=fallback)
        covered = np.mean((low <= ratings.values) & (ratings.values <= high))
        assert covered == pytest.approx(0.9, abs=0.03 if ratings is TEST else 0.05)


def test_bayes_recovers_the_probabilities_behind_binary_ratings():
    model = fit(KEY, DATA["binary"], feedback="binary", rank=4)
    ours, truth = predict(model, TEST.users, TEST.items), CHANCES[TEST.users, TEST.items]
    assert uj.metrics.rmse(truth, ours) < 0.65 * truth.std()
    assert np.polyfit(ours, truth, 1)[0] == pytest.approx(1, abs=0.1)


def test_features_in_any_units_score_users_without_ratings(bayes):
    features = np.column_stack([TASTES * [1, 100] + [1.7e9, 0], np.ones(USERS)])
    assert rmse(fit(KEY, TRAIN, rank=4, user_features=features), COLD) < 0.65 * rmse(bayes, COLD)


def test_the_unit_of_the_ratings_changes_nothing(bayes):
    model = fit(KEY, TRAIN.replace(values=1000 + 128 * TRAIN.values), rank=4)
    ours, expected = (predict(m, TEST.users, TEST.items) for m in (model, bayes))
    np.testing.assert_allclose((ours - 1000) / 128, expected, atol=0.02)


def test_more_steps_keep_no_more_draws_and_report_progress(bayes):
    calls = []
    model = fit(KEY, TRAIN, rank=4, steps=200, progress=lambda *call: calls.append(call))
    assert model.draws.users.shape == bayes.draws.users.shape
    assert np.abs(model.draws.users).min(axis=(1, 2)).all()
    assert calls == [(done, 200) for done in range(1, 201)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratings": TRAIN.replace(values=0 * TRAIN.values + 1)}, 'feedback="implicit"'),
        ({"ratings": TRAIN.replace(values=np.nan * TRAIN.values)}, "NaN"),
        ({"ratings": np.ones((3, 3))}, "Ratings.from_arrays"),
        ({"ratings": TRAIN.replace(values=-TRAIN.values), "feedback": "implicit"}, "0 or more"),
        ({"feedback": "binary"}, "only 0 and 1"),
        ({"feedback": "implicit", "method": "bayes"}, 'method="als"'),
        ({"method": "svd"}, "method must be one of"),
        ({"rank": 0}, "rank must be"),
        ({"regularization": -1}, "regularization must be at least 0"),
        ({"user_features": TASTES[:5]}, "has 5 rows"),
        ({"user_features": TASTES, "method": "als"}, "option of method bayes"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(KEY, **{"ratings": TRAIN} | options)


def test_a_rank_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="rank 10000000"):
        fit(KEY, TRAIN, rank=10**7)
