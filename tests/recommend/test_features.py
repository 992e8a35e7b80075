import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj
from unsup_jax.recommender.features import Encoding

FILMS = {
    "id": [1, 2, 3, 4],
    "title": ["Heat (1995)", "2001: A Space Odyssey (1968)", "Babylon 5", "Matrix, The (1999) "],
    "genres": ["Action|Crime", "Sci-Fi", None, "action | Sci-Fi|Action"],
    "minutes": [170, 149, None, 136],
    "studio": ["WB", "MGM", "MGM", "WB"],
}


def encoded(**columns):
    table = {"id": list(range(len(next(iter(columns.values()))))), **columns}
    encoding = Encoding.of(table)
    return dict(zip(encoding.names, encoding.apply(table).T.tolist(), strict=True))


@pytest.mark.parametrize("frame", [dict, pl.DataFrame, pd.DataFrame])
def test_each_kind_of_column(frame):
    encoding = Encoding.of(frame(FILMS))
    assert encoding.title == "title"
    assert dict(zip(encoding.names, encoding.apply(frame(FILMS)).T.tolist(), strict=True)) == {
        "year of title": [1995, 1968, pytest.approx(5962 / 3), 1999],
        "year of title is missing": [0, 0, 1, 0],
        "genres=action": [1, 0, 0, 1],
        "genres=sci-fi": [0, 1, 0, 1],
        "minutes": [170, 149, pytest.approx(455 / 3), 136],
        "minutes is missing": [0, 0, 1, 0],
        "studio=mgm": [0, 1, 1, 0],
        "studio=wb": [1, 0, 0, 1],
    }


def test_a_saved_encoding_takes_new_rows_by_column_name(tmp_path):
    uj.save(tmp_path / "encoding.uj", Encoding.of(FILMS))
    new = {"id": [9], "studio": ["A24"], "Minutes": [90], "genres": ["Opera|Sci-Fi"]}
    row = uj.load(tmp_path / "encoding.uj").apply(new | {"title": ["New (2030)"]})
    assert row.tolist() == [[2030, 0, 0, 1, 90, 0, 0, 0]]


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_column_of_true_lists(frame):
    table = frame({"id": [1, 2, 3], "tags": [["a", "b"], ["b"], ["a"]]})
    assert Encoding.of(table).apply(table).tolist() == [[1, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    "cells",
    [["a|b", "b", "a"], ["a; b", "b", "a"], ["a, b", "b", "a"], ["['a', 'b']", "['b']", '["a"]']],
)
def test_ways_to_write_a_list(cells):
    assert encoded(tags=cells) == {"tags=a": [1, 0, 1], "tags=b": [1, 1, 0]}


def test_a_comma_in_a_category_makes_no_list():
    assert list(encoded(city=["Austin, TX", "Reno, NV"] * 2)) == [
        "city=austin, tx",
        "city=reno, nv",
    ]


@pytest.mark.parametrize("date", ["1995-12-15", "15/12/1995", "15-Dec-1995", "Dec 15, 1995"])
def test_a_date_gives_its_year(date):
    assert encoded(born=[date, "2001-01-01"]) == {"year of born": [1995, 2001]}


def test_a_spreadsheets_day_numbers_do_not_pass_for_missing_dates():
    encoding = Encoding.of({"id": [1, 2], "born": ["1995-12-15", "2001-01-01"]})
    with pytest.raises(ValueError, match="'born' holds numbers such as 35048"):
        encoding.apply({"id": [3], "born": [35048]})


def test_both_spellings_of_an_accent_are_one_category():
    assert encoded(city=["Z\u00fcrich", "Zu\u0308rich"]) == {"city=z\u00fcrich": [1, 1]}


def test_a_gross_value_does_not_set_what_stands_in_for_missing_ones():
    assert 1 < encoded(size=[1, 2, 3] * 30 + [999_999, None])["size"][-1] < 3


def test_codes_are_categories_not_numbers():
    columns = encoded(zip=["01002", "90210"] * 2, brand_id=[7, 7, 9, 9])
    assert list(columns) == ["zip=01002", "zip=90210", "brand_id=7", "brand_id=9"]


def test_text_that_never_repeats_is_left_out_and_reported(caplog):
    with caplog.at_level(logging.WARNING):
        assert encoded(name=["Ann", "Bo"], url=["a.org", "b.org"], imdbId=[11, 12]) == {}
    assert "left out url, imdbId" in caplog.text


def test_a_word_among_numbers_is_an_error_that_names_it():
    with pytest.raises(ValueError, match=r"row 3, column 'age'.*'old'"):
        encoded(age=["20", "30", "old", "40"])


@given(st.lists(st.sets(st.sampled_from("abcde"), min_size=1), min_size=1, max_size=8))
def test_lists_become_their_membership_matrix(sets):
    sets = sets * 2
    columns = encoded(tags=["|".join(sorted(tags)) for tags in sets])
    for tag in set().union(*sets):
        np.testing.assert_array_equal(columns[f"tags={tag}"], [tag in tags for tags in sets])
