"""Lloyd's iteration: assign, update, repeat."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.core.algorithm import Info
from unsup_jax.core.record import Record, static
from unsup_jax.kmeans import formulas
from unsup_jax.kmeans.assignment import Tally
from unsup_jax.kmeans.formulas import Metric, squared_norm
from unsup_jax.kmeans.tiles import stage
from unsup_jax.parallel import if_needed

MOST_REPAIRS = 32  # in a row; ends the loop on data with too few distinct rows for every cluster


class Data(Protocol):
    """Rows in memory (`Table`) or in a file. `assignments` is what they keep between steps."""

    @property
    def weight(self) -> Array: ...

    def unassigned(self, centroids: Array) -> Any: ...

    def assign(
        self, last: Any, before: Array, centroids: Array, active: Array
    ) -> tuple[Any, list[Tally]]: ...

    def inertias(self, assignments: Any, centroids: Array) -> list[Array]: ...

    def relocate(self, assignments: Any, centroids: Array, empty: Array) -> Array: ...


class State(Record):
    centroids: Array  # (slots, d) what the rows are assigned to
    masses: Array  # (slots,) each cluster's weight
    assignments: Any
    means: Array  # (slots, d) where the centroids go next
    active: Array  # (slots,) and which of them are in use
    steps: Array  # updates so far; −1 before the first assignment
    repairs: Array
    converged: Array
    source: Any = None  # which rows these are, where a user may bring others

    @classmethod
    def unassigned(cls, data: Data, centroids: Array, active: Any) -> "State":
        masses, assignments = active.astype(centroids.dtype), data.unassigned(centroids)
        counts = jnp.int32(-1), jnp.int32(0), jnp.bool(False)
        return cls(centroids, masses, assignments, centroids, active, *counts)


class Lloyd(Record):
    max_steps: Array
    tol: Array  # stop when an update would gain no more than this share of the inertia
    relocates: Any  # whether an empty cluster moves to a badly served row, or is dropped
    metric: Metric = static()

    def step(self, key: Array | None, state: State, data: Data) -> tuple[State, Info]:
        """Move the centroids to their means and assign the rows. Its "loss" is a lower bound."""
        found = data.assign(state.assignments, state.centroids, state.means, state.active)
        state, empty, info = self._update(state.replace(assignments=None), found[1], data.weight)
        means = if_needed(
            info["empty"], lambda means: data.relocate(found[0], means, empty), state.means
        )
        return state.replace(assignments=found[0], means=means), info

    def result(self, state: State, data: Data) -> State:
        return state

    def loss(self, state: State, data: Data) -> Array:
        """The distortion."""
        return self.distortion(data.inertias(state.assignments, state.centroids), data.weight)

    @stage
    def distortion(self, inertias: list[Array], weight: Array) -> Array:
        return jnp.stack(inertias).sum() / weight / (2 if self.metric == "cosine" else 1)

    @stage
    def _update(
        self, state: State, tallies: list[Tally], weight: Array
    ) -> tuple[State, Array, Info]:
        total = jax.tree.map(lambda first, *others: sum(others, first), *tallies)
        centroids, steps = state.means, state.steps + 1
        means = formulas.means(total.sums, total.masses, centroids, self.metric)

        active = state.active & (self.relocates | (total.masses > 0))
        empty = active & (total.masses == 0)
        repairs = jnp.where(empty.any(), state.repairs + 1, 0)
        # Labels tell when nothing changes. An accelerator's sums differ in their last bits anyway.
        gain = (total.masses * squared_norm(means - centroids)).sum()
        settled = (total.moves == 0) | ~(gain > self.tol * total.inertia)
        converged = settled & (repairs == 0)
        info = {
            "loss": self.distortion([total.inertia], weight),
            "moves": total.moves,
            "empty": empty.sum(),
            "converged": converged,
            "done": jnp.where(
                repairs > 0, repairs > MOST_REPAIRS, settled | (steps >= self.max_steps)
            ),
        }
        state = State(centroids, total.masses, None, means, active, steps, repairs, converged)
        return state, empty, info


def done(info: Info) -> Array:
    return info["done"]
