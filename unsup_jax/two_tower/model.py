"""The two towers: their options, their network and the fitted model."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from unsup_jax.core.record import Record, static
from unsup_jax.parallel.arrays import as_arrays, namespace
from unsup_jax.ratings.ranking import Seen
from unsup_jax.two_tower.history import summarize
from unsup_jax.two_tower.scaling import FeatureScale, RatingScale


class Config(Record, saved_as="two_tower.Config"):
    """Options of `fit`. Those marked static set shapes; the others may be traced."""

    loss: str = static(default="rating")  # or "contrastive", for retrieval
    rank: int = static(default=16)  # length of one member's vectors
    hidden: tuple[int, ...] = static(default=(64,))
    members: int = static(default=2)  # pairs of towers, trained apart, whose cosines are averaged
    use_history: bool = static(default=True)  # whether a tower also reads a summary of ratings
    steps: int = static(default=5000)  # the most that early stopping allows
    batch_size: int = static(default=512)
    validation_fraction: float = static(default=0.1)  # 0 turns early stopping off
    patience: int = 5  # validation checks without a new best before training stops
    learning_rate: float = 5e-3
    weight_decay: float = 0.05
    history_dropout: float = 0.3  # share of training rows in which a tower sees features alone
    temperature: float = 0.1  # of the contrastive softmax


class Tower(nn.Module):
    """A multilayer perceptron whose output has length 1."""

    hidden: tuple[int, ...]
    rank: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        x = nn.Dense(self.rank)(x)
        return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)


class Side(Record, saved_as="two_tower.Side"):
    """All that a model knows about its users, or about its items."""

    vectors: Any  # (rows, members × rank), each of length 1
    average: Any  # the vector of someone with average features and no ratings
    counts: Any  # (rows,) ratings of each
    weights: Any  # flax variables, with a leading axis for the members
    scale: FeatureScale


class Model(Record, saved_as="two_tower.Model"):
    users: Side
    items: Side
    item_descriptions: Any  # what a new user's history records about each item
    rating_scale: RatingScale
    seen: Seen
    config: Config
    history: Any  # (members, checks) validation loss, NaN once a member has stopped
    training_history: Any  # the same for the training loss
    converged: Any  # whether early stopping ended training, rather than `steps`
    failed: Any  # whether the input was bad or training diverged

    @property
    def shape(self) -> tuple[int, int]:
        return self.users.vectors.shape[-2], self.items.vectors.shape[-2]

    @property
    def metrics(self) -> dict[str, Any]:
        history = as_arrays(self.history)
        return {"validation_loss": namespace(history).nanmin(history, axis=-1).mean(-1)}


def tower_input(features: jax.Array, sums: jax.Array, config: Config) -> jax.Array:
    """Scaled features, followed by the summary of a history."""
    return jnp.hstack([features, summarize(sums)]) if config.use_history else features


@jax.jit
def embed(weights: Any, config: Config, features: jax.Array, sums: jax.Array) -> jax.Array:
    """The members' vectors side by side: a unit vector whose cosine is the mean of theirs."""
    tower, x = Tower(config.hidden, config.rank), tower_input(features, sums, config)
    vectors: Any = jax.vmap(tower.apply, (0, None), 1)(weights, x)
    return vectors.reshape(len(x), -1) / config.members**0.5
