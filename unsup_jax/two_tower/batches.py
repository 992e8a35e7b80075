"""The ratings as training reads them: held-out rows, histories and batches."""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.keys import random_bits
from unsup_jax.core.record import Record
from unsup_jax.parallel import map_runs
from unsup_jax.ratings.seen import Seen
from unsup_jax.two_tower import history
from unsup_jax.two_tower.config import ITEMS, SIDES, USERS
from unsup_jax.two_tower.networks import tower_input
from unsup_jax.two_tower.scaling import FeatureScale, RatingScale

_VALIDATION_BATCHES = 32  # at most; more rows would cost time and tell little more

Pair = tuple[Array, Array]  # for the users and for the items


class Examples(Record):
    """The ratings, and both sides' scaled features."""

    features: Pair
    indices: Pair  # of each rating
    values: Array
    counts: Pair  # of each user's and each item's ratings
    scale: RatingScale


class Histories(Record):
    descriptions: Pair
    sums: Pair | tuple[None, None]  # None without `use_history`


class Validation(Record):
    """One random row from each of equal stretches of the ratings, a choice that needs no sort."""

    rows: Array  # (batch size, batches), ascending; there may be no batches
    noise: Array  # (batches, 2, batch size), which decides history dropout
    seen: Array | None = None  # (batches, batch size, batch size): see `with_seen`

    def training_rows(self, bits: Array, count: int) -> Array:
        """Random bits turned into rows, out of `count`, that are not held out."""
        held = self.rows.ravel()
        rows = (bits % (count - len(held))).astype(held.dtype)
        if not len(held):
            return rows
        stretch = jnp.minimum(rows // (count // len(held) - 1), len(held) - 1)
        return rows + stretch + (rows + stretch >= held[stretch])


class Data(Record):
    """What `prepare` makes of (ratings, user features, item features)."""

    examples: Examples
    validation: Validation
    histories: Histories  # without the validation rows
    feature_scales: tuple[FeatureScale, FeatureScale]
    seen: Seen
    is_resolved: Array | bool  # whether the features kept their differences


class Batch(Record):
    inputs: Pair  # (batch, columns), for the towers
    indices: Pair
    values: Array
    is_known: Pair  # (batch,): false where history dropout makes a newcomer of the user or item

    @classmethod
    def of(cls, data: Data, rows: Array, noise: Array, dropout: float, *, held_out: bool) -> Self:
        """The ratings at `rows`, none of which is left in its user's or its item's history."""
        examples, histories = data.examples, data.histories
        values, indices = examples.values[rows], [column[rows] for column in examples.indices]
        # XLA computes a remainder once. With a product it would redraw the noise for each column.
        is_known = noise % 10_000 >= dropout * 10_000

        def inputs(side: int, other: int) -> Array:
            features, sums = examples.features[side][indices[side]], histories.sums[side]
            if sums is None:
                return features
            sums = sums[indices[side]]
            if not held_out:
                rated = histories.descriptions[other][indices[other]]
                sums -= history.terms(examples.scale.deviations(values), rated)
            return tower_input(features, jnp.where(is_known[side, :, None, None], sums, 0))

        return cls(
            (inputs(USERS, ITEMS), inputs(ITEMS, USERS)),
            (indices[USERS], indices[ITEMS]),
            values,
            (is_known[USERS], is_known[ITEMS]),
        )


@partial(jax.jit, static_argnums=(0, 1, 2))
def hold_out(count: int, fraction: float, batch_size: int) -> Validation:
    """Validation rows among `count`. Every run gets the same, so their losses can be compared."""
    wanted = int(count * fraction)
    batches = min(-(-wanted // batch_size), _VALIDATION_BATCHES)
    size = min(wanted // max(batches, 1), batch_size)
    stretch = count // max(batches * size, 1)
    bits = random_bits(jax.random.key(0), (batches, 3, size))
    starts = stretch * jnp.arange(batches * size).reshape(size, batches)
    return Validation(starts + (bits[:, 2].T % stretch).astype(int), bits[:, :2])


@jax.jit
def with_seen(validation: Validation, indices: Pair, seen: Seen) -> Validation:
    """Mark in each batch which users have which of its items.

    Id vectors learn a user's items by heart. No list shows those, so as negatives they would make
    a contrastive loss look worse while the lists get better.
    """

    def of_batch(rows: Array) -> Array:
        users, items = (column[rows] for column in indices)
        return seen.contains(users, jnp.tile(items, (len(rows), 1)))

    return validation.replace(seen=map_runs(of_batch, validation.rows.T))


@partial(jax.jit, static_argnames=("use_history", "chunk"))
def gather_histories(
    examples: Examples, hidden: Array, hide: bool, *, use_history: bool, chunk: int
) -> Histories:
    """Every user's and item's history, without the rows `hidden` if `hide` is true."""
    deviations = examples.scale.deviations(examples.values)
    counts = [len(x) for x in examples.features]
    index = [
        jnp.where(hide, examples.indices[side].at[hidden].set(counts[side]), examples.indices[side])
        for side in SIDES
    ]
    users, items = (history.describe(examples.features[s], index[s], deviations) for s in SIDES)
    if not use_history:
        return Histories((users, items), (None, None))
    sums = (
        history.add_up(counts[USERS], index[USERS], index[ITEMS], deviations, items, chunk),
        history.add_up(counts[ITEMS], index[ITEMS], index[USERS], deviations, users, chunk),
    )
    return Histories((users, items), sums)
