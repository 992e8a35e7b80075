import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest

import unsup_jax as uj
from unsup_jax import cli

pytestmark = pytest.mark.xdist_group("commands")  # one worker compiles the shared programs
GROUPS = np.arange(60) % 3
POINTS = np.array([[1.7e9, 0], [1.7e9 + 10, 0], [1.7e9, 10]])[GROUPS]
POINTS += np.random.default_rng(0).normal(0, 0.5, POINTS.shape)
TABLE = pl.DataFrame(
    {"id": [f"{i:03}" for i in range(60)], "t": POINTS[:, 0], "v": POINTS[:, 1], "label": GROUPS}
)
WRONG_OPTIONS = ["--k three", "--kk 3", "--max-k 1", "--k 3 --checkpoint in.csv"]
MAIN = "from unsup_jax.cli import main; main()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("in.csv")


@pytest.fixture
def run(capfd):
    def run(line, status=0):
        assert cli.run(line.split()) == status, capfd.readouterr().err
        return capfd.readouterr()

    return run


def clusters_in(path):
    return uj.io.read_table(path).numbers(["cluster"]).ravel().tolist()


def test_cluster_keeps_the_rows_and_reports_the_true_inertia(run):
    printed = run("cluster in.csv --k 3 --out out.csv --json --plot p.png")
    result, written = json.loads(printed.out), pl.read_csv("out.csv", infer_schema=False)
    assert written.drop("cluster").write_csv() == Path("in.csv").read_text()
    assert clusters_in("out.csv") == GROUPS.tolist()
    means = np.array([POINTS[group::3].mean(axis=0) for group in range(3)])
    np.testing.assert_allclose(result["centroids"], means, rtol=0, atol=1e-4)
    assert result["inertia"] == pytest.approx(((POINTS - means[GROUPS]) ** 2).sum(), rel=1e-4)
    assert (result["columns"], result["sizes"]) == (["t", "v"], [20, 20, 20])
    assert "id (ids); label (labels)" in printed.err
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_predict_matches_columns_by_name_and_applies_the_saved_scaling(run):
    TABLE.with_columns(pl.col("v") * 1000).write_csv("in.csv")
    assert "--standardize" in run("cluster in.csv --k 3").err
    assert "--standardize" not in run("cluster in.csv --k 3 --standardize --model m.uj").err
    TABLE.select(V=pl.col("v") * 1000, other=1, T="t")[1:].write_parquet("new.parquet")
    run("predict m.uj new.parquet --out out.xlsx")
    assert clusters_in("out.xlsx") == GROUPS[1:].tolist()

    TABLE.drop("v").write_csv("short.csv")
    assert "no column 'v'" in run("predict m.uj short.csv", status=1).err


def test_predict_takes_a_model_saved_from_python(run):
    uj.save("m.uj", uj.kmeans.fit(jax.random.key(0), POINTS, 3))
    assert pl.read_csv(run("predict m.uj in.csv").out.encode())["cluster"].to_list() == [*GROUPS]
    for other in {"a": 1}, uj.anomaly.select_threshold([-2, -1], [1, 0]):
        uj.save("m.uj", other)
        assert "predicts nothing" in run("predict m.uj in.csv", status=1).err


def test_rows_on_standard_output_are_not_mixed_with_the_summary(run):
    printed = run("cluster in.csv --k 3 --out -")
    assert pl.read_csv(printed.out.encode()).shape == (60, 5)
    assert "inertia" in printed.err


def test_without_k_it_chooses_and_says_why(run):
    printed = run("cluster in.csv --max-k 4 --json --elbow elbow.svg")
    assert json.loads(printed.out)["tried"]["k"] == [2, 3, 4]
    assert "chose k = 3" in printed.err
    assert "<svg" in Path("elbow.svg").read_text()


def test_a_list_of_k_runs_a_sweep(run):
    assert json.loads(run("cluster in.csv --k 3,4 --runs runs.csv --json").out)["k"] == 3
    assert pl.read_csv("runs.csv")["k"].to_list() == [3, 4]


def test_the_summary_shows_the_columns_that_separate_the_clusters(run):
    noise = np.random.default_rng(0).normal(size=(60, 7))
    noise[:, 6] += 20 * GROUPS
    pl.DataFrame(noise, list("abcdefg")).write_csv("in.csv")
    printed = run("cluster in.csv --k 3").out
    assert "5 of 7 columns" in printed
    assert printed.splitlines()[-4].split()[:4] == ["cluster", "rows", "mean", "g"]


