import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj
from unsup_jax.recommender.catalog import UNKNOWN
from unsup_jax.recommender.methods import choose_method

RATINGS = {"who": ["a", "a", "b"], "what": [1, 2, 1], "stars": [5, 0, 3]}


def triples(data):
    users, items = data.users.ids[data.ratings.users], data.items.ids[data.ratings.items]
    return list(zip(users, items, data.ratings.values, strict=True))


@pytest.mark.parametrize("frame", [dict, pl.DataFrame, pd.DataFrame])
def test_the_first_three_columns_are_used_and_a_zero_is_a_rating(frame):
    data = uj.io.index_ratings(frame(RATINGS))
    assert triples(data) == [("a", "1", 5), ("a", "2", 0), ("b", "1", 3)]


@given(st.lists(st.from_regex(r"[0-9]{1,22}|[a-zé]{1,3}[0-9]?x", fullmatch=True), min_size=1))
def test_ids_stay_distinct_and_come_back_as_given(ids):
    ids = ["007", "7", "12345678901234567890", "12345678901234567891", *ids]
    data = uj.io.index_ratings({"user": ids, "item": list(range(len(ids)))})
    assert [user for user, _, _ in triples(data)] == ids


@pytest.mark.parametrize("typed", ["1", 1, 1.0, np.int64(1), [1], np.array([1]), pd.Series(["1"])])
def test_a_number_and_its_digits_are_one_id(typed):
    assert uj.io.index_ratings(RATINGS).items.indices(typed).tolist() == [0]


def test_a_stranger_gets_nobodys_index():
    items = uj.io.index_ratings(RATINGS).items
    assert items.indices(["01", "2", None]).tolist() == [UNKNOWN, 1, UNKNOWN]
    assert items.indices([None, None]).tolist() == [UNKNOWN] * 2
    with pytest.raises(ValueError, match="no item '01'"):
        items.known_indices(["2", "01"])


@pytest.mark.parametrize(
    "forms", [("Zo\u00eb", "Zoe\u0308"), ("Zoe\u0308", "Zo\u00eb"), ("A\xa0B", "A B")]
)
def test_two_unicode_forms_are_one_id_which_comes_back_as_it_first_appeared(forms):
    features = {"id": [forms[1], "b", forms[0]], "age": [20, 30, 20]}
    data = uj.io.index_ratings({"user": [*forms, "b"], "item": [1, 2, 1]}, features)
    assert data.users.ids.tolist() == [forms[0], "b"] and data.ratings.users.tolist() == [0, 0, 1]
    assert data.user_features.tolist() == [[20], [30]]
    assert [data.users.indices(form)[0] for form in forms] == [0, 0]


def test_a_header_or_an_option_overrides_the_order():
    table = {"n": [0, 1], "movieId": [8, 9], "rating": [4, 2], "userId": [1, 1], "fun": [1, 3]}
    assert triples(uj.io.index_ratings(table)) == [("1", "8", 4), ("1", "9", 2)]
    assert triples(uj.io.index_ratings(table, user="n", rating="fun"))[1] == ("1", "9", 3)


@pytest.mark.parametrize(
    ("times", "kept"),
    [({}, 2), ({"timestamp": [9, 8]}, 5), ({"date": ["2024-10-01", "2024-9-30 23:59"]}, 5)],
)
def test_a_pair_rated_twice_keeps_the_latest_rating_and_says_so(times, kept, caplog):
    data = uj.io.index_ratings({"u": [1, 1], "i": [2, 2], "r": [5, 2]} | times)
    assert triples(data) == [("1", "2", kept)]
    assert "dropped 1" in caplog.text


@pytest.mark.parametrize(
    ("third", "expected"),
    [
        ({"r": [5, 3]}, ("bayes", "explicit")),
        ({"r": [1, 0]}, ("bayes", "binary")),
        ({"r": [1, 1]}, (None, "implicit")),
        ({"timestamp": [964982703, 964981247]}, (None, "implicit")),
        ({}, (None, "implicit")),
    ],
)
def test_the_values_tell_the_kind_of_feedback(third, expected):
    data = uj.io.index_ratings({"u": [1, 2], "i": [1, 2]} | third)
    assert choose_method(data, None, None) == expected


def test_feature_rows_are_matched_by_id_and_bring_new_items(caplog):
    features = {"id": ["3", "1", "1"], "name": ["C", "A", "A"], "price": [30, 10, 10]}
    data = uj.io.index_ratings(RATINGS, item_features=features)
    assert data.items.ids.tolist() == ["1", "2", "3"] and data.ratings.shape == (2, 3)
    assert data.items.titles.tolist() == ["A", "", "C"]
    assert data.item_features.tolist() == [[10], [20], [30]]
    assert "1 of the 2 rated items have no row" in caplog.text


def test_the_ids_of_features_are_found_by_name_where_they_do_not_come_first():
    data = uj.io.index_ratings(RATINGS, item_features={"price": [2, 7], "What": [1, 2]})
    assert data.item_features.tolist() == [[2], [7]]
    items, rows = data.items.extended({"price": [9], "what": [3]})
    assert items.ids.tolist() == ["1", "2", "3"] and rows.tolist() == [[9]]
    titled = uj.io.index_ratings(RATINGS, item_features={"no": [1, 2], "what": ["Heat", "Big"]})
    assert titled.items.titles.tolist() == ["Heat", "Big"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"item_features": {"id": ["001"], "x": [1]}}, "no id in the first column"),
        ({"item_features": {"id": [1, 1], "x": [1, 2]}}, "different rows for the id '1'"),
        ({"ratings": RATINGS | {"who": ["a", None, "b"]}}, "row 2, column 'who' has no id"),
        ({"ratings": RATINGS | {"stars": [5, None, 3]}}, "row 2, column 'stars'"),
        ({"ratings": {"who": ["a"]}}, "a column of users and a column of items"),
        ({"user": "what", "item": "what"}, "two roles"),
        ({"time": "who", "user": "stars"}, "no date or time"),
    ],
)
def test_bad_tables_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        uj.io.index_ratings(**{"ratings": RATINGS} | arguments)
