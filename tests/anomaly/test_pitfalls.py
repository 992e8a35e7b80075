"""Inputs that similar libraries get wrong, and bad input."""

import jax
import numpy as np
import pytest

import unsup_jax as uj
from unsup_jax.anomaly import log_density, predict
from unsup_jax.metrics import roc_auc

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs


@pytest.mark.parametrize(("value", "other"), [(0, 0.01), (0.1, 0.1001), (1.7e9, 1.7e9 + 1)])
def test_a_change_in_a_constant_column_is_flagged(fit, draw, method, value, other):
    x = draw()
    x[:, 1] = value
    model, rows = fit(x, method), [[5, value, 5], [5, other, 5]]
    assert np.isfinite(log_density(model, rows)).all()
    assert predict(model, rows).tolist() == [False, True]


def test_a_duplicated_column_still_ranks_well(fit, draw, method):
    rows, labels = draw(200, seed=1), np.arange(200) < 20
    rows[labels, 2] += 4
    scores = log_density(fit(draw()[:, [0, 0, 2]], method), rows[:, [0, 0, 2]])
    assert np.isfinite(scores).all() and roc_auc(labels, -scores) > 0.99


def test_more_columns_than_rows_still_rank_well(fit, method):
    x, labels = np.random.default_rng(0).normal(size=(230, 80)), np.arange(200) < 20
    x[30:50] += 1.5
    model = fit(x[:30], method, components=2, restarts=1)
    scores = log_density(model, x[30:])
    assert np.isfinite(scores).all() and roc_auc(labels, -scores) > 0.97
    assert (scores < model.log_epsilon)[~labels].mean() < 0.15


def test_units_and_origins_do_not_change_the_ranking(fit, draw, method):
    x, rows, units, origin = draw(), 2 * draw(50, seed=1) - 5, [1e-5, 1e5, 1], [0, 0, 1.7e9]
    rescaled = log_density(fit(x * units + origin, method), rows * units + origin)
    np.testing.assert_allclose(rescaled, log_density(fit(x, method), rows), 1e-3, 1e-3)


def test_a_row_scores_the_same_alone_and_in_a_batch(fit, draw, method, compilations):
    model, rows = fit(draw(), method), draw(5000, seed=1)
    batch = log_density(model, rows)
    with compilations() as seen:
        for row in (0, 777, 4999):
            assert log_density(model, rows[row : row + 1]) == batch[row]
        np.testing.assert_array_equal(log_density(model, rows[:33]), batch[:33])
    assert seen == []


def test_new_row_counts_compile_nothing(fit, draw, compilations):
    model = fit(draw())

    def ask(count):
        rows, labels = draw(count), np.arange(count) % 2
        uj.anomaly.gaussian_log_density(rows, np.zeros(3), np.eye(3))
        rows[0, 0] = np.nan
        uj.anomaly.explain(model, rows)
        uj.anomaly.evaluate(model, rows, labels)
        scores = log_density(model, rows)
        uj.anomaly.select_threshold(scores, labels)
        uj.metrics.rmse(scores, labels)

    ask(2)
    with compilations() as seen:
        for count in (3, 100, 20_000):
            ask(count)
    assert seen == []


def test_a_huge_value_has_a_finite_score_and_is_flagged(fit, draw, method):
    model, rows = fit(draw(), method), [[5, 1e300, 5], [-np.inf, 5, 5]]
    assert np.isfinite(log_density(model, rows)).all() and predict(model, rows).all()


@pytest.mark.parametrize("method", ["ensemble", "robust"])
def test_a_sentinel_in_the_training_rows_hides_nothing(fit, draw, method):
    x = draw()
    x[7, 0] = 1e30
    assert predict(fit(x, method), [[5, 5, 5], [40, 5, 5], x[7]]).tolist() == [False, True, True]


def test_identical_rows(fit, method):
    model = fit(np.ones((240, 3)), method)
    assert predict(model, [[1, 1, 1], [1, 1, 2]]).tolist() == [False, True]


def test_integers_score_as_floats(fit, draw):
    pixels = (10 * draw()).clip(0).astype(np.uint8)
    expected = log_density(fit(pixels.astype(float), "full"), pixels.astype(float))
    np.testing.assert_array_equal(log_density(fit(pixels, "full"), pixels), expected)


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.zeros(5), {}, "shape"),
        (np.zeros((0, 3)), {}, "empty"),
        (np.zeros((1, 3)), {}, "at least 2 rows"),
        ([[1, np.nan], [3, np.nan]], {}, "only NaN in column 1"),
        (np.eye(3), {"columns": ["a"]}, "x has no names"),
        (np.eye(3), {"start": 1}, "start must be a model"),
        ([[np.inf, 2], [3, 4]], {"method": "full"}, "infinity at row 0, column 0"),
        (np.eye(3), {"method": "forest"}, "method must be one of"),
        (np.eye(3), {"transform": "sqrt"}, "transform must be one of"),
        (np.eye(3), {"false_alarm_rate": 5}, "false_alarm_rate must be between"),
        (np.eye(3), {"method": "mixture", "components": 4}, "components is 4.* 3 rows"),
        (np.eye(3), {"components": 0}, "components must be a whole number"),
        (np.eye(3), {"validation": (np.eye(3), [0, 0, 0])}, "no anomaly"),
    ],
)
def test_bad_input_names_its_cause(fit, x, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(x, **options)


def test_a_covariance_too_big_for_memory_is_refused_at_once(fit):
    with pytest.raises(MemoryError, match="1,000,000 columns"):
        fit(np.zeros((2, 10**6), np.float32), "full")


def test_scoring_refuses_the_wrong_number_of_columns(fit, draw):
    with pytest.raises(ValueError, match="2 columns, but the model has 3"):
        log_density(fit(draw(), "full"), np.zeros((4, 2)))


def test_a_traced_fit_reports_bad_values_in_its_status(draw):
    x = np.stack([draw(), draw()])
    x[1, 5, 1] = np.nan
    fit = jax.jit(jax.vmap(lambda x: uj.anomaly.fit(jax.random.key(0), x, method="diagonal")))
    assert fit(x).failed.tolist() == [False, True]
