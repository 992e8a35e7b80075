"""k-means: exact Lloyd steps, and a search that gets past their local optima."""

from unsup_jax.kmeans.choosing import Choice, choose_k
from unsup_jax.kmeans.fitting import fit
from unsup_jax.kmeans.minibatch import fit_minibatch
from unsup_jax.kmeans.model import Model
from unsup_jax.kmeans.running_means import minibatch_update
from unsup_jax.kmeans.scores import calinski_harabasz, silhouette, silhouette_samples
from unsup_jax.kmeans.serving import assign, distances, distortion, predict, score, update
from unsup_jax.kmeans.stepwise import algorithm

__all__ = [
    "Choice",
    "Model",
    "algorithm",
    "assign",
    "calinski_harabasz",
    "choose_k",
    "distances",
    "distortion",
    "fit",
    "fit_minibatch",
    "minibatch_update",
    "predict",
    "score",
    "silhouette",
    "silhouette_samples",
    "update",
]
