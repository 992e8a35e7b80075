"""The fitted model, and how its vectors come from the towers."""

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array

from unsup_jax.core.record import Record
from unsup_jax.parallel import map_runs
from unsup_jax.ratings.seen import Seen
from unsup_jax.two_tower.batches import Data, Histories, Pair
from unsup_jax.two_tower.config import SIDES, Config
from unsup_jax.two_tower.networks import encode, tower_input
from unsup_jax.two_tower.scaling import FeatureScale, RatingScale
from unsup_jax.two_tower.training import Learned, Member


class Side(Record, saved_as="two_tower.Side"):
    """All that a model knows about its users, or about its items."""

    vectors: Array  # (rows, members × (rank + id_rank)): a unit vector, and then the id vectors
    average: Array  # the vector of someone with average features and no ratings
    counts: Array  # (rows,) ratings of each
    weights: ArrayTree  # flax variables, with a leading axis for the members
    scale: FeatureScale


class Model(Record, saved_as="two_tower.Model"):
    users: Side
    items: Side
    item_descriptions: Array  # what a new user's history records about each item
    rating_scale: RatingScale
    seen: Seen
    config: Config
    history: Array  # (members, checks) validation loss, NaN once a member has stopped
    training_history: Array  # the same for the training loss
    converged: Array  # whether early stopping ended training, rather than `steps`
    failed: Array  # whether the input was bad or training diverged

    @property
    def shape(self) -> tuple[int, int]:
        return self.users.vectors.shape[-2], self.items.vectors.shape[-2]

    @property
    def metrics(self) -> dict[str, Array]:
        lowest = self.history.min(-1, where=self.history == self.history, initial=jnp.inf)
        return {"validation_loss": lowest.mean(-1)}

    @property
    def learned(self) -> Learned:
        """What training goes on from, with a leading axis for the members."""
        members, rank = self.config.members, self.config.id_rank

        def ids(side: Side) -> Array:
            joined = side.vectors[:, -members * rank :] * members**0.5
            return joined.reshape(-1, members, rank).transpose(1, 0, 2)

        params = self.users.weights, self.items.weights
        return Learned(params, (ids(self.users), ids(self.items)) if rank else None)


def embed(
    params: ArrayTree, config: Config, features: Array, sums: Array | None, *, side: int
) -> Array:
    """The vectors of rows that have no id vectors.

    The members' stand side by side, in a unit vector whose cosine is the mean of theirs.
    """
    x = tower_input(features, sums)
    vectors = _side_by_side(jax.vmap(lambda params: encode(params, x, side, config))(params))
    return jnp.pad(vectors, [(0, 0), (0, config.members * config.id_rank)])


@jax.jit
def embed_all(
    member: Member, learned: Learned, data: Data, histories: Histories
) -> tuple[Pair, Pair, Array]:
    """Each side's vectors, its average vector, and whether all are sound."""

    def embed_side(side: int) -> Array:
        # The added row of zeros has average features and no history.
        rows = data.examples.features[side], histories.sums[side]
        rows = jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros_like(x[:1])]), rows)
        return embed(learned.params[side], member.config, *rows, side=side)

    vectors = [embed_side(side) for side in SIDES]
    if learned.ids is not None:
        weights = map_runs(lambda each: member.id_weight(each, data), learned)
        for side in SIDES:
            ids = _side_by_side(jnp.sqrt(weights)[:, None, None] * learned.ids[side])
            vectors[side] = vectors[side].at[:-1, -ids.shape[1] :].set(ids)
    users, items = vectors
    is_sound = jnp.isfinite(users).all() & jnp.isfinite(items).all() & data.is_resolved
    return (users[:-1], items[:-1]), (users[-1], items[-1]), is_sound


def _side_by_side(vectors: Array) -> Array:
    """From (members, rows, rank), vectors whose dot product is the mean of the members'."""
    return vectors.transpose(1, 0, 2).reshape(vectors.shape[1], -1) / len(vectors) ** 0.5
