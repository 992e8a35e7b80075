"""Learning from more rows, in constant memory."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from unsup_jax import parallel
from unsup_jax.anomaly import ensemble, mixture, robust, single
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.data import SAMPLE_ROWS, Data
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.gaussians import Clusters
from unsup_jax.anomaly.matrices import Scalar
from unsup_jax.anomaly.options import Options
from unsup_jax.anomaly.schedule import tile_rows
from unsup_jax.anomaly.thresholds import threshold_for_rate
from unsup_jax.anomaly.transforms import Spreads
from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record


class Memory(Record, saved_as="anomaly.streams.Memory"):
    """What a model keeps of its training rows, which is none of the rows."""

    options: Options
    spreads: Spreads
    clusters: Clusters  # with a leading axis of members
    scores: Array  # (SAMPLE_ROWS,): the latest held-out ones, less the density's level at the time
    weights: Array  # (SAMPLE_ROWS,)
    rows: Array  # seen so far

    @classmethod
    def empty(cls, options: Options, spreads: Spreads, clusters: Clusters) -> "Memory":
        blank = jnp.zeros(SAMPLE_ROWS, jnp.float32)
        return cls(options, spreads, clusters, blank, blank, jnp.int32(0))

    def noting(self, density: Density, scores: Array, weights: Array, count: Scalar) -> "Memory":
        """With the first `count` held-out scores, which are at most `SAMPLE_ROWS`."""
        relative = jnp.nan_to_num(scores - _level(density)).clip(-1e30)

        def shifted(old: Array, new: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(
                jnp.append(old, new.astype(old.dtype)), count, len(old)
            )

        scores, weights = shifted(self.scores, relative), shifted(self.weights, weights)
        return self.replace(scores=scores, weights=weights, rows=self.rows + jnp.int32(count))

    def threshold(self, density: Density) -> Array:
        gross = self.options.most_gross(self.weights.sum() ** 2 / jnp.square(self.weights).sum())
        rate = self.options.false_alarm_rate
        return threshold_for_rate(self.scores, rate, self.weights, gross) + _level(density)


def learn(
    density: Density,
    memory: Memory,
    z: Array,
    extras: Array,
    count: Array,
    kept: Scalar,
    gaps: int,
) -> tuple[Density, Memory, Array]:
    """Add the first `count` transformed rows to the share `kept` of what was known.

    Args:
        extras: (rows,), what the transform and the categories add to a row's score.

    Returns:
        The density, the memory, and how far ε moves.
    """
    before, dtype = memory.threshold(density), density.gaussians.means.dtype
    z = z.astype(dtype)
    weights = ((jnp.arange(len(z)) < count) & (jnp.isnan(z).sum(1) <= gaps)).astype(dtype)
    z = jnp.where(weights[:, None] > 0, z, 0)
    old = memory.clusters.replace(counts=(memory.clusters.counts * kept).astype(dtype))
    absorb = _absorb_in_one if density.support is None else _absorb_in_members
    density, clusters, seen, shrinkage = absorb(
        density, memory.replace(clusters=old), z, weights, gaps
    )

    held_out = functools.partial(density.held_out_scores, gaps=gaps)
    size = tile_rows(density.gaussians.means[0].size, gaps)
    scores = parallel.map_chunks(held_out, size, z, seen, jnp.full((len(z), 1), shrinkage))[:, 0]
    # Scores by a density that knew fewer rows count for less, as do forgotten ones.
    fading = (old.counts.sum() / clusters.counts.sum()).astype(jnp.float32)
    memory = memory.replace(clusters=clusters, weights=memory.weights * fading)
    memory = memory.noting(density, scores + extras - density.offsets(z), weights, count)
    return density, memory, memory.threshold(density) - before


def _absorb_in_one(
    density: Density, memory: Memory, z: Array, weights: Array, gaps: int
) -> tuple[Density, Clusters, Array, Scalar]:
    """One E step and one M step, as in incremental EM. For a single Gaussian that is exact."""
    gaussians, clusters = jax.tree.map(lambda leaf: leaf[0], (density.gaussians, memory.clusters))
    options, rows = memory.options, Data(z, density.transform, memory.spreads, gaps)
    if options.method == "robust":
        weights *= robust.bounded_weights(gaussians, z.T, gaps)
    clusters = clusters.plus(rows.total(mixture.expect, gaussians, weights=weights)[0])
    shrinkage = options.shrinkage_for(clusters.counts.sum(), z.shape[1])
    if options.method in ("diagonal", "full"):
        gaussians, shrinkage = single.estimate(clusters, shrinkage)
    else:
        gaussians = gs.estimate(clusters, shrinkage, memory.spreads.steps)
    gaussians, clusters = jax.tree.map(lambda a: a[None].astype(z.dtype), (gaussians, clusters))
    return density.replace(gaussians=gaussians), clusters, weights[:, None], shrinkage


def _absorb_in_members(
    density: Density, memory: Memory, z: Array, weights: Array, gaps: int
) -> tuple[Density, Clusters, Array, Scalar]:
    members, k = memory.clusters.counts.shape
    settings = ensemble.settings(memory.options, memory.spreads, gaps).replace(k=k)
    seen = settings.sees(jnp.arange(members)[:, None], len(z), memory.rows)
    key = fork(jax.random.key(0), memory.rows)

    def of_member(own: tuple[Array, Clusters, Array | None, Array]) -> ensemble.Member:
        number, clusters, columns, sees = own
        return settings.update_member(
            number, fork(key, number), z, weights * sees, clusters, columns
        )

    new = parallel.map_runs(
        of_member, (jnp.arange(members), memory.clusters, density.columns, seen)
    )
    density = density.replace(
        gaussians=new.gaussians, log_weights=new.log_weights, polynomials=new.polynomials
    )
    return density, new.clusters, seen.T, 0.0


def _level(density: Density) -> Array:
    return -density.stretch * density.log_volume
