import json

import jax
import numpy as np
import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

import unsup_jax as uj
from unsup_jax import cli

pytestmark = pytest.mark.xdist_group("cartpole")  # one worker compiles the shared programs


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert cli.run(line.split()) == status, capsys.readouterr().err
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in line else output.err

    return run


def test_train_resume_play_and_predict(command, tmp_path):
    train = "agent train CartPole-v1 --checkpoint run --json"
    trained = command(f"{train} --model agent.uj --out curve.csv --log log.csv")
    assert trained["mean_return"] >= 475
    assert pl.read_csv("curve.csv")["evaluation_return"].max() == trained["best_evaluation"]
    assert_frame_equal(pl.read_csv("log.csv"), pl.read_csv("curve.csv").drop("setting", "seed"))
    assert command(train) == trained
    assert "its gamma is 0.99" in command("agent train CartPole-v1 --checkpoint run --gamma .9", 1)

    played = command("agent play agent.uj --gif play.gif --json")
    assert played["mean_return"] == trained["mean_return"]
    assert Image.open("play.gif").n_frames > 10

    env, params = uj.envs.make("CartPole-v1")
    brief = uj.dqn.train(jax.random.key(0), env, params.replace(max_steps_in_episode=50))
    uj.save("brief.uj", brief)
    assert command("agent play brief.uj --json")["highest"] == 50
    assert command("agent play brief.uj --env CartPole-v1 --final --json")["highest"] > 50

    rows = np.random.default_rng(0).normal(0, 0.05, (20, 4))
    pl.DataFrame(rows, list("abcd")).with_row_index("id").write_csv("states.csv")
    command("predict agent.uj states.csv --out actions.csv")
    expected = uj.dqn.act(uj.load("agent.uj"), rows)
    np.testing.assert_array_equal(pl.read_csv("actions.csv")["action"], expected)
    command("predict agent.uj actions.csv --out again.csv")
    np.testing.assert_array_equal(pl.read_csv("again.csv")["action"], expected)
    pl.DataFrame(rows[:, :3], list("abc")).write_csv("short.csv")
    assert "is 4 numbers, but short.csv has 3" in command("predict agent.uj short.csv", 1)
    assert "holds no agent" in command("agent play run/training.uj", 1)


def test_a_diverged_run_never_wins_a_sweep(command, tmp_path):
    result = command(
        "agent train MarsRover-v0 --textbook --steps 2000 --hidden 8 --learning-rate 1e9,0.01 "
        "--seeds 2 --runs runs.csv --plot curves.png --json"
    )
    assert result["setting"] == {"learning_rate": 0.01}
    assert len(result["return_of_each_seed"]) == 2
    assert pl.read_csv("runs.csv")["failed"].to_list() == [True, True, False, False]
    assert (tmp_path / "curves.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("Cartpole", "did you mean CartPole-v1"),
        ("Pendulum-v1", "discrete actions"),
        ("CartPole-v1 --gamma 0.9,1.5", "gamma must be"),
        ("Breakout-MinAtar --tau 0.1,0.2", "--tau has no effect on pqn: add --method dqn"),
        ("CartPole-v1 --trace-decay 0.9", "--trace-decay has no effect on dqn: add --method pqn"),
        ("CartPole-v1 --learning-rate 1e30", "diverged"),
    ],
)
def test_a_fault_is_one_line_and_writes_nothing(command, tmp_path, arguments, message):
    error = command(f"agent train {arguments} --model agent.uj", 1)
    assert message in error and error.count("\n") == 1
    assert list(tmp_path.iterdir()) == []
