"""Data frames with categories, times and gaps, in Python and on the command line."""

import io
import json
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import unsup_jax as uj
from experiments.anomaly_tables import Bills, Receipts, Requests, Sensors, measure
from unsup_jax.anomaly import explain, predict, score, update
from unsup_jax.cli import run
from unsup_jax.estimators import AnomalyDetector

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def train():
    return Bills(0).draw(3200)


@pytest.fixture(scope="module")
def model(train):
    return uj.anomaly.fit(KEY, train)


@pytest.fixture(scope="module")
def odd():
    bills = Bills(0)
    rows = bills.draw(500, first_week=30)
    return {"ordinary": rows} | {name: odd for name, odd, _ in bills.oddities(rows[:50])}


def test_each_kind_of_oddity_is_caught_and_the_rate_holds_with_and_without_gaps():
    tables = [measure(Bills(seed), rows=3200) for seed in (1, 2, 3)]
    for name, has_gaps in tables[0]:
        shares = [table[name, has_gaps] for table in tables]
        if name == "ordinary":  # one table's threshold rests on 32 rows, so its rate is noisy
            assert 0.005 < np.mean(shares) <= max(shares) < 0.025
        else:
            assert min(shares) >= 0.9, name


@pytest.mark.parametrize(
    ("sort", "unused"),
    [(Requests, {"trace", "message"}), (Receipts, {"InvoiceNo"}), (Sensors, set())],
)
def test_ids_and_free_text_stay_out_of_other_tables(sort, unused):
    rows = sort(0).draw(500)
    assert set(rows.columns) - set(uj.anomaly.encode(rows).columns.names) == unused


def test_a_category_with_a_long_tail_does_not_lower_the_rate(fit):
    def rate(bills):
        return predict(fit(bills.draw(3200)), bills.draw(4000)).mean()

    assert 0.007 < np.mean([rate(Bills(seed)) for seed in range(8)]) < 0.013


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("new category", r"kind is 'casino' \(new\), expected 'kind \d+'( or 'kind \d+')?(;|$)"),
        ("wrong country", r"country is 'country \d', expected 'country \d' where city is 'city"),
        ("hotel's bill", r"amount high \(\+[\d.]+ sd\): [\d.]+, expected about [\d.]+ where kind"),
        ("wrong hour", r"time at 02:00, expected about \d\d:\d\d"),
        ("weekend", r"time is Sunday, expected \w+day( or \w+day)?(;|$)"),
        ("far number", r"wait high \(\+[\d.]+ sd\): 80, expected about [34]\d"),
    ],
)
def test_reasons_give_the_users_column_its_value_and_what_was_expected(model, odd, kind, words):
    assert pl.Series(explain(model, odd[kind]).reasons()).str.contains(words).mean() >= 0.9


def test_ids_stay_out_and_ordinary_new_values_raise_no_alarm(model, odd):
    assert "receipt" not in model.columns.names and "shop" in model.columns.categories
    assert predict(model, odd["ordinary"].with_columns(shop=pl.lit("just opened"))).mean() < 0.03


@pytest.mark.parametrize(
    ("days", "hours", "weekdays"), [(1, False, False), (5, True, False), (30, True, True)]
)
@pytest.mark.parametrize("form", [np.float64, "datetime64[s]", str])
def test_a_time_counts_by_the_cycles_that_it_covers(days, hours, weekdays, form):
    seconds = np.linspace(1.7e9, 1.7e9 + days * 86_400, 50).astype(int)
    times = (seconds.astype("datetime64[s]") if form is str else seconds).astype(form)
    columns = uj.anomaly.encode({"timestamp": times, "load": np.sin(seconds)}).columns
    assert (bool(columns.hours), bool(columns.weekdays)) == (hours, weekdays)
    assert columns.numbers == ("load",)


