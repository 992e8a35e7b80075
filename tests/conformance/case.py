from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Case:
    """One method on one small input. A `cases_*.py` file beside this one lists them as CASES."""

    name: str
    fit: Callable  # (key, value) -> model, where value is a hyperparameter that may be traced
    values: tuple[float, float]
    predict: Callable  # model -> array
    random: bool = True  # whether the key changes the model
    full_precision: bool = True  # whether every product in the fit must ask for full precision
    tolerance: float = 1e-3
