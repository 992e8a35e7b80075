"""Which settings a sweep tries: a grid, or random draws."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from unsup_jax.core import checks
from unsup_jax.parallel import host_generator

MOST_RUNS = 1_000_000


@dataclass(frozen=True)
class Space:
    axes: dict[str, list[Any]]  # the values of each option that varies
    fixed: dict[str, Any]
    choices: list[dict[str, int]]  # for each setting, its position on each axis

    def varied(self, setting: int) -> dict[str, Any]:
        return {name: self.axes[name][place] for name, place in self.choices[setting].items()}

    def options(self, setting: int) -> dict[str, Any]:
        return self.fixed | self.varied(setting)

    def find(self, setting: int | Mapping[str, Any]) -> int:
        """The number of a setting, given that or the values that tell it from the others."""
        if not isinstance(setting, Mapping):
            checks.require_between(setting, "a setting's number", 0, len(self.choices) - 1)
            return setting
        matches = list(range(len(self.choices)))
        for name, value in setting.items():
            checks.require_choice(name, "an axis", self.axes)
            alike = [each is value for each in self.axes[name]]
            if not any(alike):
                alike = [np.array_equal(each, value) for each in self.axes[name]]
            matches = [number for number in matches if alike[self.choices[number][name]]]
        if len(matches) != 1:
            raise ValueError(f"{setting} must name one setting, but fits {len(matches)}")
        return matches[0]


def lay_out(key: jax.Array, options: dict[str, Any], trials: int | None, seeds: int) -> Space:
    """Every combination of the axes among `options`, or `trials` random ones."""
    axes = {name: _values(name, value) for name, value in options.items() if _is_axis(value)}
    random = [name for name, value in options.items() if hasattr(value, "rvs")]
    fixed = {name: value for name, value in options.items() if name not in (*axes, *random)}
    if random and trials is None:
        raise ValueError(f"{random[0]} is a distribution, so say how often to draw it with trials=")

    grid = math.prod(map(len, axes.values()))
    count = grid if trials is None else trials if random else min(trials, grid)
    if count * seeds > MOST_RUNS:
        raise ValueError(
            f"{count * seeds:,} runs are more than a sweep's {MOST_RUNS:,}: draw some with trials="
        )
    if count == grid and not random:
        combinations = itertools.product(*(range(len(values)) for values in axes.values()))
        return Space(axes, fixed, [dict(zip(axes, each, strict=True)) for each in combinations])

    # Settings are drawn one after another, so that more trials extend a search that is done.
    generator = host_generator(key)
    draws: dict[str, list[Any]] = {name: [] for name in random}
    choices: dict[tuple[int, ...], dict[str, int]] = {}
    while len(choices) < count:
        choice = {name: int(generator.integers(len(values))) for name, values in axes.items()}
        for name in random:
            choice[name] = len(draws[name])
            draws[name].append(_plain(options[name].rvs(random_state=generator)))
        choices[tuple(choice.values())] = choice
    return Space(axes | draws, fixed, list(choices.values()))


def checked_seeds(seeds: int | Sequence[int]) -> Sequence[int]:
    """The seeds' numbers, given those or how many."""
    if not isinstance(seeds, Sequence) and np.ndim(seeds) == 0:
        return range(checks.require_count(seeds, "seeds"))
    named = _values("seeds", seeds)
    for seed in named:
        if type(seed) is not int or not 0 <= seed < 2**32:
            raise ValueError(f"seeds must be whole numbers from 0 to 2³² − 1, but one is {seed!r}")
    if repeated := [seed for seed, count in Counter(named).items() if count > 1]:
        raise ValueError(f"seeds lists {repeated[0]} twice, which would count one run as two")
    return named


def _is_axis(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | jax.Array)
    return isinstance(value, list | range) or (is_array and value.ndim == 1)


def _values(name: str, axis: Any) -> list[Any]:
    if not 0 < len(axis) <= MOST_RUNS:
        raise ValueError(f"{name} must list 1 to {MOST_RUNS:,} values, but lists {len(axis):,}")
    return [_plain(value) for value in (np.asarray(axis) if isinstance(axis, jax.Array) else axis)]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
