"""Which column plays which role, and what its values are taken for."""

import jax
import numpy as np
import pytest

import unsup_jax as uj
from unsup_jax.recommender.methods import choose_method

RANDOM = np.random.default_rng(0)
USERS, ITEMS = np.nonzero(RANDOM.random((30, 20)) < 0.4)
ROWS = np.arange(len(USERS))
CELLS = {
    "U": USERS,
    "I": ITEMS,
    "R": RANDOM.integers(1, 6, len(ROWS)),
    "percent": RANDOM.integers(0, 101, len(ROWS)),
    "serial": ROWS + 1,
    "shuffled": RANDOM.permutation(ROWS),
    "order": 70_000 + 2 * USERS + ITEMS // 10,
    "plays": np.exp(RANDOM.uniform(0, 12.7, len(ROWS))).astype(int),
    "hours": np.exp(RANDOM.normal(1, 2, len(ROWS))).round(1),
    "few": RANDOM.geometric(0.2, len(ROWS)),
    "epoch": 1_700_000_000 + RANDOM.integers(10**7, size=len(ROWS)),
    "dates": (RANDOM.integers(19_723, 20_023, len(ROWS)).astype("datetime64[D]")).astype(str),
    "of_item": ITEMS * 3 % 7,
    "of_user": [f"town {user % 4}" for user in USERS],
}


def table_of(layout):
    """`user_id:U` is a column called user_id that holds CELLS["U"]."""
    return {name: CELLS[kind] for name, kind in (part.split(":") for part in layout.split())}


@pytest.mark.parametrize(
    ("layout", "rating", "time", "feedback"),
    [
        ("id:serial user_id:U item_id:I stars:R", "stars", None, "explicit"),
        ("id:shuffled who:U what:I how:R", "how", None, "explicit"),
        ("Beleg:shuffled Kunde:U Artikel:I Note:R", "Note", None, "explicit"),
        ("u:U i:I x:hours", "x", None, "implicit"),
        ("n:serial a:U b:I c:R d:epoch", "c", "d", "explicit"),
        ("order_id:order customer_id:U product_id:I", None, None, "implicit"),
        ("InvoiceNo:order StockCode:I Quantity:R CustomerID:U", "Quantity", None, "implicit"),
        ("order_id:order shop_id:U thing_id:I", None, None, "implicit"),
        ("order_id:U product_id:I", None, None, "implicit"),
        ("user_id:U item_id:I created_at:epoch", None, "created_at", "implicit"),
        ("user_id:U item_id:I bought:dates", None, "bought", "implicit"),
        ("user:U item:I ticket:order slip:shuffled", None, None, "implicit"),
        ("user:U item:I price:percent shelf:of_item home:of_user", None, None, "implicit"),
        ("ISBN:I User-ID:U rating_id:serial Book-Rating:R", "Book-Rating", None, "explicit"),
        ("reviewerID:U asin:I unixTime:epoch overall:R", "overall", "unixTime", "explicit"),
        ("user:U artist:I plays:plays", "plays", None, "implicit"),
        ("user:U artist:I playCount:R", "playCount", None, "implicit"),
        ("user:U game:I watch_time:percent", "watch_time", None, "implicit"),
        ("u:U i:I weight:plays", "weight", None, "implicit"),
        ("u:U i:I rating:plays", "rating", None, "implicit"),
        ("u:U i:I x:few", "x", None, "implicit"),
        ("u:U i:I x:percent", "x", None, "explicit"),
        ("user:U item:I plays:plays rating:R", "rating", None, "explicit"),
    ],
)
def test_each_column_gets_its_role(layout, rating, time, feedback):
    data = uj.io.index_ratings(table_of(layout))
    np.testing.assert_array_equal(data.users.ids[data.ratings.users].astype(int), USERS)
    np.testing.assert_array_equal(data.items.ids[data.ratings.items].astype(int), ITEMS)
    assert (data.columns.get("rating"), data.columns.get("time")) == (rating, time)
    assert choose_method(data, None, None)[1] == feedback


def pair(**columns):
    return {"user": [1, 1], "item": [2, 2]} | columns


@pytest.mark.parametrize(
    ("table", "options", "value"),
    [
        (pair(plays=[40, 1]), {}, 41),
        (pair(), {}, 2),
        (pair(rating=[1, 1]), {}, 2),
        (pair(x=[40, 1]), {"feedback": "implicit"}, 41),
        (pair(event=["view", "buy"]), {"feedback": "implicit"}, 2),
        (pair(plays=[40, 1]), {"feedback": "explicit"}, 1),
        (pair(stars=[4, 1]), {}, 1),
        (pair(stars=[4, 1]), {"rating": ""}, 2),
    ],
)
def test_counts_add_and_ratings_never_do(table, options, value):
    assert uj.io.index_ratings(table, **options).ratings.values.tolist() == [value]


def test_a_fit_on_implicit_feedback_adds_repeats_that_were_indexed_as_ratings():
    once = table_of("user:U item:I stars:R")
    twice = uj.io.index_ratings({name: np.tile(cells, 2) for name, cells in once.items()})
    options = {"feedback": "implicit", "method": "als", "rank": 2, "steps": 1}
    fits = [
        uj.io.fit_recommender(jax.random.key(0), data, **options).predict(USERS, ITEMS)
        for data in (twice, once | {"stars": 2 * once["stars"]})
    ]
    assert fits[0].equals(fits[1])


@pytest.mark.parametrize(
    "times",
    [
        {"time": ["01:00 PM", "11:00 AM"]},
        {"timestamp": ["2024-02-13 01:00 PM", "2024-02-13 11:00 AM"]},
        {"date": ["01/03/2024", "13/02/2024"]},
        {"rated_on": ["01.03.2024", "13.02.2024"]},
        {"seen": ["Apr 1, 2024", "Feb 13, 2024"]},
        {"date": ["2024-02-13", "2024-02-13"], "time": ["01:00 PM", "11:00 AM"]},
        {"time": ["11:00 AM", "01:00 PM"], "date": ["2024-02-14", "2024-02-13"]},
    ],
)
def test_times_decide_which_rating_is_kept(times):
    assert uj.io.index_ratings(pair(stars=[5, 2], **times)).ratings.values.tolist() == [5]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024"], "ambiguous"),
        (["soon", "late"], "no date"),
        ([1, None], "row 2"),
    ],
)
def test_times_that_cannot_be_read_are_refused_unless_they_are_waived(cells, message):
    with pytest.raises(ValueError, match=message):
        uj.io.index_ratings(pair(stars=[5, 2], date=cells))
    assert uj.io.index_ratings(pair(stars=[5, 2], date=cells), time="").ratings.times is None


def test_words_where_a_rating_could_be_are_refused():
    with pytest.raises(ValueError, match=r"'good', which is not a number; --rating"):
        uj.io.index_ratings(pair(opinion=["good", "bad"]))
