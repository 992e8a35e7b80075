"""The `detect` command, `predict` on its model, and the figures."""

import json

import numpy as np
import polars as pl
import pytest

import unsup_jax as uj
from unsup_jax.cli import run

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs


@pytest.fixture
def files(draw, tmp_path, monkeypatch):
    """train.csv has one odd row, and a label and an id to leave out. check.csv has ten."""
    monkeypatch.chdir(tmp_path)
    for name, x, odd in [("train.csv", draw(), 1), ("check.csv", draw(200, seed=1), 10)]:
        x[:odd, 2] += 9
        labels = (np.arange(len(x)) < odd).astype(int)
        columns = dict(zip(["cpu", "disk", "$_$ cost"], x.T, strict=True))
        ids = [f"{row:04}" for row in range(len(x))]
        pl.DataFrame({"id": ids, **columns, "label": labels}).write_csv(name)


@pytest.fixture
def detect(files, capsys):
    def call(*arguments):
        status = run(["detect", *arguments, "--json"])
        out, notes = capsys.readouterr()
        return json.loads(out) if status == 0 else None, notes

    return call


def read(path):
    return pl.read_csv(path, schema_overrides={"id": pl.String})


def test_rows_come_back_with_scores_and_reasons_and_predict_agrees(detect):
    result, notes = detect("train.csv", "--out", "out.csv", "--model", "m.uj")
    assert result["features"] == 3 and "id (ids)" in notes and "label (labels)" in notes
    out = read("out.csv")
    assert out.drop("log_density", "anomaly", "reasons").equals(read("train.csv"))
    assert out["anomaly"][0] == 1 and out["reasons"][0].startswith("$_$ cost high")
    assert out["anomaly"].sum() == result["anomalies"] and result["most_unusual"][0]["row"] == 1

    read("train.csv").select("$_$ cost", "id", "disk", "cpu").write_csv("shuffled.csv")
    assert run(["predict", "m.uj", "shuffled.csv", "--out", "again.csv"]) == 0
    assert read("again.csv")[:, -3:].equals(out[:, -3:])


def test_validation_picks_the_method_and_keeps_the_optimistic_f1_apart(detect):
    result, _ = detect("train.csv", "--validation", "check.csv", "--label", "label")
    assert result["method"] in {candidate["method"] for candidate in result["candidates"]}
    assert result["optimistic_on_the_rows_that_chose_the_threshold"]["true_positives"] == 10
    assert result["cross_validated"]["f1"] > 0.8 and "f1" not in result


def test_a_file_that_chose_the_threshold_gives_no_test_score(detect):
    result, _ = detect("check.csv", "--validation", "check.csv", "--method", "diagonal")
    assert "against_labels" not in result
    result, _ = detect("train.csv", "--validation", "check.csv", "--method", "diagonal")
    assert result["against_labels"]["roc_auc"] == 1


def test_labels_may_be_words_under_any_name(detect):
    table = read("train.csv")
    table.with_columns(bad=pl.col("label") == 1).drop("label").write_csv("words.csv")
    result, _ = detect("words.csv", "--label", "bad", "--method", "full")
    assert result["features"] == 3 and result["against_labels"]["recall"] == 1


def test_an_incomplete_row_is_scored_and_not_dropped(detect):
    table = read("train.csv")
    pl.concat([table, table[0].with_columns(cpu=None)]).write_csv("gaps.csv")
    _, notes = detect("gaps.csv", "--method", "full", "--out", "out.csv")
    assert "missing values in 1 of 241 rows" in notes
    assert read("out.csv")["anomaly"][-1] == 1


def test_lists_run_a_sweep(detect):
    result, _ = detect(
        "train.csv", "--validation", "check.csv", "--support", "0.05,0.2", "--runs", "runs.csv"
    )
    runs = pl.read_csv("runs.csv")
    assert runs["support"].to_list() == [0.05, 0.2] and runs["average_precision"].max() == 1
    assert result["setting"]["support"] in (0.05, 0.2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "absent.csv"),
        ("train.csv --validation normal.csv", "no anomaly"),
        ("train.csv --validation normal.csv --support 0.1,0.2", "no anomaly"),
        ("train.csv --validation check.csv --label cpu", "a label is 1"),
        ("train.csv --validation check.csv --label kind", "kind"),
        ("train.csv --label label --columns cpu,label", "includes the label"),
        ("train.csv --validation check.csv --false-alarm-rate 0.1", "give one"),
        ("train.csv --support 0.1,0.2", "needs --validation"),
        ("train.csv --out train.csv", "would replace an input"),
    ],
)
def test_bad_input_names_its_cause(detect, arguments, cause):
    read("check.csv")[10:].write_csv("normal.csv")
    result, notes = detect(*arguments.split())
    assert result is None and cause in notes.splitlines()[-1]


def test_the_figure_is_written(detect, tmp_path):
    detect("train.csv", "--method", "diagonal", "--plot", "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_contour_lies_at_epsilon(fit, draw):
    x = draw()[:, :2]
    model = fit(x, "diagonal")
    contour = uj.plot.epsilon_contour(model, x).axes[0].collections[-1].get_paths()[0].vertices
    np.testing.assert_allclose(uj.anomaly.log_density(model, contour), model.log_epsilon, atol=0.01)


def test_the_f1_curve_and_the_histograms(fit, draw):
    f1_line = uj.plot.f1_curve([-7, -6, -8, -7], [1, 0, 1, 0]).axes[0].lines[0]
    assert f1_line.get_ydata().max() == pytest.approx(0.8)
    x = np.exp(draw() * [0.1, 1, 0.1])
    figure = uj.plot.transformed_features(fit(x, "diagonal", transform="log"), x, "abc")
    assert len(figure.axes) == 6 and figure.axes[0].get_title() == "b"
