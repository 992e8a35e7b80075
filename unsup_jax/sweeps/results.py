"""What a sweep returns: a table of runs, statistics over seeds, and the best setting."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from unsup_jax import io
from unsup_jax.core import checks
from unsup_jax.core.record import Record
from unsup_jax.sweeps import statistics, tables
from unsup_jax.sweeps.descriptions import as_data
from unsup_jax.sweeps.groups import Group
from unsup_jax.sweeps.outcomes import Outcome, look_up
from unsup_jax.sweeps.space import Space
from unsup_jax.sweeps.statistics import STATISTICS, Comparison

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

OWN_COLUMNS = ("run", "setting", "seed", "failed", "failure")

Direction = Literal["min", "max"]
StatisticName = Literal["mean", "iqm"]
Setting = int | Mapping[str, Any]
"""A setting's number, or the values on as many axes as it takes to tell it from the others."""
Curve = str | Callable[[Any], Any]
"""A dotted path into a run's output, such as "history.loss", or a function of that output."""


@dataclasses.dataclass(frozen=True)
class Best:
    """The winner of a sweep."""

    setting: dict[str, Any]  # the value on each axis
    score: float  # the metric over that setting's seeds
    run: int  # its best seed's row in the table
    sweep: "Sweep" = dataclasses.field(repr=False)

    @property
    def output(self) -> Any:
        """What the function returned in that run."""
        return self.sweep.output(self.run)


