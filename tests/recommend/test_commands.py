"""Two camps of users, each of which likes one genre and dislikes the other."""

import json

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import unsup_jax as uj
from unsup_jax.cli import run

pytestmark = pytest.mark.xdist_group("recommend")  # so that its fits compile in one worker

USERS, ITEMS = np.nonzero(np.random.default_rng(0).random((40, 20)) < 0.6)
STARS = np.where(USERS % 2 == ITEMS % 2, 9, 2) + (USERS + ITEMS // 2) % 2
GENRES = ("Action|War", "Comedy|Family")


def film(item):
    return f"{item:03}::Film {item}, The ({1990 + item // 2})::{GENRES[item % 2]}\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Files in the manner of MovieTweetings. Items 20 and 21 and user u40 have no ratings."""
    folder = tmp_path_factory.mktemp("recommend")
    rows = zip(USERS, ITEMS, STARS, strict=True)
    (folder / "ratings.dat").write_text(
        "".join(f"u{u}::{i:03}::{r}::{u + i}\n" for u, i, r in rows)
    )
    (folder / "movies.dat").write_text("".join(map(film, range(22))))
    camps = "".join(f"u{user},{'AB'[user % 2]}\n" for user in range(41))
    (folder / "users.csv").write_text(f"user,camp\n{camps}")
    return folder


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """Run a command in the folder, and return its JSON result, or its error if it `fails`."""
    monkeypatch.chdir(folder)

    def call(line, fails=False):
        capsys.readouterr()
        status = run(line.split())
        out, err = capsys.readouterr()
        assert status == fails, err
        return json.loads(out) if "--json" in line else err

    return call


FIT = "recommend fit ratings.dat --item-features movies.dat --rank 4"
TOWERS = f"{FIT} --user-features users.csv --method two-tower --steps 200 --holdout 0"


@pytest.fixture
def bayes(folder, command):
    if not (folder / "bayes.uj").exists():
        command(f"{FIT} --steps 30 --holdout 0 --model bayes.uj --plot bayes.png --out top.csv")
    return "bayes.uj"


@pytest.fixture
def towers(folder, command):
    if not (folder / "towers.uj").exists():
        command(f"{TOWERS} --model towers.uj --plot towers.png")
    return "towers.uj"


@pytest.fixture(params=["bayes", "towers"])
def model(request):
    return request.getfixturevalue(request.param)


def camps(result):
    return [int(row["item"]) % 2 for row in result["items"]]


def test_a_list_has_titles_and_every_unseen_item_but_no_padding(command, model):
    rows = command(f"recommend top {model} --user u3 -n 99 --json")["items"]
    assert sorted(int(row["item"]) for row in rows) == sorted(
        set(range(22)) - set(ITEMS[USERS == 3])
    )
    assert all(f"::{row['title']}::" in film(int(row["item"])) for row in rows)
    assert len(rows[0]["item"]) == 3 and rows[0]["prediction"] > 8 > rows[-1]["prediction"]


def test_similar_items_are_of_the_same_genre(command, model):
    assert camps(command(f"recommend similar {model} --item 003 -n 99 --json"))[:5] == [1] * 5


def test_a_new_user_gets_more_of_what_they_liked(command, bayes):
    result = command(f"recommend top {bayes} --rated 001=10 003=9 000=2 002=3 -n 99 --json")
    assert camps(result)[:5] == [1] * 5 and len(result["items"]) == 18
    assert "scale, 2 to 10" in command(f"recommend top {bayes} --rated 001=50 -n 99")


def test_users_and_items_without_ratings_are_scored(command, towers, folder):
    assert camps(command(f"recommend top {towers} --user u40 -n 99 --json")) == [0] * 11 + [1] * 11
    (folder / "more.csv").write_text("user,camp\nlate,B\nu0,A\n")
    (folder / "more.dat").write_text(film(23) + film(24))
    features = "--user-features more.csv --item-features more.dat"
    result = command(f"recommend top {towers} --user late {features} -n 99 --json")
    assert camps(result) == [1] * 12 + [0] * 12


def test_predict_keeps_the_rows_and_marks_strangers(command, model, folder):
    (folder / "pairs.csv").write_text("item,user\n021,u1\n020,u1\n21,u1\n001,nobody\n")
    assert "2 of 4 rows" in command(f"predict {model} pairs.csv --out predicted.csv")
    rows = pl.read_csv(folder / "predicted.csv", schema_overrides={"item": pl.String})
    assert rows["item"].to_list() == ["021", "020", "21", "001"]
    assert rows["unknown"].to_list() == [None, None, "item", "user"]
    assert rows["prediction"][0] > rows["prediction"][1] + 3
    assert rows["prediction"].is_between(2, 10).all()


def test_fit_writes_every_users_list_and_a_figure(bayes, folder):
    assert pl.read_csv(folder / "top.csv")["user"].n_unique() == 40
    assert (folder / "bayes.png").read_bytes().startswith(b"\x89PNG")


def test_python_on_frames_agrees_with_the_command(bayes, folder):
    ids = {"user": [f"u{u}" for u in USERS], "item": [f"{i:03}" for i in ITEMS]}
    movies = uj.io.read_table(folder / "movies.dat").cells
    fitted = uj.io.fit_recommender(
        jax.random.key(0), pd.DataFrame(ids | {"stars": STARS}), None, movies, rank=4, steps=30
    )
    assert fitted.predict(*ids.values()).equals(uj.load(folder / bayes).predict(*ids.values()))


def test_asking_by_id_compiles_nothing_for_a_new_number_of_ids(model, folder, compilations):
    recommender = uj.load(folder / model)
    recommender.fold_in(["000"])  # A tower has to read the newcomer.
    with compilations() as seen:
        for count in (1, 2, 17):
            users, items = recommender.users.ids[:count], recommender.items.ids[:count]
            assert len(recommender.predict(users, items)) == count
            assert recommender.top(users, count)["user"].n_unique() == count
            assert len(recommender.similar("003", count)) == count
            assert len(recommender.fold_in(items).top(n=99)) == 22 - count
    assert seen == []


def test_a_bare_model_takes_indices_as_ids(command, towers, folder):
    bare = uj.load(folder / towers).model
    uj.save(folder / "bare.uj", bare)
    rows = command("recommend top bare.uj --user 3 -n 99 --json")["items"]
    assert [int(row["item"]) for row in rows] == uj.two_tower.recommend(bare, 3, 99).lists()[0]


def test_cold_items_are_ranked_among_themselves(towers, folder):
    recommender = uj.load(folder / towers)
    users = recommender.users.indices(["u0", "u1", "u2"])
    items = recommender.items.indices(["020", "021", "021"])
    test = uj.Ratings.from_arrays(users, items, [9, 9, 9], shape=recommender.model.shape)
    assert recommender.evaluate(test, n=1)["precision_at_1"] == pytest.approx(2 / 3)


def test_a_fifth_of_the_ratings_is_held_out_and_scored(command):
    result = command(f"{FIT} --steps 30 --json")
    assert result["held_out"] == round(len(USERS) / 5) and result["rmse"] < STARS.std() / 3


@pytest.mark.parametrize("method", ["", "popularity", "neighbours", "ease", "bpr"])
def test_each_implicit_method_is_fitted_saved_and_asked_by_id(method, command, folder):
    liked = USERS % 2 == ITEMS % 2
    log = pl.DataFrame({"user": USERS[liked], "item": ITEMS[liked], "plays": STARS[liked]})
    log.write_csv(folder / "plays.csv")
    chosen = f"--method {method}" if method else ""
    fitted = command(
        f"recommend fit plays.csv {chosen} --holdout 0 --model m.uj --plot m.png --json"
    )
    assert (fitted["method"], fitted["feedback"]) == (method or "blend", "implicit")
    for asked in ("top m.uj --user 3", "top m.uj --rated 1 3 5", "similar m.uj --item 3"):
        found = camps(command(f"recommend {asked} -n 2 --json"))
        assert found == [1, 1] or (method == "popularity" and len(found) == 2)
    (folder / "asked.csv").write_text("user,item\n3,1\n3,2\nnobody,1\n")
    command("predict m.uj asked.csv --out answers.csv")
    scores = pl.read_csv(folder / "answers.csv")["prediction"]
    assert scores.is_finite().all() and (scores[0] > scores[1] or method == "popularity")


def test_a_count_of_zero_is_no_pick(monkeypatch):
    key, log = jax.random.key(0), {"user": list("aabbc"), "item": list("xyxzy")}
    data = uj.io.index_ratings(log | {"clicks": [2, 1, 3, 0, 0]})
    fitted = uj.io.fit_recommender(key, data, method="popularity")
    test = uj.Ratings.from_arrays([2, 2], [0, 2], [1, 0], shape=(3, 3))
    assert fitted.evaluate(test, n=1)["recall_at_1"] == 1

    given = []
    monkeypatch.setattr(uj.two_tower, "fit", lambda _, r, **__: given.append(r) or fitted.model)
    uj.compare(key, (data.ratings, test), ["two-tower"], k=1, are_counts=True)
    assert given[0].values.tolist() == [2, 1, 3]


def test_one_liked_id_is_not_taken_letter_by_letter(bayes, folder):
    recommender = uj.load(folder / bayes)
    assert recommender.fold_in("001").top().equals(recommender.fold_in(["001"]).top())


def test_a_recommender_goes_on_only_with_the_same_ids_in_the_same_order(towers, folder):
    earlier = uj.load(folder / towers)
    tables = [
        uj.io.read_table(folder / name) for name in ("ratings.dat", "users.csv", "movies.dat")
    ]
    options = {"start": earlier, "steps": 200, "learning_rate": 0.0}
    later = uj.io.fit_recommender(jax.random.key(1), *tables, **options)
    np.testing.assert_allclose(later.model.items.vectors, earlier.model.items.vectors, atol=1e-4)
    with pytest.raises(ValueError, match="another order"):
        uj.io.fit_recommender(jax.random.key(1), tables[0].cells.reverse(), *tables[1:], **options)


def test_a_list_of_values_is_swept(command, folder):
    result = command(f"{FIT} --steps 1,30 --holdout 0 --runs runs.csv --json")
    runs = pl.read_csv(folder / "runs.csv").sort("rmse")
    assert runs["steps"].to_list() == [30, 1] and result["steps"] == 30


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("top bayes.uj --user u99", "no user 'u99'"),
        ("similar bayes.uj --item 3", "no item '3'"),
        ("top bayes.uj", "--user ID"),
        ("top bayes.uj --rated 001=good", "318=4.5"),
        ("top bayes.uj --user u1 --item-features movies.dat", "only two towers"),
        ("fit ratings.dat --model ratings.dat", "would replace an input"),
        ("fit ratings.dat --holdout 20", "--holdout"),
        ("fit ratings.dat --split time", "--time"),
        ("fit movies.dat", "not a number"),
        ("fit absent.csv", "no such file"),
    ],
)
def test_mistakes_get_one_line(command, bayes, line, message):
    assert message in command(f"recommend {line}", fails=True).splitlines()[-1]
