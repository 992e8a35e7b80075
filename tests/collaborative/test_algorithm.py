"""The solvers as algorithms: by hand, through `uj.run`, continued, and with a user's own loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import unsup_jax as uj
from tests.collaborative.data import KEY, NOISE, TEST, TRAIN, dense, rmse
from unsup_jax.collaborative import algorithm, cost, fit, predict

pytestmark = pytest.mark.xdist_group("collaborative")  # so that its fits compile in one worker

METHODS = ["bayes", "als", "gradient"]


def predictions(model):
    return predict(model, TEST.users, TEST.items)


@pytest.mark.parametrize("method", METHODS)
def test_a_continued_run_is_the_fit(method):
    solver = algorithm(method=method, rank=4)
    continued = uj.run(solver, KEY, TRAIN, steps=8, start=uj.run(solver, KEY, TRAIN, steps=12))
    model = fit(KEY, TRAIN, method=method, rank=4, steps=20)
    np.testing.assert_allclose(continued.history["loss"], model.history, 1e-5)
    np.testing.assert_allclose(predictions(continued.model), predictions(model), 1e-5)


def test_steps_by_hand_report_the_cost_and_leave_their_state_alone():
    solver = algorithm(method="als", rank=4, regularization=2)
    first = solver.init(KEY, TRAIN)
    state, info = solver.step(KEY, first, TRAIN)
    factors = solver.result(state, TRAIN).factors
    np.testing.assert_allclose(info["loss"], cost(factors, TRAIN, 2, bias_regularization=3), 1e-4)
    assert solver.step(KEY, first, TRAIN)[1] == info


@pytest.mark.parametrize("steps", [3, 12, 90])
def test_the_kept_draws_are_spread_over_the_chain_after_its_burn_in(steps):
    ages = np.sort(uj.run(algorithm(rank=4, draws=10), KEY, TRAIN, steps=steps).state.ages)
    ages = ages[ages >= steps // 5]
    assert len(ages) == min(10, steps - steps // 5) and ages[-1] == steps - 1
    assert np.diff(ages, prepend=steps // 5 - 1).max() <= max(steps / 6, 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_fit_goes_on_from_a_model_with_new_ratings_in_other_units(method):
    model = fit(KEY, TRAIN, method=method, rank=4)
    changed = TRAIN.replace(values=np.where(TRAIN.users == 0, 3 * TRAIN.values, TRAIN.values))
    others = TEST.select(TEST.users > 0)
    continued = fit(
        KEY,
        changed,
        start=model,
        steps=1,
        **({"learning_rate": 0.01} if method == "gradient" else {}),
    )
    assert (continued.method, continued.rank) == (method, 4)
    assert rmse(continued, others) < 1.35 * rmse(model, others)
    with pytest.raises(ValueError, match="start has rank 4"):
        fit(KEY, TRAIN, start=model, rank=5)


def test_a_loss_is_in_the_ratings_own_units():
    ratings = TRAIN.replace(values=1000 + 50 * TRAIN.values)
    values, observed = dense(ratings)
    options = {"method": "gradient", "rank": 4, "regularization": 2, "steps": 400}
    model = fit(KEY, ratings, loss=lambda prediction, value: jnp.abs(prediction - value), **options)
    w, x, b, c, mean = (np.float64(leaf) for leaf in jax.tree.leaves(model.factors))
    errors = observed * (w @ x.T + b[:, None] + c + mean - values)
    expected = abs(errors).sum() + np.sum(w**2) + np.sum(x**2)
    assert float(model.history[-1]) == pytest.approx(expected, 2e-3)
    assert c[0] + mean == pytest.approx(np.median(values[observed[:, 0] > 0, 0]), abs=2)


def test_a_huber_loss_withstands_corrupted_ratings():
    corrupted = TRAIN.replace(values=TRAIN.values + 15 * (np.arange(len(TRAIN)) % 20 == 0))
    options = {"method": "gradient", "rank": 4}
    huber = rmse(fit(KEY, corrupted, loss=optax.huber_loss, **options))
    assert huber < min(1.6 * NOISE, 0.6 * rmse(fit(KEY, corrupted, **options)))


def test_a_rate_beside_a_ready_made_optimiser_is_refused():
    with pytest.raises(ValueError, match="no effect"):
        algorithm(method="gradient", optimizer=optax.adam(0.1), learning_rate=0.1)
