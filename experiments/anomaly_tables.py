"""Oddities in generated tables of numbers, categories and times: the share caught, by kind.

Each seed makes another table. The detector learns from clean rows, of which some have gaps, and
has its default settings. "ordinary" is the false-alarm rate.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import jax
import numpy as np
import polars as pl

import unsup_jax as uj

HOUR, DAY = 3600, 86_400


class Bills:
    """Card payments on weekdays. A shop's kind sets its bills and hours, and a city its country."""

    def __init__(self, seed: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.kinds, self.cities = random.integers(4, 13), random.integers(6, 25)
        self.shares = random.dirichlet(np.full(self.kinds, 4.0))
        self.log_bills = random.uniform(1.5, 4, self.kinds)
        self.log_bills[0] = 6  # hotels
        self.hours = random.uniform(10, 16, self.kinds)

    def draw(self, n: int, first_week: int = 0) -> pl.DataFrame:
        random = self.random
        kind, city = (
            random.choice(self.kinds, n, p=self.shares),
            random.integers(self.cities, size=n),
        )
        days = 7 * (2818 + first_week + random.integers(8, size=n)) + 4 + random.integers(5, size=n)
        seconds = days * DAY + HOUR * (self.hours[kind] + random.uniform(-3, 3, n))
        amount = np.exp(random.normal(self.log_bills[kind], 0.3))
        return pl.DataFrame(
            {
                "receipt": [f"R{number}" for number in random.integers(10**9, size=n)],
                "time": (seconds * 1000).astype("datetime64[ms]"),
                "kind": [f"kind {number}" for number in kind],
                "city": [f"city {number}" for number in city],
                "country": [f"country {number % 4}" for number in city],
                "shop": [f"shop {number}" for number in random.zipf(1.5, n)],
                "amount": amount,
                "wait": random.normal(40, 5, n),
                "items": 1.0 + random.poisson(2, n),
            }
        )

    def oddities(self, n: int) -> Iterator[tuple[str, pl.DataFrame]]:
        rows, time = self.draw(n, first_week=30), pl.col("time")
        next_country = (pl.col("country").str.slice(-1).cast(int) + 1) % 4
        cheap = rows.filter(pl.col("kind") != "kind 0")
        yield "ordinary", self.draw(10 * n, first_week=30)
        yield "new category", rows.with_columns(kind=pl.lit("casino"))
        yield "wrong country", rows.with_columns(country=pl.format("country {}", next_country))
        yield (
            "hotel's bill",
            cheap.with_columns(amount=np.exp(self.random.normal(6, 0.3, len(cheap)))),
        )
        yield "wrong hour", rows.with_columns(time.dt.truncate("1d") + pl.duration(hours=2))
        yield "weekend", rows.with_columns(time + pl.duration(days=7 - time.dt.weekday()))
        yield "far number", rows.with_columns(wait=pl.lit(80.0))

    def with_gaps(self, rows: pl.DataFrame, names: list[str], share: float) -> pl.DataFrame:
        return rows.with_columns(
            rows[name].set(pl.Series(self.random.random(len(rows)) < share), None) for name in names
        )


TOUCHES = {
    "new category": {"kind"},
    "wrong country": {"city", "country"},
    "hotel's bill": {"kind", "amount"},
    "wrong hour": {"time"},
    "weekend": {"time"},
    "far number": {"wait"},
}


def measure(seed: int, rows: int) -> dict[tuple[str, bool], float]:
    """The share flagged of each kind of row, without and with gaps in columns that are not odd."""
    bills, found = Bills(seed), {}
    train = bills.draw(rows)
    model = uj.anomaly.fit(jax.random.key(seed), bills.with_gaps(train, train.columns, 0.04))
    for name, test in bills.oddities(300):
        others = [each for each in model.columns.names if each not in TOUCHES.get(name, ())]
        gapped = bills.with_gaps(test, others, 0.1).filter(pl.any_horizontal(pl.all().is_null()))
        for has_gaps, part in enumerate([test, gapped]):
            found[name, bool(has_gaps)] = uj.anomaly.predict(model, part).mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 20))
    parser.add_argument("--rows", type=int, default=5000)
    arguments, shares = parser.parse_args(), defaultdict(list)
    for seed in arguments.seeds:
        for place, share in measure(seed, arguments.rows).items():
            shares[place].append(share)
    for (name, has_gaps), each in shares.items():
        title = f"{name}, {'with' if has_gaps else 'no'} gaps"
        print(f"{title:26} mean {np.mean(each):.3f}, from {min(each):.3f} to {max(each):.3f}")


if __name__ == "__main__":
    main()
