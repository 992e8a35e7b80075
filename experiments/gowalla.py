"""The Gowalla table: every implicit method at its defaults, beside published results.

The split is that of Wang et al. (2019), and all unseen items are ranked. The published values are
from the BARS leaderboard (Zhu et al. 2022), whose models are tuned. BSPM's are from
Choi et al. (2023).
"""

import argparse
from pathlib import Path

import jax

import unsup_jax as uj

PUBLISHED = {  # Recall@20, NDCG@20
    "Item neighbours": (0.1570, 0.1214),
    "BPR": (0.1627, 0.1378),
    "EASE": (0.1765, 0.1467),
    "LightGCN": (0.1820, 0.1547),
    "GF-CF": (0.1849, 0.1518),
    "BSPM": (0.192, 0.160),
}
SAME_METHOD = {"neighbours": "Item neighbours", "bpr": "BPR", "ease": "EASE"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds ratings/gowalla")
    parser.add_argument(
        "--models",
        default="popularity,als,neighbours,bpr,default",
        help="as A,B; ease needs a matrix of 41,000 × 41,000",
    )
    parser.add_argument("--out", type=Path, default=Path("results"))
    arguments = parser.parse_args()

    folder = arguments.data / "ratings" / "gowalla"
    tables = [uj.io.read_table(folder / f"{part}.csv.gz") for part in ("train", "test")]
    _, split = uj.io.index_split(*tables)
    print(split)
    found = uj.compare(jax.random.key(0), split, arguments.models.split(","), k=20)

    header, *rows = found.cells()
    line = "{:16}{:30}{:30}{:>8}{:>20}".format
    unmatched = {name: "{:.4f}, {:.4f}".format(*scores) for name, scores in PUBLISHED.items()}
    print(line(*header, "Seconds", "Published"))
    for name, *scores in rows:
        published = unmatched.pop(SAME_METHOD.get(name), "")
        print(line(name, *scores, f"{found.seconds[name]:.0f}", published))
    for name, published in unmatched.items():
        print(line(name, "", "", "", published))
    arguments.out.mkdir(parents=True, exist_ok=True)
    uj.io.write_table(arguments.out / "gowalla.csv", found.table)


if __name__ == "__main__":
    main()
