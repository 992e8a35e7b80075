"""Figures. Each function returns a matplotlib Figure; none opens a window or sets a style."""

from unsup_jax.plot.anomalies import epsilon_contour as epsilon_contour
from unsup_jax.plot.anomalies import f1_curve as f1_curve
from unsup_jax.plot.anomalies import transformed_features as transformed_features
from unsup_jax.plot.clusters import clusters as clusters
from unsup_jax.plot.clusters import elbow as elbow
from unsup_jax.plot.clusters import restarts as restarts
from unsup_jax.plot.episodes import save_gif as save_gif
from unsup_jax.plot.figures import new_figure as new_figure
from unsup_jax.plot.figures import save_figure as save_figure
from unsup_jax.plot.learning import learning_curves as learning_curves
from unsup_jax.plot.recommenders import recommender_training as recommender_training
from unsup_jax.plot.sweeps import curves as curves
from unsup_jax.plot.sweeps import profiles as profiles
from unsup_jax.plot.sweeps import sweep as sweep