class Sweep:
    """The runs of one sweep, in the order of the grid, with a setting's seeds side by side."""

    def __init__(
        self,
        space: Space,
        seeds: Sequence[int],
        outcomes: list[Outcome],
        describe: Callable[[], dict[str, Any]],
        groups: Sequence[Group] = (),
    ) -> None:
        self._space, self._outcomes = space, outcomes
        self._describe, self._groups = describe, groups
        self.axes, self.seeds = tuple(space.axes), tuple(seeds)
        self.metrics = tuple({name: None for outcome in outcomes for name in outcome.metrics})

    def __len__(self) -> int:
        return len(self._outcomes)

    def __repr__(self) -> str:
        return repr(self.table)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What it takes to repeat the sweep, in JSON's types."""
        return self._describe()

    @cached_property
    def settings(self) -> "pl.DataFrame":
        """One row a setting: its number, and its value on each axis."""
        choices, values = self._space.choices, self.provenance["axes"]
        columns = {name: [values[name][choice[name]] for choice in choices] for name in self.axes}
        return _frame({"setting": range(len(choices)), **columns}, strict=False)

    @cached_property
    def table(self) -> "pl.DataFrame":
        """One row a run: its setting, seed and metrics, and whether and why it failed."""
        runs = np.arange(len(self))
        settings, places = np.divmod(runs, len(self.seeds))
        metrics = {
            f"{name}_result" if name in (*OWN_COLUMNS, *self.axes) else name: [
                outcome.metrics.get(name) for outcome in self._outcomes
            ]
            for name in self.metrics
        }
        failures = [outcome.trouble for outcome in self._outcomes]
        columns = {"run": runs, **self.settings[settings].to_dict()}
        columns |= {"seed": np.take(self.seeds, places), **metrics}
        columns |= {"failed": list(map(bool, failures)), "failure": failures}
        return _frame(columns, strict=False, schema_overrides={"failure": str})

    def to_pandas(self) -> "pd.DataFrame":
        """The table, for pandas."""
        import pandas as pd

        return pd.DataFrame(self.table.to_dict(as_series=False))

    def output(self, run: int) -> Any:
        """What the function returned in the table's row `run`; None if it raised.

        An output that is with another process, or that a checkpoint lacks, is computed again.
        """
        run = range(len(self))[run]
        if kept := self._outcomes[run].output:
            return kept()
        group = next(group for group in self._groups if run in group.runs)
        (self._outcomes[run],) = group.execute([run])
        return self.output(run)

    @property
    def outputs(self) -> list[Any]:
        """What the function returned in each run."""
        return [self.output(run) for run in range(len(self))]

    def scores(self, metric: str) -> np.ndarray:
        """A metric as (settings, seeds), with NaN where a run failed or the value is not finite."""
        if metric not in self.metrics:
            raise ValueError(f"there is no metric {metric!r}; the runs gave {list(self.metrics)}")
        values = [np.nan if o.failure else o.metrics.get(metric, np.nan) for o in self._outcomes]
        return _finite(np.array(values, np.float64)).reshape(-1, len(self.seeds))

    def curves(self, curve: Curve) -> np.ndarray:
        """A curve as (settings, seeds, points), with NaN for failed runs and past a curve's end."""
        read = curve if callable(curve) else lambda output: look_up(output, curve)
        good = [run for run, outcome in enumerate(self._outcomes) if not outcome.failure]
        rows = {run: np.asarray(read(self.output(run)), np.float64) for run in good}
        if shapes := [row.shape for row in rows.values() if row.ndim != 1]:
            raise ValueError(f"a curve must be one row of numbers, but has shape {shapes[0]}")
        table = np.full((len(self), max(map(len, rows.values()), default=1)), np.nan)
        for run, row in rows.items():
            table[run, : len(row)] = row
        return _finite(table).reshape(-1, len(self.seeds), table.shape[1])

    def summary(
        self, metric: str | Sequence[str] | None = None, confidence: float = 0.95
    ) -> "pl.DataFrame":
        """The mean and the interquartile mean over each setting's good runs, with intervals.

        Args:
            metric: A metric, several, or None for all.
            confidence: Of the intervals.

        Returns:
            One row a setting. For several metrics, one row for each, named in the column `metric`.
        """
        if isinstance(metric, str):
            return self._summarised(self.scores(metric)[..., None], confidence)
        names = list(metric or self.metrics)
        scores = np.stack([self.scores(name) for name in names], axis=-1)
        return self._summarised(scores, confidence, metric=names)

    def curve_summary(self, curve: Curve, confidence: float = 0.95) -> "pl.DataFrame":
        """As `summary`, with one row for each setting and `point` of a curve."""
        curves = self.curves(curve)
        return self._summarised(curves, confidence, point=list(range(curves.shape[-1])))

    def best(self, metric: str, direction: Direction, statistic: StatisticName = "mean") -> Best:
        """The setting whose seeds score best, among those with the fewest failed runs.

        Args:
            metric: What to rank by.
            direction: "min" or "max", whichever is better.
            statistic: How a setting's seeds are combined: "mean" or "iqm".

        Returns:
            The setting, its score, and its best seed's run and output.
        """
        order, scores = self.ranking(metric, direction, statistic)
        setting = int(order[0])
        if np.isnan(scores[setting]):
            raise ValueError(f"every run failed; the first: {self._outcomes[0].trouble}")
        place = np.nanargmax(_sign(direction) * self.scores(metric)[setting])
        run = setting * len(self.seeds) + int(place)
        return Best(self._space.varied(setting), float(scores[setting]), run, self)

    def ranking(
        self, metric: str, direction: Direction, statistic: StatisticName = "mean"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The settings' numbers from the best down, as `best` judges, and each setting's score."""
        checks.require_choice(statistic, "statistic", STATISTICS)
        sign, ordered = _sign(direction), np.sort(self.scores(metric))  # NaN sorts last
        counts, scores = (~np.isnan(ordered)).sum(axis=1), np.full(len(ordered), np.nan)
        for count in set(counts) - {0}:
            scores[counts == count] = STATISTICS[statistic](ordered[counts == count, :count], -1)
        return np.lexsort((-sign * scores, -counts)), scores

    def compare(
        self,
        metric: str,
        first: Setting,
        second: Setting,
        direction: Direction,
        confidence: float = 0.95,
    ) -> Comparison:
        """Compare two settings seed by seed.

        Args:
            metric: What to compare.
            first: A setting's number, or its values, such as `{"rate": 0.1}`.
            second: Another.
            direction: "min" or "max", whichever is better.
            confidence: Of the intervals.

        Returns:
            The mean difference, and the probability that `first` improves on `second`.
        """
        both = self.scores(metric)[[self._space.find(first), self._space.find(second)]]
        both = both[:, ~np.isnan(both).any(axis=0)]
        if not both.size:
            raise ValueError(f"no seed gave a {metric} in both settings")
        return statistics.compare(both[0], both[1], _sign(direction), confidence)

    def to_markdown(self, *metrics: str, statistic: StatisticName = "mean") -> str:
        """A table for a report: one row a setting, with each metric and its 95% interval."""
        return tables.markdown(self._cells(metrics, statistic))

    def to_latex(self, *metrics: str, statistic: StatisticName = "mean") -> str:
        """The table of `to_markdown` as a LaTeX `tabular`, which needs booktabs."""
        return tables.latex(self._cells(metrics, statistic))

    def write(self, path: str | Path) -> None:
        """Write the table (.csv, .parquet, .xlsx...), and the provenance to `<path>.json`."""
        io.write_table(path, self.table)
        with io.write_atomically(f"{path}.json") as file:
            file.write(json.dumps(self.provenance, indent=2).encode())

    def to_record(self) -> "SavedSweep":
        """What `uj.save` writes."""
        axes = {name: as_data(values) for name, values in self._space.axes.items()}
        outputs = as_data(self.outputs)
        runs = [(outcome.metrics, outcome.failure) for outcome in self._outcomes]
        return SavedSweep(axes, self._space.choices, self.seeds, runs, outputs, self.provenance)

    def _summarised(
        self, scores: np.ndarray, confidence: float, **kinds: list[Any]
    ) -> "pl.DataFrame":
        """The statistics of (settings, seeds, kinds), beside each row's setting and kind."""
        settings, seeds, count = scores.shape
        columns = {name: values * settings for name, values in kinds.items()}
        columns |= statistics.summarise(scores.swapaxes(1, 2).reshape(-1, seeds), confidence)
        clashing = {name: f"{name}_option" for name in self.axes if name in columns}
        repeated = self.settings.rename(clashing)[np.arange(settings).repeat(count)]
        return _frame(repeated.to_dict() | columns, nan_to_null=True)

    def _cells(self, metrics: Sequence[str], statistic: StatisticName) -> list[tuple[str, ...]]:
        checks.require_choice(statistic, "statistic", STATISTICS)
        columns = [[name, *map(tables.label, self.settings[name])] for name in self.axes]
        for metric in metrics or self.metrics:
            names = statistic, f"{statistic}_low", f"{statistic}_high", "failed"
            rows = self.summary(metric).select(names).rows()
            columns.append([metric, *(tables.estimate(*row) for row in rows)])
        return list(zip(*columns, strict=True))


class SavedSweep(Record, saved_as="sweeps.SavedSweep"):
    """A sweep's result as data, without its function."""

    axes: dict[str, list[Any]]
    choices: list[dict[str, int]]
    seeds: tuple[int, ...]
    runs: list[tuple[dict[str, float], str | None]]
    outputs: list[Any]
    provenance: dict[str, Any]

    def restored(self) -> Sweep:
        """What `uj.load` returns."""
        pairs = zip(self.runs, self.outputs, strict=True)
        outcomes = [Outcome(*run, lambda kept=output: kept) for run, output in pairs]  # type: ignore[misc]
        return Sweep(Space(self.axes, {}, self.choices), self.seeds, outcomes, self.provenance.copy)


def _frame(columns: dict[str, Any], **options: Any) -> "pl.DataFrame":
    from unsup_jax.sweeps.frames import Frame  # polars takes longer to load than a small sweep

    return Frame(columns, **options)


def _sign(direction: Direction) -> int:
    checks.require_choice(direction, "direction", ("min", "max"))
    return 1 if direction == "max" else -1


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)
