"""What a sweep returns: a table of runs, summaries over seeds, and the best setting."""

import dataclasses
import json
import platform
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np

import unsup_jax as uj
from unsup_jax.core import checks
from unsup_jax.sweeps.groups import Group, Job
from unsup_jax.sweeps.outcomes import ELSEWHERE, Outcome
from unsup_jax.sweeps.statistics import STATISTICS, bootstrap_interval

if TYPE_CHECKING:
    import polars as pl

OWN_COLUMNS = ("run", "setting", "seed", "failed", "failure")
LONGEST_LABEL = 1000


@dataclasses.dataclass(frozen=True)
class Best:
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

    def __init__(self, job: Job, groups: list[Group], outcomes: list[Outcome]) -> None:
        self._job, self._groups, self._outcomes = job, groups, outcomes
        self.axes = tuple(job.space.axes)
        self.metrics = tuple({name: None for outcome in outcomes for name in outcome.metrics})

    def __len__(self) -> int:
        return len(self._outcomes)

    def __repr__(self) -> str:
        return repr(self.table)

    @cached_property
    def table(self) -> "pl.DataFrame":
        """One row a run: its setting, seed and metrics, and whether and why it failed."""
        import polars as pl

        runs = np.arange(len(self))
        settings, seeds = np.divmod(runs, self._job.seeds)
        metrics = {
            f"{name}_result" if name in (*OWN_COLUMNS, *self.axes) else name: [
                outcome.metrics.get(name) for outcome in self._outcomes
            ]
            for name in self.metrics
        }
        failures = pl.Series([outcome.failure for outcome in self._outcomes], dtype=pl.String)
        columns = {"run": runs, **self._settings[settings].to_dict(), "seed": seeds, **metrics}
        columns |= {"failed": failures.is_not_null(), "failure": failures}
        return pl.DataFrame(columns, strict=False)

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.table.to_dict(as_series=False))

    def output(self, run: int) -> Any:
        """What the function returned in a run; None if it raised.

        An output that is with another process, or that a checkpoint lacks, is computed again.
        """
        run = range(len(self))[run]
        if self._outcomes[run].output is ELSEWHERE:
            group = next(group for group in self._groups if run in group.runs)
            (self._outcomes[run],) = group.execute([run])
        return self._outcomes[run].output

    @property
    def outputs(self) -> list[Any]:
        return [self.output(run) for run in range(len(self))]

    def scores(self, metric: str) -> np.ndarray:
        """A metric as settings × seeds, with NaN for each run that failed."""
        if metric not in self.metrics:
            raise ValueError(f"there is no metric {metric!r}; the runs gave {list(self.metrics)}")
        values = [np.nan if o.failure else o.metrics.get(metric, np.nan) for o in self._outcomes]
        return np.array(values, np.float64).reshape(-1, self._job.seeds)

    def summary(self, metric: str, confidence: float = 0.95) -> "pl.DataFrame":
        """One row a setting: the mean and interquartile mean of its good runs, with intervals."""
        import polars as pl

        checks.require_between(confidence, "confidence", 0, 1)
        rows = []
        for scores in self.scores(metric):
            good = scores[~np.isnan(scores)]
            row: dict[str, float] = {"runs": len(scores), "failed": len(scores) - len(good)}
            for name, statistic in STATISTICS.items():
                row[name] = float(statistic(good)) if len(good) else np.nan
                low, high = bootstrap_interval(good, statistic, confidence)
                row |= {f"{name}_low": low, f"{name}_high": high}
            rows.append(row)
        summary = pl.DataFrame(rows).fill_nan(None)
        clashing = {name: f"{name}_option" for name in self.axes if name in summary.columns}
        return self._settings.rename(clashing).hstack(summary)

    def best(
        self,
        metric: str,
        direction: Literal["min", "max"],
        statistic: Literal["mean", "iqm"] = "mean",
    ) -> Best:
        """The setting whose seeds score best, among those with the fewest failed runs."""
        checks.require_choice(direction, "direction", ("min", "max"))
        checks.require_choice(statistic, "statistic", STATISTICS)
        sign = 1 if direction == "min" else -1
        losses = sign * self.scores(metric)
        failures = np.isnan(losses).sum(axis=1)
        if failures.min() == self._job.seeds:
            raise ValueError(f"every run failed; the first: {self._outcomes[0].failure}")
        candidates = np.flatnonzero(failures == failures.min())
        good = np.sort(losses[candidates])[:, : self._job.seeds - failures.min()]  # NaN sorts last
        overall = STATISTICS[statistic](good, axis=-1)
        setting = int(candidates[overall.argmin()])
        run = setting * self._job.seeds + int(np.nanargmin(losses[setting]))
        return Best(self._job.space.varied(setting), sign * float(overall.min()), run, self)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What it takes to repeat the sweep, in JSON's types."""
        job = self._job
        packages = {name: version(name) for name in ("jax", "jaxlib", "numpy", "flax", "optax")}
        return {
            "function": getattr(job.function, "__qualname__", type(job.function).__name__),
            "key": np.asarray(jax.random.key_data(job.key)).tolist(),
            "seeds": job.seeds,
            "axes": {name: _labels(values) for name, values in job.space.axes.items()},
            "fixed": {name: _labels([value])[0] for name, value in job.space.fixed.items()},
            "versions": {"unsup_jax": uj.__version__, "python": platform.python_version()}
            | packages,
            "device": jax.local_devices()[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
            "float": np.dtype(jax.dtypes.canonicalize_dtype(float)).name,
        }

    def write(self, path: str | Path) -> None:
        """Write the table (.csv, .parquet, .xlsx...), and the provenance to `<path>.json`."""
        uj.io.write_table(path, self.table)
        with uj.io.write_atomically(f"{path}.json") as file:
            file.write(json.dumps(self.provenance, indent=2).encode())

    @cached_property
    def _settings(self) -> "pl.DataFrame":
        import polars as pl

        space = self._job.space
        labels = {name: _labels(values) for name, values in space.axes.items()}
        columns = {name: [labels[name][c[name]] for c in space.choices] for name in space.axes}
        return pl.DataFrame({"setting": range(len(space.choices)), **columns}, strict=False)


def _labels(values: list[Any]) -> list[Any]:
    """Values as a column can hold them. Of configs, the fields that differ stand for the whole."""
    if all(isinstance(value, int | float | str | None) for value in values):
        return values
    if len(values) > 1 and len(set(map(type, values))) == 1 and dataclasses.is_dataclass(values[0]):
        fields = [{name: _text(part) for name, part in vars(value).items()} for value in values]
        differing = [name for name in fields[0] if len({each[name] for each in fields}) > 1]
        return [", ".join(f"{name}={each[name]}" for name in differing) for each in fields]
    texts = [_text(value) for value in values]
    is_telling = len(set(texts)) == len(texts)
    return texts if is_telling else [f"{text} #{place}" for place, text in enumerate(texts)]


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | jax.Array):
        return " ".join(np.array2string(np.asarray(value), threshold=12).split())
    text = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if " at 0x" in text else " ".join(text.split())[:LONGEST_LABEL]
