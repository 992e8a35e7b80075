"""How odd a row's categories are: alone, beside each other, and beside its numbers.

Each test gives about −log of the share of rows that are as odd. `codes` (rows, columns) number each
column's values from 1; 0 is any other value, and −1 a gap. The first column is always 0, so that a
value beside it is the value alone. All columns' values lie end to end, as "levels".
"""

import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax.anomaly.matrices import Scalar, matmul
from unsup_jax.anomaly.transforms import Transform, fit_transform, measure_spreads
from unsup_jax.core.record import Record, static

FOLDS = 5
LEAST_COUNT = 2  # rarer values count together, as new ones do
POOLED_ROWS = 5
MOST_DEGREES = 30  # of freedom of Student's t
FREE_NATS = 2  # of each number's misfit
LEAST_ALLOWANCE = math.log(50)
FARTHEST = 50  # in spreads: a wild number counts as this


class Tallies(Record, saved_as="anomaly.categories.Tallies"):
    """Sums over rows. Those of two blocks of rows add up."""

    pairs: Array  # (levels, levels): the rows that hold both
    powers: Array  # (levels, 3, numbers): the sums of 1, w and w² over the rows of a level


class Categories(Record, saved_as="anomaly.categories.Categories"):
    sizes: tuple[int, ...] = static()  # the levels of each column
    knees: Array  # (numbers,): above its knee, a number counts by its logarithm
    transform: Transform  # then standardises it, to w
    steps: Array  # (numbers,): as in `Spreads`
    tallies: Tallies
    rarities: Array  # (levels, levels): the oddness of the first beside the second
    allowance: Scalar = LEAST_ALLOWANCE  # oddness that costs nothing
    gain: Scalar = 1.0  # what each nat beyond it takes off the score

    def warp(self, x: Array) -> Array:
        return self.transform(jnp.arcsinh(x / self.knees))[0].clip(-FARTHEST, FARTHEST)

    def unwarp(self, w: Array) -> Array:
        growth = jnp.exp(self.transform.inverse(w))
        return self.knees * (growth - 1 / growth) / 2

    def levels(self, codes: Array) -> Array:
        """A gap gets the place after the last level."""
        starts = jnp.array([0, *itertools.accumulate(self.sizes)])
        return jnp.where(codes < 0, starts[-1], starts[:-1] + codes)

    def tally(self, x: Array, codes: Array, weights: Array) -> Tallies:
        total, levels, w = sum(self.sizes), self.levels(codes), self.warp(x)
        pairs = jnp.zeros((total, total)).at[levels[:, :, None], levels[:, None]]
        powers = jnp.nan_to_num(jnp.stack([1 + 0 * w, w, w**2], 1)) * weights[:, None, None]
        sums = jnp.zeros((total, *powers.shape[1:])).at[levels].add(powers[:, None], mode="drop")
        return Tallies(pairs.add(weights[:, None, None], mode="drop"), sums)

    def knowing(self, tallies: Tallies) -> Self:
        return self.replace(tallies=tallies, rarities=_rarities(tallies.pairs, self.sizes))

    def tests(self, x: Array, codes: Array) -> tuple[Array, Array, Array, Array]:
        """How odd each category is beside each (rows, columns, columns), and each number beside
        each category (rows, columns, numbers); also the numbers' t and what was expected of w.
        """
        levels = self.levels(codes)
        pairs = self.rarities.at[levels[:, :, None], levels[:, None]].get(mode="fill", fill_value=0)
        fits = jnp.stack(self._gaussians(), 1).at[levels].get(mode="fill", fill_value=jnp.nan)
        means, deviations, degrees = jnp.unstack(fits, axis=2)
        t = (self.warp(x)[:, None] - means) / deviations
        misfits = (degrees + 1) / 2 * jnp.log1p(t**2 / degrees)
        # What is as odd whatever the category is the density's business.
        misfits = jnp.nan_to_num(misfits - misfits[:, :1] - FREE_NATS).clip(0)
        return pairs, misfits, t, means

    def oddness(self, x: Array, codes: Array) -> Array:
        """(rows,): the worst test."""
        pairs, misfits, _, _ = self.tests(x, codes)
        return jnp.maximum(pairs.max((1, 2)), misfits.sum(2).max(1))

    def penalties(self, x: Array, codes: Array) -> Array:
        return self.gain * jnp.maximum(self.oddness(x, codes) - self.allowance, 0)

    def _gaussians(self) -> tuple[Array, Array, Array]:
        """Each level's mean, deviation and degrees of freedom for each number: NaN if unknown."""
        counts, sums, squares = jnp.unstack(self.tallies.powers, axis=1)
        means = sums / counts
        scatter = jnp.nan_to_num(squares - sums * means).clip(0)
        members = _columns_of_levels(self.sizes)
        pooled = matmul(members, scatter) / matmul(members, jnp.maximum(counts - 1, 0)).clip(1)
        variances = (scatter + POOLED_ROWS * matmul(members.T, pooled)) / (counts - 1 + POOLED_ROWS)
        variances = variances * (1 + 1 / counts) + (self.steps / 3) ** 2 + 1e-4
        means = jnp.where(counts >= 2, means, jnp.nan)
        return means, jnp.sqrt(variances), jnp.minimum(counts + 1, MOST_DEGREES)


