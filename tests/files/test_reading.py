import gzip
import io
import os
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj

CLEAN = """id,name,height,weight
007,Zoë Müller,1.71,1200.5
7,"Bo, Jr",1.82,3400
12,Renée,-0.5,21000.25
13,Dee,1.625,18
"""
SEMICOLONS = """id;name;height;weight
007;Zoë Müller;1,71;1200,5
7;Bo, Jr;1,82;3400
12;Renée;-0,5;21000,25
13;Dee;1,625;18
"""
TABS = SEMICOLONS.replace(", ", "~").replace(",", ".").replace("~", ", ").replace(";", "\t")
NUMBERS = [[1.71, 1200.5], [1.82, 3400], [-0.5, 21000.25], [1.625, 18]]

FORMS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200").replace("3400", "3.400"),
    "thousands spaces": SEMICOLONS.replace("21000", "21\u00a0000"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("3400", '"3,400"'),
    "minus sign": CLEAN.replace("-", "−"),
    "negatives in brackets": CLEAN.replace("-0.5", "(0.5)"),
    "trailing minus": SEMICOLONS.replace("-0,5", "0,5-"),
    "tabs": TABS,
    "pipes": TABS.replace("\t", "|"),
    "double colons": TABS.replace("\t", "::"),
    "spaces after commas": CLEAN.replace(", ", "~").replace(",", ", ").replace("~", ", "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n12", "\n\n  \n,,,\n12") + "\n\n",
    "title": "Patients, spring 2024\n\n" + CLEAN,
    "padded title": "Patients,,,\nRows:,4,,\n,,,\n" + CLEAN,
    "comments": "# Exported: 2024-01-01\n# Source: lab\n" + CLEAN,
    "group names": "Who,,Body,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "code fence": f"```csv\n{CLEAN}```\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,4.655,25618.75\n",
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": TABS.encode("utf-16"),
    "windows": SEMICOLONS.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table [1].dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return uj.io.read_table(path, **options)

    return read


def assert_is_the_clean_table(table):
    assert table.columns == ["id", "name", "height", "weight"]
    assert table.text("id").to_list() == ["007", "7", "12", "13"]
    assert table.text("name").to_list() == ["Zoë Müller", "Bo, Jr", "Renée", "Dee"]
    assert table.numbers(["height", "weight"]).tolist() == NUMBERS


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(read, form):
    assert_is_the_clean_table(read(FORMS[form]))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert_is_the_clean_table(uj.io.read_table("-"))


def test_a_workbook_with_a_title_keeps_ids_and_every_digit(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("notes").write_column(0, 0, ["note", "none"])
        sheet = book.add_worksheet("data")
        rows = [["Report"], [], ["id", "dose"], ["007", 1.25e-12], [7, 1 / 3], [1234567890123, 2]]
        for index, row in enumerate(rows):
            sheet.write_row(index + 1, 1, row)
    table = uj.io.read_table(tmp_path / "book.xlsx", sheet="data")
    assert table.text("id").to_list() == ["007", "7", "1234567890123"]
    assert table.numbers(["dose"]).ravel().tolist() == [1.25e-12, 1 / 3, 2]
    with pytest.raises(ValueError, match=r"notes.*data"):
        uj.io.read_table(tmp_path / "book.xlsx", sheet="other")


def test_parquet_and_npy(tmp_path):
    pd.DataFrame(NUMBERS, columns=["a", "b"]).to_csv(tmp_path / "x.csv", index=False)
    pl.read_csv(tmp_path / "x.csv").write_parquet(tmp_path / "x.parquet")
    np.save(tmp_path / "x.npy", NUMBERS)
    np.save(tmp_path / "column.npy", np.arange(3, dtype=">i4"))
    for name in ["x.parquet", "x.npy"]:
        assert uj.io.read_table(tmp_path / name).numbers([0, 1]).tolist() == NUMBERS
    assert uj.io.read_table(tmp_path / "column.npy").numbers([0]).tolist() == [[0], [1], [2]]


def test_an_npy_file_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(ValueError, match="Object arrays"):
        uj.io.read_table(tmp_path / "x.npy")


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2\n3,4.5\n5,6\n",
        "1,5;2\n3;4,5\n5;6\n",
        "   1.5    2\n     3  4.5\n     5    6\n",
        "1.5 \t2\n3 \t4.5\n5 \t6\n",
        "1,5\t2\n3\t4,5\n5\t6\n",
        "1.5::2\n3::4.5\n5::6\n",
        "Run 7 of the second series\nx y\n1.5 2\n3 4.5\n5 6\n",
        '"x 1" "y"\n1.5 2\n3 4.5\n5 6\n',
        "*,^y$\n1.5,2\n3,4.5\n5,6\n",
        "x;y\n1.500e0;2.000e0\n3.000e0;4.500e0\n5.000e0;6.000e0\n",
        "# x y\n1.5 2\n3 4.5\n5 6\n",
        "Source,lab\n\nx,y\n1.5,2\n3,4.5\n5,6\n",
        "x,y\n\n1.5,2\n3,4.5\n5,6\n",
        "0,1\n1.5,2\n3,4.5\n5,6\n",
        "2019,2020\n1.5,2\n3,4.5\n5,6\n",
    ],
)
def test_the_first_row_of_data_is_found_with_or_without_a_header(read, content):
    table = read(content)
    assert table.numbers(table.columns).tolist() == [[1.5, 2], [3, 4.5], [5, 6]]


def test_a_first_row_that_happens_to_count_up_is_data(read):
    assert len(read("1,2\n1.5,1.8\n5,8\n")) == 3


@pytest.mark.parametrize("separator", ";\t| ")
def test_decimal_commas_without_a_header(read, separator):
    table = read("1,5;2,5\n3,5;4,5\n".replace(";", separator))
    assert table.numbers([0, 1]).tolist() == [[1.5, 2.5], [3.5, 4.5]]


def test_lists_of_numbers_in_a_cell_are_not_decimal_commas(read):
    assert read("id,tags\n1,5;7\n2,3;4\n3,8;9\n").text("tags").to_list() == ["5;7", "3;4", "8;9"]


@pytest.mark.parametrize("header", ["id,kind", ",kind"])
def test_a_table_of_text_keeps_its_header_and_its_rows(read, header):
    table = read(f"{header}\na,x\nb,y\n\nc,z\n")
    assert table.text("kind").to_list() == ["x", "y", "z"]


def test_the_header_that_pandas_writes_for_an_array(read):
    table = read(pd.DataFrame([[5, 7], [9, 3]]).to_csv())
    assert table.numbers(["0", "1"]).tolist() == [[5, 7], [9, 3]]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("cp1252", word) for word in ["é", "Größe", "São João", "Øre €", "µm ±", "crème brûlée"]),
        *(("utf-8", word) for word in ["é", "°C", "東京", "✅", "Łódź"]),
        ("utf-8", "−0.5"),
        ("utf-16-be", "Zoë"),
        ("utf-8", "👩\u200d🔧 ✅"),
        ("utf-16-le", "Zoë"),
        ("utf-16-le", "plain"),
    ],
)
def test_encodings_are_told_from_one_word(read, encoding, word):
    table = read(f"name,x\nann,1\n{word},2\nbo,3\n".encode(encoding))
    assert table.text("name")[1] == word


