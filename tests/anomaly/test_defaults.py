"""Rare, repeated and wild training rows capture no threshold, and precision is not lost."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

from unsup_jax.anomaly import explain, log_density, predict

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs
WIDTH = 12


def mixed_table(random):
    """A function that draws rows: N(0, 1) in column 0, and a random mix of kinds in the others."""
    flags, levels = random.integers(0, 4), random.choice([0, 3, 7])
    rates, skew = random.choice([0.003, 0.01, 0.3], flags), 0.4 ** np.arange(levels)
    minority, shift = random.choice([0, 0.005, 0.03, 0.2]), random.choice([6, 15, 200])

    def draw(n):
        x = random.normal(size=(n, WIDTH))
        x[random.random(n) < minority, 1] += shift
        x[:, 2 : 2 + flags] = random.random((n, flags)) < rates
        if levels:
            x[:, -levels:] = np.eye(levels)[random.choice(levels, n, p=skew / skew.sum())]
        return x

    return draw


@pytest.mark.parametrize(("rows", "tables"), [(20, 12), (180, 12), (3200, 8), (20_000, 4)])
def test_whatever_the_mix_a_gross_outlier_is_flagged_and_the_rate_holds(fit, rows, tables):
    rates = []
    for seed in range(tables):
        random = np.random.default_rng([rows, seed])
        draw, copies = mixed_table(random), 4 if seed % 4 == 3 and rows > 20 else 1
        model, fresh = fit(np.repeat(draw(rows // copies), copies, axis=0)), draw(3000)
        rates.append(predict(model, fresh).mean())
        fresh[:, 0] = random.choice([-20, 20])
        assert predict(model, fresh[:200]).all()
    assert np.mean(rates) < max(0.02, 3 / rows)  # 20 rows have not seen every rare kind
    assert rows < 1000 or 0.003 < min(rates) <= max(rates) < 0.02


def test_a_minority_group_hides_no_outlier_in_another_column(fit):
    x, new = np.random.default_rng(0).normal(size=(2, 3200, WIDTH))
    x[:96, 1:3] += 15
    new[:, 0] = 8
    assert predict(fit(x), new).all()


def test_a_minority_group_hides_no_tiny_group_and_tiny_groups_hide_no_outlier(fit):
    x, new = np.random.default_rng(0).normal(size=(2, 3200, WIDTH))
    x[:160, 1] += 30
    x[160:170, 2] += 30
    assert predict(fit(x), x[160:170]).all()
    x[170:190, 3] += 30
    x[190:210, 4] += 30
    new[:, 0] = 10
    assert predict(fit(x), new).all()


def test_a_far_group_that_some_folds_never_saw_does_not_set_the_threshold(fit):
    for seed in range(20):
        x = np.random.default_rng(seed).normal(size=(20, WIDTH))
        x[:5, 1] += 200
        assert predict(fit(x), 20 * np.eye(1, WIDTH)).all()


@pytest.mark.parametrize("rows", [20, 40])
@pytest.mark.parametrize("kind", ["modes", "tails"])
def test_far_modes_and_heavy_tails_hide_no_outlier_in_a_small_table(fit, rows, kind):
    for seed in range(10):
        random = np.random.default_rng(seed)
        x = random.normal(size=(rows + 100, WIDTH))
        if kind == "modes":
            x[::2, 1:3] += 200
        else:
            x[:, 1:] = random.standard_t(2, (len(x), WIDTH - 1))
        x[rows:, 0] = 20
        assert predict(fit(x[:rows]), x[rows:]).all()


@pytest.mark.parametrize("method", ["ensemble", "robust"])
@pytest.mark.parametrize("cells", [[5000], [5000, 5000], [900, 5000, 1e5, -3e4]])
def test_wild_cells_in_a_small_table_are_flagged_and_hide_nothing(fit, method, cells):
    x = np.random.default_rng(0).normal(50, 5, size=(60, 3))
    x[: len(cells), 1] = cells
    model = fit(x, method)
    assert predict(model, x[: len(cells)]).all() and predict(model, x[len(cells) :]).mean() < 0.05
    assert predict(model, [[50, 200, 50], [50, 50, 200]]).all()


@pytest.mark.parametrize("method", ["ensemble", "mixture"])
def test_two_odd_values_among_equal_ones_do_not_set_the_threshold(fit, method):
    x = np.full((60, 3), 2.0)
    x[:2, 0] = 9, 5.5
    assert predict(fit(x, method), [[2, 2, 2], [50, 2, 2]]).tolist() == [False, True]


@pytest.mark.parametrize("method", ["ensemble", "mixture", "robust"])
def test_a_copy_is_not_held_out(fit, draw, method):
    models = [
        fit(np.repeat(draw(48, seed), 5, 0), method, false_alarm_rate=0.05) for seed in range(12)
    ]
    assert 0.015 < np.mean([predict(model, draw(2000, 99)).mean() for model in models]) < 0.08


def test_a_row_between_two_modes_is_expected_at_one_of_them(fit):
    x = np.random.default_rng(0).normal(size=(3200, WIDTH))
    x[:, 1] += np.resize([-15, 15], len(x))
    found = explain(fit(x), np.linspace(-1, 1, 21)[:, None] * np.eye(WIDTH)[1])
    np.testing.assert_allclose(abs(found.expected[:, 1]), 15, atol=2)
    assert all(text.startswith("column 1") and ";" not in text for text in found.reasons())


def test_explain_counts_the_standard_deviations_of_a_rows_own_cloud(fit):
    x = np.random.default_rng(0).normal(size=(3200, WIDTH))
    x[::2, 0] += 30
    rows = np.zeros((4, WIDTH))
    rows[:, 0] = -3, -4, -6, 36
    explanation = explain(fit(x), rows)
    np.testing.assert_allclose(explanation.deviations[:, 0], [-3, -4, -6, 6], rtol=0.12)
    np.testing.assert_allclose(explanation.expected[:, 0], [0, 0, 0, 30], atol=0.2)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_data_frames_columns_are_matched_by_name(fit, draw, method, library):
    x = draw() * [1, 10, 100]
    frame = library.DataFrame(dict(zip("abc", x.T, strict=True)))
    model, expected = fit(frame, method), log_density(fit(x, method), x)
    np.testing.assert_array_equal(log_density(model, frame[["c", "a", "b"]]), expected)
    np.testing.assert_array_equal(log_density(model, x), expected)
    with pytest.raises(ValueError, match="no column 'b'"):
        predict(model, frame[["a", "c"]])


def test_float64_rows_that_a_traced_fit_closes_over_keep_their_precision(fit, draw):
    x, new = (0.05 * draw(seed=seed) + [5e5, 5.4e6, 1.7e9] for seed in (0, 1))

    def scores(rate):
        model = fit(x, "diagonal", false_alarm_rate=rate)
        return model, log_density(model, new) - model.log_epsilon

    (model, traced), eager = jax.jit(scores)(0.05), scores(0.05)[1]
    np.testing.assert_allclose(traced, eager, atol=1e-3)
    np.testing.assert_allclose(log_density(model, new) - model.log_epsilon, eager, atol=1e-3)
    np.testing.assert_allclose(model.means[0] - x.mean(0), 0, atol=1e-5)
    assert not model.failed


def test_traced_rows_that_float32_cannot_resolve_fail(fit, draw):
    x = np.stack([draw() + origin for origin in (1e3, [0, 5.4e6, 0], [0, 0, 1.7e9])])
    failed = jax.jit(jax.vmap(lambda x: fit(x, "diagonal").failed))(x)
    assert failed.tolist() == [False, True, True]
