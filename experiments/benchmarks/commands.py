"""Times the command as a whole process, and its reader, beside what a user would otherwise run."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import Side, compare, peer

import unsup_jax as uj

COMMAND = Path(sys.executable).with_name("unsup-jax")
READINGS = [(200, 4, "."), (300_000, 16, "."), (300_000, 16, ",")]
PEER_SCRIPT = """
import json, sys
import pandas as pd
from sklearn.cluster import KMeans

model = KMeans(int(sys.argv[2]), n_init=10, random_state=0).fit(pd.read_csv(sys.argv[1]))
print(json.dumps({"inertia": model.inertia_}))
"""


def process(name: str, *command: object, cache: Path, repeats: int | None = None) -> Side:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}

    def run() -> bytes:
        return subprocess.check_output(list(map(str, command)), env=environment)

    reports_inertia = "--help" not in command
    quality = (lambda output: json.loads(output)["inertia"]) if reports_inertia else None
    return Side(name, run, quality, repeats)


def time_help(folder: Path) -> None:
    commands = [[], ["cluster"], ["detect"], ["recommend", "fit"], ["agent", "train"], ["predict"]]
    sides = [
        process(" ".join([*words, "--help"]), COMMAND, *words, "--help", cache=folder)
        for words in commands
    ]
    compare("Help", *sides, repeats=3)


def time_cluster(title: str, table: Path, k: int, folder: Path, repeats: int) -> None:
    """The first call meets an empty compilation cache; the later ones are the warm time."""
    ours = process("unsup-jax cluster", COMMAND, "cluster", table, "--k", k, "--json", cache=folder)
    script = [sys.executable, "-c", PEER_SCRIPT, table, k]
    theirs = process("pandas + scikit-learn", *script, cache=folder, repeats=repeats - 1)
    peers = [theirs] if peer("pandas") and peer("sklearn") else []
    compare(f"{title}, k = {k} (quality: inertia)", ours, *peers, repeats=repeats)


def time_choosing(folder: Path) -> None:
    write_blobs(table := folder / "small.csv", 200_000, 10, 8)
    command = [COMMAND, "cluster", table, "--json"]
    given = process("with --k", *command, "--k", 8, cache=folder)
    chosen = process("without", *command, cache=folder)
    compare("200,000 x 10 CSV (quality: inertia)", given, chosen, repeats=1)


def time_reading(folder: Path, rows: int, columns: int, decimal: str) -> None:
    """A table reads its numbers when it is asked for them, so that is timed too."""
    path, separator = folder / "read.csv", ";" if decimal == "," else ","
    frame = pl.DataFrame(np.random.default_rng(1).normal(size=(rows, columns)).round(4))
    frame.with_columns(name=pl.lit("text")).write_csv(
        path, separator=separator, decimal_comma=decimal == ","
    )
    sides = [
        Side("read_table", lambda: uj.io.read_table(path)),
        Side("read_table, numbers", lambda: uj.io.read_table(path).numbers(range(columns))),
    ]
    if pd := peer("pandas"):
        read = partial(pd.read_csv, path, sep=separator, decimal=decimal)
        sides.append(Side("pandas", read))
        sides.append(Side("pandas, to_numpy", lambda: read().iloc[:, :columns].to_numpy()))
    compare(f"Reading {rows:,} x {columns}, decimal mark {decimal!r}", *sides, repeats=7)


def write_blobs(path: Path, rows: int, columns: int, k: int) -> None:
    random = np.random.default_rng(0)
    centres = random.uniform(-10, 10, (k, columns)).astype(np.float32)
    noise = 6 * random.standard_normal((rows, columns), np.float32)
    pl.DataFrame(centres[random.integers(k, size=rows)] + noise).write_csv(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds clustering/letter.csv")
    parser.add_argument("--only", choices=["help", "reading", "letter", "large", "choosing"])
    parser.add_argument("--large-k", type=int, default=8, help="more makes the peer slower")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(uj.__file__).parent, quiet=1)  # as an installed package is

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.only in (None, "help"):
            time_help(folder)
        if arguments.only in (None, "reading"):
            for rows, columns, decimal in READINGS:
                time_reading(folder, rows, columns, decimal)
        if arguments.only in (None, "choosing"):
            time_choosing(folder)
        if arguments.only in (None, "letter") and arguments.data:
            time_cluster("letter.csv", arguments.data / "clustering/letter.csv", 26, folder, 4)
        if arguments.only in (None, "large"):
            write_blobs(folder / "blobs.csv", 1_000_000, 32, arguments.large_k)
            time_cluster("1M x 32 CSV", folder / "blobs.csv", arguments.large_k, folder, 1)


if __name__ == "__main__":
    main()