def test_cosines_cluster_directions_whatever_the_lengths(run):
    random = np.random.default_rng(0)
    angles, lengths = GROUPS * 0.7 + random.normal(0, 0.02, 60), random.uniform(1, 50, (60, 1))
    directions = np.c_[np.cos(angles), np.sin(angles)]
    pl.DataFrame(directions * lengths, ["a", "b"]).write_csv("in.csv")
    result = json.loads(run("cluster in.csv --k 3 --metric cosine --model m.uj --json").out)
    sums = np.array([directions[group::3].sum(axis=0) for group in range(3)])
    norms = np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(result["centroids"], sums / norms, atol=1e-5)
    assert result["inertia"] == pytest.approx(60 - norms.sum(), rel=1e-2)

    pl.DataFrame(directions, ["a", "b"]).write_csv("new.csv")
    run("predict m.uj new.csv --out out.csv")
    assert clusters_in("out.csv") == GROUPS.tolist()
    Path("new.csv").write_text("a,b\n1,2\n0,0\n")
    assert "row 2 is all zeros" in run("predict m.uj new.csv", status=1).err


def test_a_weight_column_is_no_feature(run):
    TABLE.with_columns(w=2.0).write_csv("in.csv")
    weighted = json.loads(run("cluster in.csv --k 3 --weights w --json").out)
    plain = json.loads(run("cluster in.csv --k 3 --columns t,v --json").out)
    assert weighted["columns"] == ["t", "v"]
    assert weighted["inertia"] == pytest.approx(2 * plain["inertia"], rel=1e-4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cluster absent.csv --k 3 --out old.csv", "no such file: absent.csv"),
        ("cluster . --k 3", "is a folder"),
        ("cluster in.csv --k 61 --out old.csv", "60, but is 61"),
        ("cluster in.csv --k 3 --columns t,w", "no column 'w'"),
        ("cluster in.csv --k 3 --out ./in.csv", "would replace an input"),
        ("cluster in.csv --k 3 --model symbolic.csv", "would replace an input"),
        ("cluster in.csv --k 3 --out hard.csv", "would replace an input"),
        ("cluster in.csv --k 3 --model new --out new", "the file of --model"),
        ("cluster in.csv --k 3 --model old.csv --out nowhere/out.csv", "no folder"),
        ("cluster in.csv --k 3 --model old.csv --plot p.txt", "must end in"),
        ("cluster in.csv --k 3 --model old.csv --out .", "is a folder"),
        ("cluster in.csv --k 3 --encoding klingon", "klingon"),
        ("cluster in.csv --restarts 1,2", "needs --k"),
        ("predict old.csv in.csv --out old.csv", "would replace an input"),
        ("predict in.csv in.csv --out old.csv", "not a saved model"),
    ],
)
def test_a_fault_is_one_line_and_changes_no_file(run, line, cause):
    Path("old.csv").write_text("old")
    Path("symbolic.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed = run(line, status=1)
    assert printed.out == ""
    assert printed.err.splitlines()[-1].startswith("error: ")
    assert cause in printed.err.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "line", ["cluster", *(f"cluster in.csv {options}" for options in WRONG_OPTIONS)]
)
def test_a_wrong_command_line_is_one_line(run, line):
    assert len(run(line, status=2).err.splitlines()) == 1


def test_no_help_imports_an_array_library():
    script = """
import sys
from unsup_jax.cli import run
for words in ["", "cluster", "detect", "predict", "recommend fit", "recommend top", "agent train"]:
    assert run([*words.split(), "--help"]) == 0
assert not {"jax", "numpy", "polars"} & set(sys.modules)
"""
    assert b"--standardize" in subprocess.check_output([sys.executable, "-c", script])


def test_an_output_does_not_replace_the_file_behind_standard_input():
    with Path("in.csv").open() as table:
        command = [sys.executable, "-c", MAIN, "cluster", "-", "--out", "in.csv"]
        assert (
            b"would replace an input"
            in subprocess.run(command, stdin=table, capture_output=True).stderr
        )


def test_the_process_reads_a_pipe_and_keeps_and_mends_its_compiled_programs(tmp_path):
    uj.save("m.uj", uj.kmeans.fit(jax.random.key(0), POINTS, 3))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    header, rows = Path("in.csv").read_bytes().split(b"\n", 1)
    predict = partial(
        subprocess.check_output,
        [sys.executable, "-c", MAIN, "predict", "m.uj", "-"],
        input=header + b"\n" + 1000 * rows,  # a few rows would compile nothing
        env=inherited | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)},
    )
    assert pl.read_csv(output := predict())["cluster"].to_list() == 1000 * GROUPS.tolist()

    entry = next(tmp_path.glob("**/unsup-jax/compiled/jit_*-cache"))
    entry.write_bytes(entry.read_bytes()[:100])  # as a kill leaves it: cut, and without its time
    entry.with_name(entry.name.replace("-cache", "-atime")).unlink()
    assert predict() == output
    assert entry.stat().st_size > 100


def test_a_bar_is_drawn_only_on_a_terminal(monkeypatch, capsys):
    for terminal in (False, True):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
        with uj.io.progress_bar("Fitting") as progress:
            progress(1, 4)
        printed = capsys.readouterr()
        assert (printed.out, "25%" in printed.err) == ("", terminal)
