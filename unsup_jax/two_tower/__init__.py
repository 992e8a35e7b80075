"""Content-based recommendation: two networks whose unit vectors meet in a cosine."""

from unsup_jax.two_tower.config import Config
from unsup_jax.two_tower.fitting import algorithm, fit
from unsup_jax.two_tower.losses import contrastive_loss, rating_loss
from unsup_jax.two_tower.model import Model
from unsup_jax.two_tower.networks import Tower
from unsup_jax.two_tower.serving import add_items, add_users, fold_in, predict, recommend, similar

__all__ = [
    "Config",
    "Model",
    "Tower",
    "add_items",
    "add_users",
    "algorithm",
    "contrastive_loss",
    "fit",
    "fold_in",
    "predict",
    "rating_loss",
    "recommend",
    "similar",
]
