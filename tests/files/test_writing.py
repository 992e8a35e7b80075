import os
import zipfile
from datetime import date, datetime, time

import numpy as np
import polars as pl
import pytest

import unsup_jax as uj

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "{=A1}"]
COLUMNS = {
    "id": ["007", "7", "12345678901234567890", "a,b", 'say "hi"'],
    "*": ["1", "2", "3", "4", "5"],
    "^a$": list("abcde"),
    "=note": FORMULAS,
    "value": np.array([-1.5, 1e-12, 1 / 3, 0, 2e9]),
}


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.tsv.gz", "t.parquet", "T.XLSX"])
def test_a_written_table_reads_back_the_same(tmp_path, name):
    uj.io.write_table(tmp_path / name, COLUMNS)
    table = uj.io.read_table(tmp_path / name)
    assert table.columns == list(COLUMNS)
    assert table.text("id").to_list() == COLUMNS["id"]
    assert table.text("=note").to_list() == FORMULAS
    np.testing.assert_array_equal(table.numbers(["value"]).ravel(), COLUMNS["value"])


def test_a_spreadsheet_finds_no_formula(tmp_path):
    uj.io.write_table(tmp_path / "t.csv", {"=a": ["=1+1", "@b", "-3", "-"]})
    assert (tmp_path / "t.csv").read_text().split() == ["'=a", "'=1+1", "'@b", "-3", "-"]
    uj.io.write_table(tmp_path / "t.xlsx", COLUMNS)
    assert b"<f" not in zipfile.ZipFile(tmp_path / "t.xlsx").read("xl/worksheets/sheet1.xml")


def test_numbers_read_as_text_are_numbers_in_parquet(tmp_path):
    columns = {"zip": ["01234", "99999"], "n": ["1", "NA"], "x": ["1.5", "-2e+3"]}
    uj.io.write_table(tmp_path / "t.parquet", columns)
    assert pl.read_parquet(tmp_path / "t.parquet").rows() == [
        ("01234", 1, 1.5),
        ("99999", None, -2000),
    ]


def test_a_workbook_changes_no_id(tmp_path):
    frame = pl.DataFrame({"a": [2**62 + 1, 3], "id": ["1.10", "1.1"], "gene": ["12e3", "7"]})
    uj.io.write_table(tmp_path / "t.xlsx", frame)
    assert uj.io.read_table(tmp_path / "t.xlsx").cells.equals(frame.cast(pl.String))


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match="'a' holds lists"):
        uj.io.write_table(tmp_path / "t.csv", pl.DataFrame({"a": [[1, 2]]}))
    with pytest.raises(ValueError, match=r"written as \.csv"):
        uj.io.write_table(tmp_path / "t.json", COLUMNS)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.parquet", "t.xlsx"])
@pytest.mark.parametrize("separator", ",;")
def test_cells_go_out_as_they_came_in(tmp_path, name, separator):
    spellings = ["3,4", "(1)", "192.168.100.101", "1.10", "1.070", "+5", "-0", " 7", "-$5", "TRUE"]
    spellings += ["1 000", "-7.5%", "0.12345678901234567890", "?"]
    given = pl.DataFrame({f"c{i}": [cell, "2"] for i, cell in enumerate(spellings)})
    given.write_csv(tmp_path / "in.csv", separator=separator)
    table = uj.io.read_table(tmp_path / "in.csv")
    uj.io.write_table(tmp_path / name, table.with_columns({"x": [0.5, 1.5]}))
    assert uj.io.read_table(tmp_path / name).cells.drop("x").rows() == given.rows()


@pytest.mark.parametrize("source", ["in.parquet", "in.xlsx"])
@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx"])
def test_typed_cells_keep_their_types(tmp_path, source, name):
    days, moments = [date(2024, 2, 13), None], [datetime(2024, 2, 13, 11, 30), None]
    given = pl.DataFrame(
        {"code": ["12", "7"], "n": [900, 3], "x": [900, 1.125], "day": days, "at": moments}
        | {"clock": [time(11, 30), None]},
        schema_overrides={"x": pl.Float64, "at": pl.Datetime("ms")},
    )
    uj.io.write_table(tmp_path / source, uj.io.as_table(given))
    uj.io.write_table(tmp_path / name, uj.io.read_table(tmp_path / source).with_columns({}))
    written = uj.io.read_table(tmp_path / name).cells
    assert (written.schema, written.rows()) == (given.schema, given.rows())


def test_measurements_are_numbers_however_they_were_spelt(tmp_path):
    (tmp_path / "in.csv").write_text("x;n;price;v\n1,50;1.070;2 €;1,10\n2,00;900;3 €;2,5\n")
    rows = uj.io.read_table(tmp_path / "in.csv").with_columns({})
    uj.io.write_table(tmp_path / "t.parquet", rows, numbers=["X", "n", "price"])
    assert pl.read_parquet(tmp_path / "t.parquet").row(0) == (1.5, 1070, "2 €", "1,10")


def test_what_a_sheet_cannot_hold_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match="row 2, column 'a' has 32,768"):
        uj.io.write_table(tmp_path / "t.xlsx", {"a": ["x", "x" * 2**15], "b": [1, 2]})
    with pytest.raises(ValueError, match="16,384 columns, not 16,385"):
        uj.io.write_table(tmp_path / "t.xlsx", np.zeros((1, 2**14 + 1)))
    assert not list(tmp_path.iterdir())


def test_a_new_column_never_replaces_one_of_the_input():
    frame = uj.io.as_table({"cluster": ["a", "b"]}).with_columns({"cluster": np.arange(2)})
    assert frame.to_dict(as_series=False) == {"cluster_input": ["a", "b"], "cluster": [0, 1]}


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "t.csv"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    for write in [uj.io.write_table, uj.save]:
        with pytest.raises(OSError, match=r"cannot write .*t\.csv: No space left"):
            write(path, COLUMNS)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_keeps_a_link_and_the_permissions(tmp_path):
    target, link = tmp_path / "private.csv", tmp_path / "link.csv"
    target.touch(0o600)
    link.symlink_to(target)
    uj.io.write_table(link, {"a": [1]})
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("a\n1\n", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        uj.io.write_table(pipe, {"a": [1]})
        assert reader.read() == b"a\n1\n"
    assert pipe.is_fifo()
