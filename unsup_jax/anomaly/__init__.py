"""Anomaly detection with Gaussian densities: a row is an anomaly when log p(x) < log ε."""

from unsup_jax.anomaly.explanation import Explanation
from unsup_jax.anomaly.fitting import algorithm, fit, fit_candidates
from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.model import Model
from unsup_jax.anomaly.options import METHODS
from unsup_jax.anomaly.scoring import (
    encode,
    evaluate,
    explain,
    features,
    gaussian_log_density,
    log_density,
    predict,
    responsibilities,
    sample,
    score,
)
from unsup_jax.anomaly.selection import Choice, Threshold, choose, select_threshold
from unsup_jax.anomaly.updating import update

__all__ = [
    "METHODS",
    "Choice",
    "Explanation",
    "Gaussians",
    "Model",
    "Threshold",
    "algorithm",
    "choose",
    "encode",
    "evaluate",
    "explain",
    "features",
    "fit",
    "fit_candidates",
    "gaussian_log_density",
    "log_density",
    "predict",
    "responsibilities",
    "sample",
    "score",
    "select_threshold",
    "update",
]