@pytest.mark.parametrize("word", ["é", "Größe", "À la"])
def test_a_windows_header_above_many_numbers(read, word):
    assert read((f"{word};x\n" + "1,5;-2,25\n" * 400).encode("cp1252")).columns == [word, "x"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Москва"),
        ("koi8-r", "Иванов Петров Сидоров Казань Омск"),
        ("cp1250", "Łódź Kraków Gdańsk Wrocław Poznań Białystok"),
        ("cp1253", "Αθήνα Θεσσαλονίκη Πάτρα"),
        ("cp932", "東京 大阪 名古屋 さくら 売上"),
        ("gbk", "北京 上海 广州 价格 数量"),
        ("cp1252", "Zoë Müller Renée"),
    ],
)
def test_a_code_page_is_told_from_words_far_down_among_numbers(read, encoding, words):
    content = "name;x\n" + "ann;1,5\n" * 30_000 + f"{words};2\n"
    assert read(content.encode(encoding)).text("name")[-1] == words


def test_a_file_of_two_encodings_is_refused_with_its_line(read):
    with pytest.raises(ValueError, match=r"line 3 is in another encoding; --encoding"):
        read("name,x\nRenée,1\n".encode() + "Zoë,2\n".encode("cp1252"))


@pytest.mark.parametrize("content", ["1,2,3\n1,3,4.5\n2,2,1\n", "ann,up,5\nbo,up,3\nbo,jaws,1\n"])
def test_ratings_without_a_header_keep_their_first_row(read, content):
    assert len(read(content)) == 3