def test_a_spreadsheets_times_and_other_spaces_mean_the_same(model, train):
    days = pl.col("time").dt.round("1s").dt.epoch("s") / 86_400 + 25_569
    respelt = train.with_columns(days, pl.col("kind").str.replace(" ", "\u00a0"))
    assert uj.anomaly.encode(respelt).columns == model.columns
    np.testing.assert_allclose(score(model, respelt), score(model, train), 1e-3, 0.01)


def test_pandas_polars_and_the_estimator_agree(model, odd, train):
    def as_pandas(frame):
        frame = pd.DataFrame(frame.to_dict(as_series=False)).astype({"city": "category"})
        return frame.assign(time=frame["time"].dt.tz_localize("Asia/Tokyo"))[frame.columns[::-1]]

    rows = odd["wrong country"]
    np.testing.assert_array_equal(score(model, as_pandas(rows)), score(model, rows))
    detector = AnomalyDetector(false_alarm_rate=0.01, random_state=0).fit(as_pandas(train))
    assert (detector.predict(rows) == -1).all()


def test_categories_alone_are_enough(train, odd):
    model = uj.anomaly.fit(KEY, train, method="diagonal", columns=["city", "country"])
    assert predict(model, odd["wrong country"]).all() and not predict(model, odd["ordinary"]).any()


def test_an_update_learns_a_new_value_and_no_other(train, odd):
    model, casinos = uj.anomaly.fit(KEY, train, method="diagonal"), odd["new category"]
    model = update(update(model, casinos), casinos)
    assert predict(model, casinos).mean() < 0.2
    assert predict(model, casinos.with_columns(kind=pl.lit("zoo"))).mean() > 0.9


def test_a_word_among_numbers_is_refused_by_its_place(model, train):
    with pytest.raises(ValueError, match="'soon' at row 0, column 'wait'"):
        score(model, train[:2].with_columns(wait=pl.lit("soon")))


def test_detect_uses_whole_tables_and_predict_answers_a_stream(
    train, odd, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    rows = pl.concat(part[:4] for name, part in odd.items() if name != "ordinary")
    pl.concat([rows, train[len(rows) :]]).write_csv("bills.csv", datetime_format="%d.%m.%Y %H:%M")
    assert run(["detect", "bills.csv", "--out", "out.csv", "--model", "m.uj", "--json"]) == 0
    out = pl.read_csv("out.csv")
    assert json.loads(capfd.readouterr().out)["features"] == 8
    assert out["anomaly"][: len(rows)].mean() >= 0.9 and out["anomaly"].mean() < 0.025

    lines, answered = (tmp_path / "bills.csv").read_bytes().splitlines(keepends=True), []

    class Pipe(io.RawIOBase):
        def __init__(self):
            self.pieces = iter([b"".join(lines[:30]), lines[30], lines[31]])

        def readable(self):
            return True

        def readinto(self, buffer):
            answered.append(capfd.readouterr().out)
            piece = next(self.pieces, b"")
            buffer[: len(piece)] = piece
            return len(piece)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe())))
    assert run(["predict", "m.uj", "-"]) == 0
    assert [text.count("\n") for text in answered][:4] == [0, 30, 1, 1]
    streamed = pl.read_csv("".join(answered).encode())
    np.testing.assert_allclose(streamed["log_density"], out["log_density"][:31])

    for name, read in [("again.csv.gz", pl.read_csv), ("again.parquet", pl.read_parquet)]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe())))
        assert run(["predict", "m.uj", "-", "--out", name]) == 0
        assert read(name).columns == out.columns
        np.testing.assert_allclose(read(name)["log_density"], streamed["log_density"])


def test_text_is_written_piece_by_piece(tmp_path):
    def pieces():
        for number in range(3):
            yield {"number": [number]}
            assert next(tmp_path.iterdir()).read_text().split()[-1] == str(number)

    uj.io.write_pieces(tmp_path / "out.csv", pieces())
    assert (tmp_path / "out.csv").read_text() == "number\n0\n1\n2\n"
