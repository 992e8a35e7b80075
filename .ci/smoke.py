"""Uses every dependency once, as a user would. `.ci/lowest` runs it in an empty folder."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import xlsxwriter

import unsup_jax as uj
from unsup_jax.cli import run
from unsup_jax.estimators import KMeans


def command(line: str) -> None:
    assert run(line.split()) == 0, line


rng = np.random.default_rng(0)
x = rng.normal(size=(90, 2)) + np.repeat([[0], [20]], 45, axis=0)
with xlsxwriter.Workbook("points.xlsx") as book:
    sheet = book.add_worksheet()
    for number, row in enumerate([["a", "b"], *x.tolist()]):
        sheet.write_row(number, 0, row)
pairs = [f"Zoë {user};{item};{(user + item) % 5},5" for user in range(20) for item in range(10)]
Path("ratings.csv").write_text("\n".join(["user;item;rating", *pairs]), encoding="cp1252")

command("cluster points.xlsx --k 2 --model clusters.uj --plot clusters.png --out clusters.xlsx")
command("predict clusters.uj points.xlsx --out again.parquet")
labels = [
    uj.io.read_table(name).numbers(["cluster"]) for name in ("clusters.xlsx", "again.parquet")
]
assert np.array_equal(*labels) and labels[0].sum() == 45
command("detect points.xlsx --method full --out scored.csv")
command("recommend fit ratings.csv --method als --model films.uj")
command("agent train CartPole-v1 --steps 2000 --model agent.uj")
command("agent play agent.uj --episodes 1 --gif episode.gif")
assert uj.dqn.q_values(uj.load("agent.uj"), np.zeros(4)).shape == (2,)
assert KMeans(2, random_state=0).fit(x).predict(x).sum() == 45

result = uj.sweep(jax.random.normal, jax.random.key(0), seeds=4, checkpoint="runs")
assert result.summary("value")["iqm_low"].is_finite().all()
subprocess.run([Path(sys.executable).with_name("unsup-jax"), "--version"], check=True)
print("The smoke test passed.")