def test_options_settle_what_detection_cannot(read):
    assert read("1,2\n3,4\n", header=True).columns == ["1", "2"]
    assert len(read("a,b\nc,d\n", header=False)) == 2
    assert read("a,b\nx,y\n1,2\n", skip=1).columns == ["x", "y"]
    assert read("x\n1,5\n2,5\n", separator=";").numbers(["x"]).tolist() == [[1.5], [2.5]]
    assert read("a,b\n東京,1\n".encode("cp932"), encoding="shift-jis").text(0)[0] == "東京"
    assert read("a,b\nZoë,1\n".encode("utf-8-sig"), encoding="UTF8").columns == ["a", "b"]
    assert read("a,b\nZoë,1\n".encode("latin-1"), encoding="latin-1").text(0)[0] == "Zoë"
    assert read("a,b\nŁódź,1\n".encode("cp1250"), encoding="cp1250").text(0)[0] == "Łódź"


def test_a_comma_before_three_digits_needs_the_decimal_option(read):
    content = "a\tb\n1,234\t1\n2,500\t2\n3,750\t3\n"
    with pytest.raises(ValueError, match=r"row 1, column 'a' holds '1,234'.*--decimal"):
        uj.io.prepare(read(content))
    assert read(content, decimal=",").numbers(["a"])[0, 0] == 1.234
    assert read(content, decimal=".").numbers(["a"])[0, 0] == 1234


def test_quotes_inside_unquoted_cells_are_text(read):
    table = read('item\tprice\n12" pizza\t9\nsoup\t4\n')
    assert table.text("item").to_list() == ['12" pizza', "soup"]


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", "::"])
@pytest.mark.parametrize("cell", ['"Loud Lou" and the Kettles', '"Up" and "Down"', '7" or 12"'])
def test_a_cell_with_quotes_that_do_not_enclose_it_stands_as_it_is(read, separator, cell):
    table = read(f"band~n\nAbba~1\n{cell}~2\n{cell}~3\n".replace("~", separator))
    assert table.cells.rows() == [("Abba", "1"), (cell, "2"), (cell, "3")]


def test_stray_quotes_leave_the_quoted_cells_whole(read):
    table = read('a,n\n"x,\n""y""",1\n12" pizza,2\n"Lou" Reed,3\n')
    assert table.text("a").to_list() == ['x,\n"y"', '12" pizza', '"Lou" Reed']
    assert read('a\tn\n"Weird Al\t1\nb\t2\n').text("a").to_list() == ['"Weird Al', "b"]


def test_a_value_under_a_blank_last_name_is_kept(read):
    table = read("user,game,value,\n1,a,2,\n2,b,3,note\n3,c,4,\n")
    assert table.text("column_4").to_list() == [None, "note", None]


@pytest.mark.parametrize("cell", ["x" * 140_000, '"' + "a, b\n" * 30_000 + 'c"'], ids=["x", "ab"])
@pytest.mark.parametrize("separator", ",;")
def test_a_very_long_cell(read, cell, separator):
    table = read(f"note~x\n{cell}~1\nshort~2\n".replace("~", separator))
    assert table.cells.rows() == [(cell.strip('"'), "1"), ("short", "2")]


def test_ragged_lines_and_a_single_column(read):
    assert read("a;b;c;d\n1,5;2\n2;3;4\n3;4,5;5;6\n7;1\n8,5;1;2\n").columns == list("abcd")
    assert read("x\n1,5\n2\n1.200,25\n").numbers(["x"]).ravel().tolist() == [1.5, 2, 1200.25]
    assert read("x\n12 €\n1 200,5 €\n").numbers(["x"]).ravel().tolist() == [12, 1200.5]
    assert read("1,a|b\n2,c|d\n").text(1).to_list() == ["a|b", "c|d"]


