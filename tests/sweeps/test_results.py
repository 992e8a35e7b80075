import json
from typing import NamedTuple

import jax
import numpy as np
import polars as pl
import pytest
import scipy.stats
from cyclopts import App, CycloptsError
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj
from unsup_jax.cli.sweeping import NO_SWEEP, Floats, Integers, SweepOptions, run_sweep, single
from unsup_jax.sweeps import interquartile_mean

KEY = jax.random.key(0)


def bowl(key, rate=0.1, kind="a"):
    noise = jax.random.normal(key)
    return {"loss": (jax.numpy.log10(rate) + 2) ** 2 + len(kind) + 0.1 * noise}


@pytest.fixture(scope="module")
def result():
    return uj.sweep(bowl, KEY, seeds=8, rate=[-1.0, 1e-3, 1e-2, 1e-1], kind=["a", "=b$_$"])


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30))
def test_interquartile_mean_is_scipys_trimmed_mean(values):
    assert interquartile_mean(values) == pytest.approx(scipy.stats.trim_mean(values, 0.25))


def test_a_printed_table_shows_every_column():
    axes = {f"axis_{number}": [1] for number in range(6)}
    result = uj.sweep(lambda key, **_: 1.0, KEY, compiled=False, **axes)
    for table in result.table, result.summary("value"):
        for text in str(table), repr(table), table._repr_html_():
            assert "…" not in text and all(name in text for name in table.columns)


def test_summary_agrees_with_pandas(result):
    summary = result.summary("loss").filter(failed=0)
    expected = result.to_pandas().query("not failed").groupby("setting")["loss"]
    np.testing.assert_allclose(summary["mean"], expected.mean())
    np.testing.assert_allclose(summary["iqm"], expected.agg(scipy.stats.trim_mean, 0.25))
    assert (
        (summary["mean_low"] < summary["mean"]) & (summary["mean"] < summary["mean_high"])
    ).all()
    assert result.summary("loss")["runs", "failed", "mean", "iqm_low"].row(0) == (8, 8, None, None)


def test_best_names_a_setting_and_its_best_seed(result):
    best = result.best("loss", "min", "iqm")
    assert best.setting == {"rate": 1e-2, "kind": "a"}
    assert best.output["loss"] == result.table["loss"].min() == result.table["loss"][best.run]
    assert result.best("loss", "max").setting["kind"] != "a"
    with pytest.raises(ValueError, match=r"no metric 'los'; the runs gave \['loss'\]"):
        result.best("los", "min")
    with pytest.raises(ValueError, match="direction must be one of min, max"):
        result.best("loss", "lowest")


def test_a_written_table_comes_with_what_it_takes_to_repeat_it(result, tmp_path):
    result.write(tmp_path / "runs.parquet")
    result.write(tmp_path / "runs.csv")
    assert pl.read_parquet(tmp_path / "runs.parquet").equals(result.table)
    assert pl.read_csv(tmp_path / "runs.csv")["kind"][-1] == "'=b$_$"
    provenance = json.loads((tmp_path / "runs.csv.json").read_text())
    assert provenance["versions"]["jax"] == jax.__version__
    assert (provenance["key"], provenance["seeds"], provenance["function"]) == ([0, 0], 8, "bowl")
    assert provenance["axes"]["rate"] == [-1.0, 1e-3, 1e-2, 1e-1]


def test_objects_without_a_name_are_told_apart_by_their_place():
    table = uj.sweep(lambda key, rule: 0, KEY, rule=[object(), object()], compiled=False).table
    assert table["rule"].to_list() == ["object #0", "object #1"]


def test_the_plot_shows_each_settings_mean_and_the_failures(result, tmp_path):
    figure = uj.plot.sweep(result, "loss")
    uj.plot.save_figure(tmp_path / "sweep.png", figure)
    first, _, failures = figure.axes[0].lines
    means = result.summary("loss").filter(kind="a")["mean"]
    np.testing.assert_array_equal(first.get_ydata(), means.to_numpy())
    assert set(failures.get_xdata()) == {-1}
    assert [axes.get_xlabel() for axes in figure.axes] == ["rate", "kind"]


class Trained(NamedTuple):
    score: jax.Array
    history: dict


def train(key, rate, task):
    steps = np.arange(1, 6)
    curve = rate * steps + len(task) + jax.random.normal(key, (5,))
    return Trained(curve[-1], {"steps": 10 * steps, "return": curve})


@pytest.fixture(scope="module")
def trained():
    return uj.sweep(train, KEY, seeds=[3, 1, 4, 15, 9], rate=[0.1, 0.3], task=["a|b", "50%_$x"])


