"""`uj.compare` and its command, on two camps of users that each pick from their own items."""

import json

import jax
import numpy as np
import polars as pl
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj
from unsup_jax.cli import run

pytestmark = pytest.mark.xdist_group("recommend")

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
CAMPS = np.arange(120)[:, None] % 2 == np.arange(40) % 2
USERS, ITEMS = np.nonzero(RANDOM.random(CAMPS.shape) < np.where(CAMPS, 0.5, 0.02))
SPLIT = TRAIN, TEST = uj.splits.random(KEY, uj.Ratings.from_arrays(USERS, ITEMS))
TESTED = np.unique(TEST.users)


def knows_the_camps(key, train):
    return lambda user, item: user % 2 == item % 2


@pytest.fixture(scope="module")
def result():
    models = {"popularity": "popularity", "near": {"method": "neighbours"}, "a|b": knows_the_camps}
    return uj.compare(KEY, SPLIT, models, k=[5, 10], metrics=["recall", "ndcg", "coverage"])


def test_a_mean_and_its_interval_are_those_of_the_users_scores(result):
    model = uj.collaborative.fit(KEY, TRAIN, feedback="implicit", method="neighbours")
    lists = uj.collaborative.recommend(model, TESTED, 10)
    each = uj.ranking.evaluate(lists, TEST, TESTED, per_user=True)
    np.testing.assert_allclose(result.per_user.filter(model="near")["ndcg@10"], each.ndcg, 1e-6)
    _, _, _, mean, *ends = result.table.filter(model="near", metric="ndcg", k=10).row(0)
    assert mean == pytest.approx(each.ndcg.mean())
    student = scipy.stats.ttest_1samp(each.ndcg, 0).confidence_interval()
    np.testing.assert_allclose(ends, student, atol=0.003)
    covered = result.table.filter(model="near", metric="coverage", k=10).row(0)
    assert covered[3:] == (pytest.approx(len(np.unique(lists.items)) / 40), None, None)


def test_a_difference_is_paired_by_user(result):
    first, second = (result.per_user.filter(model=m)["recall@10"] for m in ("a|b", "popularity"))
    _, gain, low, _, p_value = (
        result.difference("a|b", "popularity").filter(score="recall@10").row(0)
    )
    assert 0 < low < gain == pytest.approx(first.mean() - second.mean())
    assert p_value == pytest.approx(scipy.stats.ttest_rel(first, second).pvalue)


def test_the_table_has_a_row_for_each_model_and_keeps_labels_as_text(result):
    header, _, *rows = str(result).splitlines()
    assert header.startswith("| Model | Recall@5 | Recall@10 | NDCG@5 |")
    assert len(rows) == 3 and rows[2].startswith(r"| a\|b | 0.")


def test_only_test_pairs_that_a_list_should_hold_are_relevant(caplog):
    train = uj.Ratings.from_arrays([0, 1], [0, 1], [1, 0], shape=(3, 4))
    test = uj.Ratings.from_arrays([0, 0, 0, 2], [0, 1, 2, 3], [1, 1, 0, 1], shape=(3, 4))
    found = uj.compare(KEY, (train, test), {"given": np.array([[1], [0], [2]])}, k=1)
    assert found.per_user.select("user", "recall@1").rows() == [(0, 1), (2, 0)]
    assert (found.users, found.cold_users) == (2, 1) and "left out 1 test pair" in caplog.text


@given(st.integers(1, 50))
def test_sampled_candidates_are_the_test_items_and_distinct_strangers(negatives):
    for user, row in enumerate(uj.splits.sample_candidates(KEY, SPLIT, negatives)):
        row, had = row[row >= 0].tolist(), set(ITEMS[user == USERS])
        tested = set(TEST.items[TEST.users == user])
        assert len(set(row)) == len(row) and had & set(row) == tested
        assert len(set(row) - had) == (min(negatives, 40 - len(had)) if tested else 0)


def test_blind_ranking_among_sampled_candidates_hits_by_chance():
    factors = uj.collaborative.Factors(RANDOM.normal(size=(120, 9)), RANDOM.normal(size=(40, 9)))
    split = uj.splits.leave_one_out(KEY, TRAIN)
    found = uj.compare(KEY, split, {"blind": factors}, k=[2, 4], metrics=["hit_rate"], candidates=3)
    assert found.table["mean"].to_list() == [pytest.approx(0.5, abs=0.12), 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["popularity", "lightgcn"]}, "method must be one of"),
        ({"metrics": ["auc"]}, "a metric must be"),
        ({"split": TRAIN}, "must be .train, test."),
        ({"split": (TRAIN, TRAIN)}, "every test pair"),
        ({"split": (TRAIN, uj.Ratings.from_arrays([0], [0]))}, "shape"),
        ({"models": {"short": np.zeros((120, 3), int)}}, "only 3 items"),
        ({"candidates": np.zeros((5, 5), int)}, "a row for each of the 120 users"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        uj.compare(**{"key": KEY, "split": SPLIT, "models": ["popularity"]} | arguments)


def test_the_command_takes_a_ready_split_or_makes_one(result, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, part in zip(("train", "test"), SPLIT, strict=True):
        rows = {"user": [f"u{user}" for user in part.users], "item": part.items, "ts": part.items}
        pl.DataFrame(rows).write_csv(f"{name}.csv")

    def command(options):
        assert run(f"recommend compare train.csv --models neighbours --json {options}".split()) == 0
        return json.loads(capsys.readouterr().out)

    scores = command("--test test.csv --k 5,10 --per-user users.csv")["scores"]
    expected = result.table.filter(model="near")["mean"][:4]
    np.testing.assert_allclose([row["mean"] for row in scores], expected, atol=0.02)
    assert set(pl.read_csv("users.csv")["user"]) == {f"u{user}" for user in TESTED}

    found = command("--core 8 --split leave-last-out --negatives 4 --k 5 --metrics hit_rate")
    kept = len(np.unique(uj.splits.k_core(TRAIN, 8).users))
    assert found["held_out"] == found["test_users"] == kept < 120
    assert found["scores"][0]["mean"] == 1


def test_the_command_knows_small_counts_by_their_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text("user,item,clicks\na,x,2\nb,y,0\nc,y,0\nd,z,0\n")
    (tmp_path / "test.csv").write_text("user,item,clicks\nd,x,3\nd,y,0\n")
    line = "recommend compare train.csv --test test.csv --models popularity --k 1 --json"
    assert run(line.split()) == 0
    assert [row["mean"] for row in json.loads(capsys.readouterr().out)["scores"]] == [1, 1]


def test_a_k_core_of_tables_keeps_each_id_with_its_features():
    ratings = {"user": list("aabbc"), "item": list("zyzyx")}
    films = {"id": list("xyz"), "title": list("XYZ"), "size": [1, 2, 3]}
    core = uj.io.index_ratings(ratings, item_features=films).k_core(2)
    assert core.ratings.shape == (2, 2) and core.items.titles.tolist() == ["Z", "Y"]
    assert core.item_features.tolist() == [[3], [2]]
