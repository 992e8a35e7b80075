"""Oddities in generated tables of numbers, categories and times: the share caught, by kind.

Each seed makes another table of each sort. The detector learns from clean rows, of which some have
gaps, and has its default settings. "ordinary" is the false-alarm rate on rows of a later date.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import jax
import numpy as np
import polars as pl

import unsup_jax as uj

HOUR, DAY = 3600, 86_400
MONDAY = 19_730  # in days since 1970

Oddity = tuple[str, pl.DataFrame, set[str]]
"""Its name, rows that have it, and the columns without which nobody could tell."""


def times(days: np.ndarray, hours: np.ndarray) -> np.ndarray:
    return (1000 * ((MONDAY + days) * DAY + HOUR * hours)).astype("datetime64[ms]")


def named(stem: str, numbers: np.ndarray) -> list[str]:
    return [f"{stem}{number}" for number in numbers]


def at_hour(name: str, hour: int) -> pl.Expr:
    return pl.col(name).dt.truncate("1d") + pl.duration(hours=hour)


def next_of(name: str, stem: str, count: int) -> pl.Expr:
    number = pl.col(name).str.strip_prefix(stem).cast(int)
    return (stem + ((number + 1) % count).cast(str)).alias(name)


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
        kind = random.choice(self.kinds, n, p=self.shares)
        city = random.integers(self.cities, size=n)
        days = 7 * (first_week + random.integers(8, size=n)) + random.integers(5, size=n)
        hours = self.hours[kind] + random.uniform(-3, 3, n)
        amount = np.exp(random.normal(self.log_bills[kind], 0.3))
        return pl.DataFrame(
            {
                "receipt": named("R", random.integers(10**9, size=n)),
                "time": times(days, hours),
                "kind": named("kind ", kind),
                "city": named("city ", city),
                "country": named("country ", city % 4),
                "shop": named("shop ", random.zipf(1.5, n)),
                "amount": amount,
                "wait": random.normal(40, 5, n),
                "items": 1.0 + random.poisson(2, n),
            }
        )

    def oddities(self, rows: pl.DataFrame) -> Iterator[Oddity]:
        cheap, time = rows.filter(pl.col("kind") != "kind 0"), pl.col("time")
        dear = np.exp(self.random.normal(6, 0.3, len(cheap)))
        abroad = next_of("country", "country ", 4)
        yield "new category", rows.with_columns(kind=pl.lit("casino")), {"kind"}
        yield "wrong country", rows.with_columns(abroad), {"city", "country"}
        yield "hotel's bill", cheap.with_columns(amount=dear), {"kind", "amount"}
        yield "wrong hour", rows.with_columns(at_hour("time", 2)), {"time"}
        yield "weekend", rows.with_columns(time + pl.duration(days=7 - time.dt.weekday())), {"time"}
        yield "far number", rows.with_columns(wait=pl.lit(80.0)), {"wait"}


class Requests:
    """A server's log, round the clock. Sizes have long tails, and backups run only at night."""

    def __init__(self, seed: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.paths, self.hosts = random.integers(6, 20), random.integers(6, 40)
        weights = 1 / np.arange(1, self.paths + 1)
        self.shares = weights / weights.sum()
        self.log_latencies = random.uniform(3, 6, self.paths)
        self.log_latencies[[0, 3]] = 2.5, 6.5  # a health check, and the backup
        self.log_sizes = random.uniform(5, 12, self.paths)

    def draw(self, n: int, first_week: int = 0) -> pl.DataFrame:
        random = self.random
        path = random.choice(self.paths, n, p=self.shares)
        host = random.integers(self.hosts, size=n)
        hours = np.where(random.random(n) < 0.8, random.normal(14, 4, n), random.uniform(0, 24, n))
        hours = np.where(path == 3, random.uniform(-1, 2, n), hours) % 24
        words = np.array(["cache", "miss", "retry", "pool", "slow", "closed", "peer", "ok", "auth"])
        return pl.DataFrame(
            {
                "timestamp": times(7 * first_week + random.integers(21, size=n), hours),
                "trace": [f"{number:x}" for number in random.integers(2**60, size=n)],
                "host": named("web", host),
                "zone": named("zone", host % 3),
                "path": named("/api/", path),
                "verb": np.where((path % 3 == 1) & (random.random(n) < 0.7), "POST", "GET"),
                "status": random.choice([200, 304, 404, 500], n, p=[0.9, 0.05, 0.04, 0.01]),
                "client": named("10.0.0.", (random.pareto(0.4, n) * 3).clip(max=1e9).astype(int)),
                "message": [" ".join(row) for row in random.choice(words, (n, 6))],
                "latency": np.exp(random.normal(self.log_latencies[path], 0.5)),
                "bytes": np.exp(random.normal(self.log_sizes[path], 1)).round(),
                "cpu": random.beta(5, 12, n),
            }
        )

    def oddities(self, rows: pl.DataFrame) -> Iterator[Oddity]:
        checks, backups = (rows.filter(path=path) for path in ("/api/0", "/api/3"))
        slow = np.exp(self.random.normal(5.5, 0.2, len(checks)))
        yield "new host", rows.with_columns(host=pl.lit("laptop")), {"host"}
        yield "new verb", rows.with_columns(verb=pl.lit("TRACE")), {"verb"}
        yield "wrong zone", rows.with_columns(next_of("zone", "zone", 3)), {"host", "zone"}
        yield "wrong verb", checks.with_columns(verb=pl.lit("POST")), {"path", "verb"}
        yield "slow health check", checks.with_columns(latency=slow), {"path", "latency"}
        noon = at_hour("timestamp", 12)
        yield "backup at noon", backups.with_columns(noon), {"path", "timestamp"}
        yield "far number", rows.with_columns(cpu=pl.lit(1.0)), {"cpu"}


class Receipts:
    """Lines of till receipts, with the date and the time apart, and as text. Sundays are closed."""

    def __init__(self, seed: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.stores, self.products = random.integers(3, 8), random.integers(20, 120)
        self.prices = np.exp(random.uniform(0, 5, self.products)).round(2)
        self.shares = random.dirichlet(np.full(self.products, 2.0))

    def draw(self, n: int, first_week: int = 0) -> pl.DataFrame:
        random = self.random
        product = random.choice(self.products, n, p=self.shares)
        cashier, quantity = random.integers(4 * self.stores, size=n), random.geometric(0.6, n)
        days = 7 * (first_week + random.integers(10, size=n)) + random.integers(6, size=n)
        when = pl.Series(times(days, random.uniform(8, 20, n)))
        return pl.DataFrame(
            {
                "InvoiceNo": 500_000 + n * first_week + np.arange(n),
                "date": when.dt.strftime("%Y-%m-%d"),
                "time": when.dt.strftime("%H:%M"),
                "store": named("store ", cashier % self.stores),
                "cashier": named("cashier ", cashier),
                "article": named("article ", product),
                "payment": random.choice(["card", "cash", "voucher"], n, p=[0.7, 0.295, 0.005]),
                "coupon": np.where(random.random(n) < 0.8, "-", named("C", random.zipf(1.1, n))),
                "member": random.random(n) < 0.3,
                "quantity": quantity,
                "price": (self.prices[product] * random.uniform(0.85, 1.1, n)).round(2),
            }
        )

    def oddities(self, rows: pl.DataFrame) -> Iterator[Oddity]:
        sunday = pl.col("date").str.to_date().dt.truncate("1w") + pl.duration(days=6)
        elsewhere, price = next_of("store", "store ", self.stores), pl.col("price")
        swapped = pl.when(price < 12).then(price * 10).otherwise(price / 10)
        yield "new payment", rows.with_columns(payment=pl.lit("crypto")), {"payment"}
        yield "wrong store", rows.with_columns(elsewhere), {"store", "cashier"}
        yield "wrong price", rows.with_columns(swapped), {"article", "price"}
        yield "wrong hour", rows.with_columns(time=pl.lit("03:10")), {"time"}
        yield "Sunday", rows.with_columns(sunday.cast(str)), {"date"}
        yield "far number", rows.with_columns(quantity=pl.lit(40)), {"quantity"}


class Sensors:
    """Hourly readings. The place and the sun set the temperature, and a fan draws power."""

    def __init__(self, seed: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.places = random.integers(3, 9)
        self.levels = np.append(-18, random.uniform(5, 25, self.places - 1))  # a freezer first

    def draw(self, n: int, first_week: int = 0) -> pl.DataFrame:
        random = self.random
        place, hours = random.integers(self.places, size=n), random.integers(24, size=n)
        sun, fan = np.cos((hours - 14) * np.pi / 12), random.choice(3, n, p=[0.6, 0.3, 0.1])
        temperature = self.levels[place] + 2 * sun + random.normal(0, 0.7, n)
        seconds = times(7 * first_week + random.integers(10, size=n), hours).astype(int) // 1000
        return pl.DataFrame(
            {
                "ts": seconds,
                "place": named("place ", place),
                "fan": np.array(["off", "low", "high"])[fan],
                "firmware": random.choice(["v1.2", "v1.3"], n, p=[0.03, 0.97]),
                "temperature": temperature.round(1),
                "humidity": (60 - temperature + random.normal(0, 3, n)).round(),
                "light": 400 + 300 * sun + random.normal(0, 30, n),
                "power": np.array([2, 20, 45])[fan] * random.normal(1, 0.08, n),
                "vibration": random.standard_t(4, n),
            }
        )

    def oddities(self, rows: pl.DataFrame) -> Iterator[Oddity]:
        warm, running = rows.filter(pl.col("place") != "place 0"), rows.filter(fan="low")
        bright, later = rows.filter(pl.col("light") > 600), pl.col("ts") + 12 * HOUR
        damp = pl.col("humidity") + 24
        yield "new firmware", rows.with_columns(firmware=pl.lit("v0.9")), {"firmware"}
        yield "warm freezer", warm.with_columns(place=pl.lit("place 0")), {"place", "temperature"}
        yield "wrong fan", running.with_columns(fan=pl.lit("off")), {"fan", "power"}
        yield "light at night", bright.with_columns(later), {"ts", "light"}
        yield "too damp", rows.with_columns(damp), {"humidity", "temperature"}


Table = Bills | Requests | Receipts | Sensors
TABLES = {sort.__name__.lower(): sort for sort in (Bills, Requests, Receipts, Sensors)}


def with_gaps(table: Table, rows: pl.DataFrame, names: list[str], share: float) -> pl.DataFrame:
    return rows.with_columns(
        rows[name].set(pl.Series(table.random.random(len(rows)) < share), None) for name in names
    )


def measure(table: Table, rows: int, gaps: float = 0.04) -> dict[tuple[str, bool], float]:
    """The share flagged of each kind of row, without and with gaps in columns that are not odd."""
    train, found = table.draw(rows), {}
    model = uj.anomaly.fit(jax.random.key(0), with_gaps(table, train, train.columns, gaps))
    ordinary = table.draw(4000, first_week=30)
    for name, test, needed in [("ordinary", ordinary, set()), *table.oddities(ordinary[:1000])]:
        others = [each for each in model.columns.names if each not in needed]
        gapped = with_gaps(table, test, others, 0.1).filter(pl.any_horizontal(pl.all().is_null()))
        for has_gaps, part in enumerate([test, gapped]):
            found[name, bool(has_gaps)] = uj.anomaly.predict(model, part).mean()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES, choices=TABLES)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 20))
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--gaps", type=float, default=0.04, help="the share of training cells")
    arguments = parser.parse_args()
    print(f"{'':28}{'mean (range), complete rows':30}rows with gaps")
    for sort in arguments.tables:
        shares = defaultdict(list)
        for seed in arguments.seeds:
            found = measure(TABLES[sort](seed), arguments.rows, arguments.gaps)
            for name, _ in list(found)[::2]:
                shares[name].append([found[name, False], found[name, True]])
        for name, each in shares.items():
            cells = [f"{a.mean():.3f} ({a.min():.3f} to {a.max():.3f})" for a in np.transpose(each)]
            print(f"{f'{sort}: {name}':28}{cells[0]:30}{cells[1]}")


if __name__ == "__main__":
    main()