def test_a_comparison_pairs_the_seeds(trained):
    first, second = {"rate": 0.3, "task": "a|b"}, {"rate": 0.1, "task": "a|b"}
    found, (better, worse) = (
        trained.compare("score", first, second, "max"),
        trained.scores("score")[[2, 0]],
    )
    assert found[:3] == pytest.approx([1, 1, 1], abs=1e-5) and found.p_value < 1e-6
    assert found.probability_of_improvement == np.mean(better[:, None] > worse)
    opposite = trained.compare("score", 2, 0, "min").probability_of_improvement
    assert opposite == pytest.approx(1 - found.probability_of_improvement)
    with pytest.raises(ValueError, match="must name one setting, but fits 2"):
        trained.compare("score", {"rate": 0.3}, second, "max")


def test_curves_are_summarised_and_drawn_point_by_point(trained, tmp_path):
    curves = [output.history["return"] for output in trained.outputs[:5]]
    expected = scipy.stats.trim_mean(curves, 0.25)
    summary = trained.curve_summary("history.return").filter(setting=0)
    np.testing.assert_allclose(summary["iqm"], expected, rtol=1e-6)
    figure = uj.plot.curves(trained, "history.return", x="history.steps")
    uj.plot.save_figure(tmp_path / "curves.png", figure)
    drawn = figure.axes[0].lines[0].get_xydata().T
    np.testing.assert_allclose(drawn, [[10, 20, 30, 40, 50], expected], rtol=1e-6)
    with pytest.raises(ValueError, match=r"in place of loss are \['return', 'steps'\]"):
        trained.curves("history.loss")


def test_a_profile_is_the_share_of_pooled_runs_above_each_threshold(trained):
    lines = uj.plot.profiles(trained, "score", "max", over="task").axes[0].lines
    thresholds, shares = lines[1].get_xydata().T
    pooled = trained.table.filter(rate=0.3)["score"].to_numpy()
    np.testing.assert_allclose(shares, scipy.stats.ecdf(pooled).sf.evaluate(thresholds))
    assert [line.get_label() for line in lines] == ["rate = 0.1", "rate = 0.3"]


def test_tables_for_a_paper_keep_text_as_text():
    values = iter([1.0, 2.0, 3.0, *[np.nan] * 3])
    options = {"seeds": 3, "my_task": ["a|b", "50%_$x"], "compiled": False}
    result = uj.sweep(lambda key, my_task: next(values), KEY, **options)
    assert result.to_markdown().splitlines()[2:] == [
        r"| a\|b | 2.0 (-0.5 to 4.5) |",
        r"| 50%\_\$x | failed |",
    ]
    assert result.to_latex().splitlines()[2:6:3] == [
        r"my\_task & value \\",
        r"50\%\_\$x & failed \\",
    ]


def test_a_saved_result_answers_as_it_did(result, trained, tmp_path):
    uj.save(tmp_path / "both.uj", [result, trained])
    loaded, loaded_curves = uj.load(tmp_path / "both.uj")
    assert loaded.table.equals(result.table) and loaded.provenance == result.provenance
    assert loaded.summary().equals(result.summary())
    assert loaded.best("loss", "min").output == result.best("loss", "min").output
    assert loaded.best("loss", "min").setting == {"rate": 1e-2, "kind": "a"}
    assert loaded_curves.curve_summary("history.return").equals(
        trained.curve_summary("history.return")
    )


def command(*arguments):
    app = App(result_action="return_value")

    @app.default
    def fit(*, rate: Floats = None, size: Integers = None, sweep: SweepOptions = NO_SWEEP):
        options = {"rate": rate, "size": size}
        if not sweep.wanted(options):
            return single(options)
        return run_sweep(bowl, KEY, options, sweep, metric="loss", direction="min", static=["size"])

    return app(arguments, exit_on_error=False, print_error=False)


def test_a_command_with_a_list_of_values_sweeps(tmp_path, capsys):
    assert command("--rate", "1e-3", "--size", "4") == {"rate": 1e-3, "size": 4}
    runs = tmp_path / "runs.csv"
    _, best = command("--rate", "0.1, 0.01", "--rate", "1", "--seeds", "2", "--runs", str(runs))
    assert best.setting == {"rate": 0.01} and len(pl.read_csv(runs)) == 6
    printed = capsys.readouterr()
    assert printed.out == "" and "best: rate 0.01" in printed.err


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [("--size", "1.5", "whole numbers"), ("--rate", "1,", "numbers"), ("--rate", "0,01", "0.05")],
)
def test_a_list_that_is_none_is_refused(option, text, message):
    with pytest.raises(CycloptsError, match=message):
        command(option, text)
