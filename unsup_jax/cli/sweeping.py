"""Letting a command's options take lists of values, and running the sweep that they ask for."""

import dataclasses
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, Token, validators

import unsup_jax as uj
from unsup_jax.cli.results import report

Options = Mapping[str, Any]
"""A command's options by name: a list of values, one value, or None where it was not given."""


def _list_of(kind: type, noun: str) -> Parameter:
    def convert(_: Any, tokens: Sequence[Token]) -> list[Any]:
        text = ",".join(token.value for token in tokens)
        parts = [part.strip() for part in text.split(",")]
        try:
            values = [kind(part) for part in parts]
        except ValueError:
            raise ValueError(f"{text} must be {noun}, with commas between them") from None
        if any(part[:1] == "0" and part[1:2].isdigit() for part in parts):
            raise ValueError(f"a comma separates values, so {text} is no list: write 0.05 or 1000")
        return list(dict.fromkeys(values))

    return Parameter(converter=convert)


Floats = Annotated[list[float] | None, _list_of(float, "numbers")]
Integers = Annotated[list[int] | None, _list_of(int, "whole numbers")]


@Parameter(name="*", group="Sweeps (an option that takes a list A,B,C tries each)")
@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """Take `sweep: SweepOptions = NO_SWEEP` as a parameter, and `**sweep.outputs` to be checked."""

    seeds: Annotated[int, Parameter(help="Runs of each setting.")] = 1
    runs: Annotated[Path | None, Parameter(help="Write the table of runs here.")] = None
    checkpoint: Annotated[
        Path | None,
        Parameter(
            validator=validators.Path(file_okay=False),
            help="A folder that keeps finished runs, which a rerun skips.",
        ),
    ] = None

    def wanted(self, options: Options) -> bool:
        several = any(isinstance(value, list) and len(value) > 1 for value in options.values())
        return several or self != NO_SWEEP

    @property
    def outputs(self) -> dict[str, Path | None]:
        """The files that the sweep writes, for `check_outputs`."""
        return {"runs": self.runs, "runs_provenance": self.runs and Path(f"{self.runs}.json")}


NO_SWEEP = SweepOptions()


def single(options: Options) -> dict[str, Any]:
    """The one setting that the given options name."""
    return {
        name: value[0] if isinstance(value, list) else value
        for name, value in options.items()
        if value is not None
    }


def run_sweep(
    function: Callable[..., Any],
    key: Any,
    options: Options,
    sweep: SweepOptions,
    *,
    metric: str,
    direction: Literal["min", "max"],
    static: Collection[str] = (),
    compiled: bool = True,
) -> tuple["uj.sweeps.Sweep", "uj.sweeps.Best"]:
    """Run `function(key, **setting)` for every setting and seed, and show how each did."""
    given = {name: value for name, value in options.items() if value is not None}
    with uj.io.progress_bar("Sweeping") as progress:
        result = uj.sweep(
            function,
            key,
            seeds=sweep.seeds,
            static=[name for name in static if name in given],
            compiled=compiled,
            checkpoint=sweep.checkpoint,
            progress=progress,
            **given,
        )
    if sweep.runs:
        result.write(sweep.runs)
    best = result.best(metric, direction)
    intervals = {"mean_low": "95% from", "mean_high": "to"} if sweep.seeds > 1 else {}
    summary = result.summary(metric).select(*result.axes, "failed", "mean", *intervals)
    rows = summary.rename({"mean": f"mean {metric}", **intervals}).to_dicts()
    with redirect_stdout(sys.stderr):
        report({"settings": rows} | ({"best": best.setting} if best.setting else {}), json=False)
    return result, best
