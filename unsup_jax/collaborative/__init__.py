"""Collaborative filtering: one model, fitted by Gibbs sampling, ALS or gradient descent."""

from unsup_jax.collaborative.factors import Factors, cost, score
from unsup_jax.collaborative.fitting import fit
from unsup_jax.collaborative.interest import Interest
from unsup_jax.collaborative.lists import recommend, similar
from unsup_jax.collaborative.model import Draws, Model, Prior, Scale
from unsup_jax.collaborative.newcomers import fold_in
from unsup_jax.collaborative.predictions import interval, predict, uncertainty

__all__ = [
    "Draws",
    "Factors",
    "Interest",
    "Model",
    "Prior",
    "Scale",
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
