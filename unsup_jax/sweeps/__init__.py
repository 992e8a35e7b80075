"""Running a function over settings and seeds, and judging the results."""

from unsup_jax.sweeps.results import Best, SavedSweep, Sweep
from unsup_jax.sweeps.runner import sweep
from unsup_jax.sweeps.search import Halving, halving
from unsup_jax.sweeps.statistics import Comparison, bootstrap_interval, interquartile_mean

__all__ = [
    "Best",
    "Comparison",
    "Halving",
    "SavedSweep",
    "Sweep",
    "bootstrap_interval",
    "halving",
    "interquartile_mean",
    "sweep",
]
