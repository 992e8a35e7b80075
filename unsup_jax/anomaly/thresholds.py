"""Setting ε from held-out scores. A row is flagged when its score is strictly below log ε."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.anomaly.matrices import Scalar
from unsup_jax.anomaly.options import Options

TAIL_ROWS = 10
ALARMING_NATS = 1.0  # of excess oddness, which put a usual row among the lowest hundredth
# A score is gross if it lies this many times as far below the median as the next, and more.
GROSS_RATIO, GROSS_NATS = 3, 20
FARTHEST_NATS = 60  # about 11 standard deviations in one column
TIE = 1e-3  # scores that differ by less may differ by rounding alone


def threshold_for_rate(
    scores: Array, rate: Scalar, weights: Array | None = None, most_gross: Scalar = 0
) -> Array:
    """The ε below which the share `rate` of new rows fall, judged by rows held out from the fit.

    Up to `most_gross` rows that lie far below all the others are anomalies themselves. However
    many they are, ε stays above them.

    Args:
        scores: (rows,).
        rate: a share, or a vector of them.
        weights: (rows,); a row of weight 0 is ignored.
        most_gross: a number of rows.
    """
    weights = jnp.ones_like(scores) if weights is None else weights.astype(scores.dtype)
    chex.assert_equal_shape([scores, weights])
    weights *= weights.sum() / jnp.maximum(jnp.square(weights).sum(), 1e-30)  # effective rows
    ordered, weights = lax.sort((jnp.where(weights > 0, scores, jnp.inf), weights), num_keys=1)
    ranks, last = jnp.cumsum(weights), jnp.maximum((weights > 0).sum() - 1, 0)

    def at(rank: Array) -> Array:
        upper = jnp.minimum((ranks < rank[..., None]).sum(-1), last)
        short = jnp.clip((ranks[upper] - rank) / weights[upper], 0, 1)
        return ordered[upper] - short * (ordered[upper] - ordered[jnp.maximum(upper - 1, 0)])

    median, upper_quartile = at(ranks[-1] * jnp.array([0.5, 0.75]))
    depths = median - ordered
    is_gap = depths[:-1] > GROSS_RATIO * jnp.maximum(depths[1:], 0) + GROSS_NATS
    gross = jnp.where(is_gap & (ranks[:-1] <= most_gross), ranks[:-1], 0).max(initial=0)
    first = gross + weights[(ranks <= gross).sum()]

    # On average a new row falls below the i-th of n with probability i / (n + 1).
    place = rate * (ranks[-1] + 1)
    place = jnp.maximum(place - gross, jnp.minimum(place, 1 + place / 4))
    rank = jnp.maximum(gross + place, first)
    places = jnp.arange(TAIL_ROWS + 1)
    here, above, fourth = at(jnp.stack([rank, rank + 1, jnp.maximum(rank, first + 3)]))
    # Too few rows to see so far: continue the lowest as an exponential tail.
    tail, used = at(first + places), (places < TAIL_ROWS) & (first + places < ranks[-1])
    spacing = jnp.where(used, tail[-1] - tail, 0).sum() / jnp.maximum(used.sum(), 1)
    threshold = here + spacing * jnp.log(jnp.minimum(place, 1)) - TIE * (above - here < 1e-6)
    # Nor may two or three rows alone take ε far below all the others.
    reach = jnp.maximum(2 * (median - fourth), GROSS_NATS)
    # With too few rows to measure the rate, neither may a small group that some folds never saw.
    ordinary = jnp.maximum(FARTHEST_NATS, 20 * (upper_quartile - median))
    reach = jnp.minimum(reach, ordinary * jnp.maximum(ranks[-1] / 100, 1) ** 2)
    return jnp.maximum(threshold, median - reach * jnp.sqrt(jnp.maximum(0.01 / rate, 1)))


def gap_offsets(scores: Array, weights: Array, lacking: Array, rate: Scalar, gaps: int) -> Array:
    """How much higher ε would be for the rows that lack 0, 1, ..., `gaps` values than for all.

    A small group goes as far as it can measure, and from there takes the shape of the whole's tail.
    """
    groups = weights * (lacking == jnp.arange(gaps + 1)[:, None])
    sizes = groups.sum(1)
    measurable = jnp.clip(5 / jnp.maximum(sizes, 1), rate, jnp.maximum(rate, 0.25))
    rates = jnp.stack([jnp.full_like(measurable, 0.5), measurable, 0 * measurable + rate], axis=1)
    threshold = functools.partial(threshold_for_rate, scores)
    median, low, _ = jax.vmap(threshold)(rates, groups, sizes / 10).T
    usual, usual_low, whole = threshold(rates, weights, weights.sum() / 10).T
    width = jnp.clip((median - low + 1e-3) / (usual - usual_low + 1e-3), 0.1, 10)
    own = low + width * (whole - usual_low)
    return jnp.where(sizes >= 5, (own - whole) * sizes / (sizes + 3), 0)


def calibrate(
    scores: Array, z: Array, weights: Array, excess: Array | None, options: Options, gaps: int
) -> tuple[Array, Array, Array | None, Array | None]:
    """From the density's held-out scores of rows `z`, and their categories' excess oddness.

    Returns:
        ε, the scores that it was set by, the `gap_offsets`, and the gain of the categories.
    """
    rate, gross = options.false_alarm_rate, options.most_gross(weights.sum())
    offsets, gain = None, None
    if gaps:
        lacking = jnp.isnan(z).sum(1)
        offsets = gap_offsets(scores, weights, lacking, rate, gaps)
        offsets -= offsets[0]
        scores -= offsets[lacking]
    if excess is not None:
        usual, low = threshold_for_rate(scores, jnp.array([0.5, 0.01]), weights, gross)
        gain = jnp.maximum(usual - low, 3) / ALARMING_NATS
        scores -= gain * excess
    return threshold_for_rate(scores, rate, weights, gross), scores, offsets, gain


def count_copies(z: Array, gaps: bool) -> Array:
    """For each of the shuffled rows × columns, how many rows it stands for: 0 for a later copy.

    A copy of a row that the fit saw is not held out. But rows that are equal by chance, as those
    of discrete columns are, or that are a mode of the data, will come again and count singly.
    """
    z, numbers = jnp.where(jnp.isnan(z), jnp.pi, z) if gaps else z, jnp.arange(len(z))
    digests = (z * jnp.cos(jnp.arange(z.shape[1], dtype=z.dtype))).sum(1)
    digests, order = lax.sort((digests, numbers), num_keys=1)
    is_first = jnp.append(True, digests[1:] != digests[:-1])
    firsts = lax.cummax(jnp.where(is_first, numbers, 0))
    sizes = jnp.zeros_like(numbers).at[firsts].add(1)[firsts]

    few, usual = z[:1024], len(z) / is_first.sum()
    agreements = sum((few == jnp.roll(few, shift, 0)).mean(0) for shift in (1, 2)) / 2
    by_chance = len(z) * jnp.maximum(agreements, 1 / is_first.sum()).prod()
    is_copied = (sizes <= 10 * usual) & (10 * sizes <= len(z)) & (by_chance < (sizes - 1) / 4)
    return jnp.zeros_like(numbers).at[order].set(jnp.where(is_copied, sizes * is_first, 1))
