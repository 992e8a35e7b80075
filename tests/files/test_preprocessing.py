import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unsup_jax as uj

RANDOM = np.random.default_rng(0)
MEASURED = {"a": RANDOM.normal(1.7e9, 3, 12), "b": RANDOM.normal(size=12), "c": np.full(12, 0.1)}
MEASURED["b"][3] = np.nan


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_filling_and_scaling_agree_with_scikit_learn_after_loading(frame, tmp_path, caplog):
    preprocessing, x = uj.io.prepare(frame(MEASURED), standardize=True)
    assert "1 missing value" in caplog.text
    peer = make_pipeline(SimpleImputer(), StandardScaler())
    np.testing.assert_allclose(x, peer.fit_transform(pd.DataFrame(MEASURED)), atol=1e-6)

    uj.save(tmp_path / "p.uj", preprocessing)
    new = frame({"extra": ["x", "y"], "C": [0.1, 2], "B": [np.nan, 1], "A": [1.7e9, 1.7e9 + 1]})
    expected = peer.transform(pd.DataFrame({"a": new["A"], "b": new["B"], "c": new["C"]}))
    np.testing.assert_allclose(uj.load(tmp_path / "p.uj").apply(new), expected, atol=1e-6)
    np.testing.assert_allclose(preprocessing.restore_units(x)[:, 0], MEASURED["a"], rtol=1e-15)


def test_missing_values_can_stay_missing():
    preprocessing, _ = uj.io.prepare(MEASURED)
    assert np.isnan(preprocessing.apply(MEASURED, fill_missing=False)[3, 1])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", RANDOM.permutation(12)),
        ("customer_id", RANDOM.permutation(12)),
        ("movieId", RANDOM.permutation(12)),
        ("Sample Number", RANDOM.permutation(12)),
        ("zip", [f"{i * 997:05}" for i in range(12)]),
        ("n", np.arange(1, 13)),
        ("account_number", np.arange(12) + 70000),
        ("InvoiceNo", np.arange(12) // 3 + 536365),
        ("BookingNo", np.arange(12) // 3 + 536365),
        ("Kundennummer", RANDOM.permutation(12) * 7),
        ("anything", np.arange(12) + 70000),
        ("host", [f"192.168.100.{100 + i}" for i in range(12)]),
        ("OrderDate", RANDOM.permutation(12) + 20240101),
        ("SHIPDATE", RANDOM.permutation(12) + 45000),
        ("joined", RANDOM.permutation(12) + 45000),
        ("created_at", RANDOM.permutation(12) + 1.7e9),
        ("Label", np.arange(12) % 2),
        ("y", np.arange(12) % 2),
        ("is_fraud", np.arange(12) % 2),
        ("cluster", np.arange(12) % 3),
        ("town", list("abcdefghijkl")),
        ("day", np.arange(12).astype("datetime64[D]")),
        ("start_date", RANDOM.permutation(12) + 45000),
        ("nothing", ["NA"] * 12),
    ],
)
def test_what_is_no_measurement_is_left_out_and_reported(name, values, caplog):
    preprocessing, _ = uj.io.prepare({name: values} | MEASURED)
    assert preprocessing.columns == ("a", "b", "c")
    assert f"left out {name} (" in caplog.text


@pytest.mark.parametrize(
    "name", ["y", "acid", "humid", "COVID", "updates", "width", "mid_point", "index_a"]
)
def test_a_measurement_is_kept_whatever_its_name_contains(name):
    assert uj.io.prepare({name: RANDOM.normal(size=12)} | MEASURED)[0].columns[0] == name


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", np.arange(12) + 20),
        ("year", np.arange(12) + 1990),
        ("education_num", np.arange(12) % 5),
        ("Mach number", np.arange(12) / 7),
        ("last_update", np.arange(12) % 5),
        ("number_of_orders", np.arange(12) * 1000 + 1000),
    ],
)
def test_counts_ages_and_years_are_measurements(name, values):
    assert uj.io.prepare({name: values} | MEASURED)[0].columns[0] == name


def test_named_columns_override_the_rules():
    table = {"label": np.arange(12) % 2} | MEASURED
    assert uj.io.prepare(table, columns=["B", "label"])[0].columns == ("b", "label")
    assert uj.io.prepare(table, exclude=["A"])[0].columns == ("b", "c")


def test_a_stray_word_is_an_error_and_does_not_drop_its_column():
    with pytest.raises(ValueError, match="row 3, column 'd' holds 'oops'"):
        uj.io.prepare({"d": ["1", "2", "oops", "4"], "e": [1, 5, 2, 3]})


def test_columns_go_by_position_only_where_one_side_has_no_names():
    preprocessing, x = uj.io.prepare(MEASURED)
    np.testing.assert_array_equal(preprocessing.apply(x), x)
    np.testing.assert_array_equal(uj.io.prepare(x)[0].apply(pl.DataFrame(x, list("pqr"))), x)
    with pytest.raises(ValueError, match="no column 'c'; its columns are a, b, d"):
        preprocessing.apply(pl.DataFrame(x, list("abd")))
