import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import unsup_jax as uj
from unsup_jax.anomaly import predict, select_threshold
from unsup_jax.anomaly.thresholds import threshold_for_rate

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs


def test_no_threshold_splits_a_tie():
    labels, log_densities = np.array([1, 0, 1, 0]), np.array([-7.0, -6, -8, -7])
    for select in (select_threshold, jax.jit(select_threshold)):
        threshold = select(log_densities, labels)
        assert threshold.f1 == pytest.approx(0.8)
        assert -7 < threshold.log_epsilon <= -6


@given(st.lists(st.tuples(st.sampled_from([-np.inf, -1e30, -9, -1, 0, 2, 1e20]), st.booleans())))
def test_the_threshold_attains_the_best_f1_of_all(rows):
    values, labels = np.array([(-1, True), *rows]).T
    best = max(uj.metrics.f1(labels, values <= value) for value in values)
    threshold = select_threshold(values, labels)
    assert threshold.f1 == best == uj.metrics.f1(labels, values < threshold.log_epsilon)


def test_a_validation_set_without_anomalies_is_refused():
    with pytest.raises(ValueError, match="no anomaly"):
        select_threshold([-1.0, -2.0], [0, 0])
    assert np.isnan(jax.jit(select_threshold)(np.arange(4.0), np.zeros(4, int)).log_epsilon)


@pytest.mark.parametrize("method", ["diagonal", "full"])
def test_a_single_gaussians_threshold_rests_on_exact_leave_one_out_scores(fit, draw, method):
    def left_out(row):
        rest = np.delete(draw(), row, axis=0)
        covariance = np.cov(rest.T, bias=True) if method == "full" else rest.var(0)
        return stats.multivariate_normal(rest.mean(0), covariance).logpdf(draw()[row])

    expected = np.quantile([left_out(row) for row in range(240)], 0.05, method="weibull")
    assert fit(draw(), method, false_alarm_rate=0.05).log_epsilon == pytest.approx(expected)


def test_the_false_alarm_rate_holds_on_new_rows_although_the_fit_flatters_its_own(fit, method):
    """With 80 columns and 30 rows, a quantile of the training scores would flag every new row."""
    random, rates = np.random.default_rng(0), []
    for _ in range(12):
        x = random.normal(size=(230, 80))
        model = fit(x[:30], method, false_alarm_rate=0.2, components=2, restarts=1)
        rates.append(predict(model, x[30:]).mean())
    assert 0.1 < np.mean(rates) < 0.3


def test_the_false_alarm_rate_holds_on_skewed_rows(fit, draw, method):
    fresh = np.exp(draw(4000, seed=99) / 3)
    models = [fit(np.exp(draw(seed=seed) / 3), method, false_alarm_rate=0.02) for seed in range(12)]
    assert 0.01 < np.mean([predict(model, fresh).mean() for model in models]) < 0.03


def test_a_rate_below_one_in_n_is_extrapolated():
    logs = np.log(np.random.default_rng(0).uniform(size=(400, 30)))
    rates = np.exp(jax.jit(jax.vmap(threshold_for_rate, (0, None)))(logs, 0.005))
    assert 0.0025 < np.mean(rates) < 0.0075


def test_labels_choose_the_method_and_the_threshold(fit, draw):
    rows, labels = draw(200, seed=1), np.arange(200) < 20
    rows[labels] = [5, 6.3, 3.9] + 0.1 * (rows[labels] - 5)  # ordinary in each column alone
    choice = uj.anomaly.choose([fit(draw(), "diagonal"), fit(draw(), "full")], rows, labels)
    assert choice.model.method == "full"
    assert uj.anomaly.evaluate(choice.model, rows, labels)["f1"] == choice.threshold.f1 > 0.9
    assert uj.metrics.f1(labels, predict(fit(draw(), validation=(rows, labels)), rows)) > 0.9


def test_cross_validation_does_not_flatter_a_threshold_chosen_on_noise(fit, draw):
    models, gaps = [fit(draw(), "diagonal"), fit(draw(), "full")], []
    for seed in range(1, 11):
        choice = uj.anomaly.choose(models, draw(100, seed), np.arange(100) < 8)
        gaps.append(choice.threshold.f1 - choice.cross_validated.f1)
    assert np.mean(gaps) > 0.05


def test_a_traced_fit_cannot_choose_the_method(fit, draw):
    with pytest.raises(ValueError, match="name the method"):
        jax.jit(lambda x: fit(x, validation=(x, x[:, 0] > 7)))(draw())
