"""The options of two towers, and the defaults that follow from the data."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from flax import linen as nn
from jax import Array

from unsup_jax.core.record import Record, static

if TYPE_CHECKING:
    from flax import nnx

USERS, ITEMS = SIDES = (0, 1)  # the places in every pair
Module: TypeAlias = "nn.Module | nnx.Module"

_FEWEST_STEPS, _PASSES = 5000, 50  # of the default for `steps`
_ROUND_STEPS = (20, 200)


class Config(Record, saved_as="two_tower.Config"):
    """Options of `fit`. Those marked static set shapes; the others may be traced."""

    # "rating", "contrastive", or the cost of one (prediction, value) in the ratings' units
    loss: str | Callable[[Array, Array], Array] = static(default="rating")
    rank: int = static(default=16)  # length of one member's vectors
    hidden: tuple[int, ...] = static(default=(64,))
    members: int = static(default=2)  # pairs of towers, trained apart, whose cosines are averaged
    use_history: bool = static(default=True)  # whether a tower also reads a summary of ratings
    steps: int | None = static(default=None)  # the most that early stopping allows
    batch_size: int = static(default=512)
    validation_fraction: float = static(default=0.1)  # 0 turns early stopping off
    patience: int = 5  # validation checks without a new best before training stops
    learning_rate: float | None = None  # 0.005
    weight_decay: float | None = None  # 0.05
    history_dropout: float = 0.3  # share of training rows in which a tower sees features alone
    temperature: float = 0.1  # of the contrastive softmax
    user_tower: "Module | None" = static(default=None)  # from one row of inputs to one vector
    item_tower: "Module | None" = static(default=None)
    id_rank: int = static(default=0)  # length of the vector that each rated user and item gets
    id_penalty: float = 25.0  # the weight of their squared lengths

    @property
    def is_contrastive(self) -> bool:
        return self.loss == "contrastive"

    def tower(self, side: int) -> "Module | None":
        return (self.user_tower, self.item_tower)[side]

    def most_steps(self, ratings: int) -> int:
        return self.steps or max(_FEWEST_STEPS, _PASSES * (ratings // self.batch_size))

    def horizon(self, ratings: int) -> int:
        """The steps that are averaged: a pass over few ratings, a quarter of one over many."""
        one_pass, (fewest, most) = ratings // self.batch_size, _ROUND_STEPS
        return max(min(one_pass, most), one_pass // 4, fewest)

    def rounds(self, ratings: int) -> tuple[int, int]:
        """The most validation checks, and the steps before each: a horizon, or somewhat less."""
        steps = self.most_steps(ratings)
        rounds = -(-steps // self.horizon(ratings))
        if not self.validation_fraction:  # more rounds then cost nothing, and may divide the steps
            rounds = min(range(rounds, 2 * rounds), key=lambda rounds: steps % rounds)
        return rounds, steps // rounds