def fit(
    x: Array, codes: Array, weights: Array, sizes: tuple[int, ...], held: int
) -> tuple[Categories, Array]:
    """Learn from shuffled rows. Also the first `held` rows' excess oddness, by the other folds."""
    few = x[:held]
    size = jnp.sort(jnp.where(few != 0, abs(few), jnp.nan), axis=0)
    size = jnp.take_along_axis(size, (~jnp.isnan(size)).sum(0, keepdims=True) // 10, 0)[0]
    is_signed = (few < 0).sum(0) > (few > 0).sum(0) / 20
    knees = jnp.nan_to_num(size * jnp.where(is_signed, 1e4, 1), nan=1)
    transform = fit_transform(jnp.arcsinh(few / knees), gaps=True)
    steps = measure_spreads(transform(jnp.arcsinh(few / knees))[0], gaps=True).steps
    blank = jnp.zeros(0)
    categories = Categories(sizes, knees, transform, steps, Tallies(blank, blank), blank)

    whole = categories.tally(x, codes, weights)

    def judge(fold: Array, oddness: Array) -> Array:
        own = fold + FOLDS * jnp.arange(-(-len(x) // FOLDS))
        part = categories.tally(x[own], codes[own], weights[own] * (own < len(x)))
        others = categories.knowing(jax.tree.map(jnp.subtract, whole, part))
        asked = fold + FOLDS * jnp.arange(-(-held // FOLDS))
        # A value that the other folds hold too seldom would have had no level of its own.
        counts = others.tallies.pairs.diagonal().take(others.levels(codes[asked]), mode="clip")
        as_new = jnp.where((codes[asked] > 0) & (counts < LEAST_COUNT), 0, codes[asked])
        return oddness.at[asked].set(others.oddness(x[asked], as_new), mode="drop")

    oddness = jax.lax.fori_loop(0, FOLDS, judge, jnp.zeros(held))
    allowance = jnp.maximum(jnp.sort(oddness)[int(0.95 * held)], LEAST_ALLOWANCE)
    return categories.knowing(whole).replace(allowance=allowance), (oddness - allowance).clip(0)


def update(
    old: Categories, x: Array, codes: Array, weights: Array, kept: Scalar, sizes: tuple[int, ...]
) -> Categories:
    """With more rows, which may bring more levels, and the share `kept` of the earlier weight."""
    new = old.replace(sizes=sizes)
    starts = zip(itertools.accumulate(sizes, initial=0), old.sizes, strict=False)
    places = jnp.array([start + code for start, size in starts for code in range(size)])
    tallies = new.tally(x, codes, weights)
    pairs = tallies.pairs.at[places[:, None], places].add(kept * old.tallies.pairs)
    return new.knowing(Tallies(pairs, tallies.powers.at[places].add(kept * old.tallies.powers)))


def _rarities(pairs: Array, sizes: tuple[int, ...]) -> Array:
    """−log of the share of the second level's rows whose value is as rare as the first level.

    As in Good and Turing's estimate, a count c stands for the rows of count c + 1. So a new value
    is odd only in a column where few values occur once.
    """
    members, levels = _columns_of_levels(sizes), len(pairs)
    # Set apart by offsets, all the columns' counts are sorted at once, each within its column.
    counts, owners = pairs.T, members.argmax(0)
    offsets = owners * (counts.max() + 2)
    ordered = jnp.sort(counts + offsets, axis=1)
    strides = jnp.array([2**power for power in reversed(range(levels.bit_length()))])

    def bisect(turn: Array, low: Array) -> Array:
        high = jnp.minimum(low + strides[turn], levels - 1)
        is_as_rare = jnp.take_along_axis(ordered, high, 1) <= counts + offsets + 1.001
        return jnp.where(is_as_rare, high, low)

    places = jax.lax.fori_loop(0, levels.bit_length(), bisect, jnp.zeros(counts.shape, int))
    totals = matmul(counts, members.T)
    before = (jnp.cumsum(totals, 1) - totals)[:, owners]
    as_rare = jnp.take_along_axis(jnp.cumsum(ordered - offsets, 1), places, 1) - before
    # Where one column settles the other, no level has singletons, and the prior is slight.
    singletons = matmul(matmul(members, (counts > 0.5) & (counts < 1.5)), members.T)
    prior = ((singletons + 0.1) / members.sum(1, keepdims=True)).clip(max=0.5)[owners][:, owners]
    return jnp.log((totals[:, owners] + prior) / (as_rare.clip(0) + prior)).T


def _columns_of_levels(sizes: tuple[int, ...]) -> Array:
    """(columns, levels): 1 where a level belongs to a column."""
    owners = jnp.array([column for column, size in enumerate(sizes) for _ in range(size)])
    return (owners == jnp.arange(len(sizes))[:, None]).astype(float)
