"""Collaborative filtering: factorisation, item graphs, and a blend that tunes itself."""

from unsup_jax.collaborative.factors import Factors
from unsup_jax.collaborative.fitting import algorithm, fit
from unsup_jax.collaborative.model import Draws, Interest, Model, Prior, Scale
from unsup_jax.collaborative.own_factors import cost, score
from unsup_jax.collaborative.serving import (
    fold_in,
    interval,
    predict,
    recommend,
    similar,
    uncertainty,
)

__all__ = [
    "Draws",
    "Factors",
    "Interest",
    "Model",
    "Prior",
    "Scale",
    "algorithm",
    "cost",
    "fit",
    "fold_in",
    "interval",
    "predict",
    "recommend",
    "score",
    "similar",
    "uncertainty",
]