def test_unzipping_reserves_no_more_than_the_content(read):
    tracemalloc.start()
    read(FORMS["gzip"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25


def test_standard_input_comes_in_pieces_as_it_arrives(monkeypatch):
    output, into = os.pipe()
    with os.fdopen(output) as stream:
        monkeypatch.setattr("sys.stdin", stream)
        pieces, seen = uj.io.read_pieces("-"), []
        for sent in [b"Title\n\nx\tn\n1,5\ta\n2,", b"5\tb\n", b'1.070\t"c\nd"\n']:
            os.write(into, sent)
            piece = next(pieces)
            seen += zip(piece.numbers(["x"]).ravel(), piece.text("n"), strict=True)
        os.close(into)
        assert not list(pieces)
    assert seen == [(1.5, "a"), (2.5, "b"), (1070, "c\nd")]


def test_repeated_and_absent_names_lose_no_column(read):
    assert read(",a,a\n0,1,2\n1,3,4\n").columns == ["column_1", "a", "a_"]


def test_skipped_rows_are_reported(read, caplog):
    read("Patients\n" + FORMS["totals"].replace("\n12", "\n\n12"))
    assert all(note in caplog.text for note in ["'Patients'", "1 blank row", "totals"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (" \n\n", "empty"),
        ("a,b\n", "no rows"),
        ('[{"a": 1, "b": 2},\n{"a": 3, "b": 4}]', "JSON"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 2 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "3,4,5\n", "line 302 has 3 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3 has a quote"),
        (FORMS["gzip"][:-20], "ended before"),
        (b"PK\x03\x04 not a workbook", "cannot read"),
        (b"PAR1\x15 not parquet", "cannot read"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15", "not text"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("cell", "cause"), [("about 3", "holds 'about 3'"), ("inf", "is infinite"), ("NA", "has no")]
)
def test_a_bad_number_is_named_by_row_and_column(read, cell, cause):
    with pytest.raises(ValueError, match=f"row 2, column 'b' {cause}"):
        read(f"a,b\n1,2\n3,{cell}\n5,6\n").numbers(["a", "b"])


def test_a_file_too_large_for_memory_is_refused_unread(tmp_path):
    with (tmp_path / "sparse.csv").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(MemoryError, match=r"needs about 4,398\.0 GB"):
        uj.io.read_table(tmp_path / "sparse.csv")


def test_a_file_that_unzips_past_the_memory_is_refused(read, monkeypatch):
    monkeypatch.setattr("unsup_jax.parallel.quotas.memory", lambda: 10**5)
    with pytest.raises(MemoryError, match="once it is unzipped"):
        read(gzip.compress(b"1,2\n" * 10**5))


def test_ids_are_text_however_they_are_stored(read):
    long = "12345678901234567890"
    assert read(f"id,x\n{long},1\n{long[:-1]}1,2\n").text("id").to_list() == [long, long[:-1] + "1"]
    assert read("id,x\n1.0,1\n20.0,2\n").text("id").to_list() == ["1", "20"]
    assert read("id;x\n1.100;1,5\n1.200;2,5\n").text("id").to_list() == ["1.100", "1.200"]
    frame = pd.DataFrame({"a": [1.0, np.nan, 1e17], "b": [1, "x", None]})
    assert uj.io.as_table(frame).text("a").to_list() == ["1", None, "1" + "0" * 17]
    assert uj.io.as_table(frame).text("b").to_list() == ["1", "x", None]


@given(
    st.lists(st.tuples(*[st.floats(-1e15, 1e15)] * 3), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("  ", "."), ("::", ".")]),
    st.booleans(),
)
def test_any_floats_come_back_exactly(tmp_path_factory, rows, dialect, named):
    separator, decimal = dialect
    cells = [["a", "b", "c"]] * named + [[repr(x).replace(".", decimal) for x in r] for r in rows]
    path = tmp_path_factory.mktemp("floats") / "x.txt"
    path.write_text("\n".join(map(separator.join, cells)))
    np.testing.assert_array_equal(uj.io.read_table(path).numbers([0, 1, 2]), rows)
