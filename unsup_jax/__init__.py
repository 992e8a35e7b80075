"""k-means, anomaly detection, recommenders, MDPs and DQN as pure JAX functions.

Names load on first use, so importing the package costs nothing and starts no backend.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unsup_jax import (
        anomaly,
        collaborative,
        dqn,
        envs,
        estimators,
        io,
        kmeans,
        mdp,
        metrics,
        parallel,
        plot,
        sweeps,
        two_tower,
    )
    from unsup_jax.core.algorithm import Algorithm
    from unsup_jax.core.driver import Run, run
    from unsup_jax.io.saved import load, save
    from unsup_jax.ratings import ranking, splits
    from unsup_jax.ratings.matrix import Ratings
    from unsup_jax.recommender.comparison import compare
    from unsup_jax.sweeps import sweep

__version__ = "0.2.0"
__all__ = [
    "Algorithm",
    "Ratings",
    "Run",
    "anomaly",
    "collaborative",
    "compare",
    "dqn",
    "envs",
    "estimators",
    "io",
    "kmeans",
    "load",
    "mdp",
    "metrics",
    "parallel",
    "plot",
    "ranking",
    "run",
    "save",
    "splits",
    "sweep",
    "sweeps",
    "two_tower",
]

_DEFINED_IN = {
    "Algorithm": "core.algorithm",
    "Run": "core.driver",
    "run": "core.driver",
    "Ratings": "ratings.matrix",
    "compare": "recommender.comparison",
    "load": "io.saved",
    "save": "io.saved",
    "sweep": "sweeps",
}


def __getattr__(name: str) -> Any:
    if name in _DEFINED_IN:
        return getattr(import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)
    if name in ("ranking", "splits"):
        return import_module(f"{__name__}.ratings.{name}")
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
