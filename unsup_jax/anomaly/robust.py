"""The reweighted minimum covariance determinant: the Gaussian of the most compact rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly import missing
from unsup_jax.anomaly.data import Data
from unsup_jax.anomaly.gaussians import Clusters, Gaussians, Moments
from unsup_jax.anomaly.matrices import Scalar
from unsup_jax.core.algorithm import Info
from unsup_jax.core.keys import random_bits
from unsup_jax.core.record import Record

KEPT = 0.95  # the share of Gaussian rows that reweighting keeps; more lets near anomalies back in
CUTOFF_STEPS = 4


class Concentration(Record):
    """Refit on all but the share `trim` of rows that lie farthest. The determinant cannot rise."""

    trim: Scalar
    shrinkage: Scalar
    start: Gaussians | None = None
    first_key: Array | None = None  # the restart with this key begins at the median

    def init(self, key: Array, data: Data) -> Gaussians:
        """A ball round the median, or round a random row."""
        if self.start is not None:
            return self.start
        z, bits = data.source, jax.random.key_data
        assert self.first_key is not None
        is_first = (bits(key) == bits(self.first_key)).all()
        centre = jnp.where(is_first, 0, jnp.nan_to_num(z[random_bits(key, ()) % len(z)]))
        return Gaussians(jnp.ones(1), centre[None], jnp.eye(z.shape[1])[None], jnp.zeros(1))

    def step(self, key: Array, before: Gaussians, data: Data) -> tuple[Gaussians, Info]:
        z = data.source.T
        far = distances(before, z, data.gaps)
        moments = within(z, 1.0, before, _quantile(far, 1 - self.trim), data.gaps)
        after = gs.estimate(Clusters.of(moments, before.means), self.shrinkage, data.spreads.steps)
        return after, {
            "loss": after.log_dets[0],
            "change": abs(after.log_dets - before.log_dets)[0],
        }

    def result(self, gaussian: Gaussians, data: Data) -> Gaussians:
        return gaussian


def distances(gaussian: Gaussians, z: Array, gaps: int) -> Array:
    """Squared. A row with gaps gets a complete row's mean and spread, to be trimmed as often."""
    far = missing.marginalise(gaussian, z, gaps).distances[0]
    if not gaps:
        return far
    present = (~jnp.isnan(z)).sum(0, dtype=far.dtype)
    return (len(z) + (far - present) * jnp.sqrt(len(z) / jnp.maximum(present, 1))).clip(0)


def within(z: Array, weights: Scalar, gaussian: Gaussians, cutoff: Array, gaps: int) -> Moments:
    """The moments of the rows that lie no farther than `cutoff`."""
    kept = (distances(gaussian, z, gaps) <= cutoff).astype(z.dtype)
    return missing.moments(gaussian, z, (weights * kept)[None], gaps)


@jax.jit(static_argnames="gaps")
def reweighting(
    raw: Gaussians, z: Array, trim: Scalar, chi_square: tuple[float, float], gaps: int
) -> tuple[Gaussians, Array, Array]:
    """`raw` at the scale of the ordinary rows, the distance that holds `KEPT` of them, and which.

    Trimming shrinks a covariance, and the ordinary rows' median distance tells by how much. Each
    cutoff in turn tells how many rows are ordinary. `chi_square` is the quantiles ½ and `KEPT`.
    """
    far, (median, cutoff) = distances(raw, z.T, gaps), chi_square

    def refine(_: Array, reach: Array) -> Array:
        ordinary = jnp.minimum((far <= reach).mean() / KEPT, 1)
        return cutoff / median * _quantile(far, ordinary / 2)

    reach = jnp.maximum(lax.fori_loop(0, CUTOFF_STEPS, refine, far.max()), _quantile(far, 1 - trim))
    growth = jnp.maximum(reach / cutoff, 1)
    raw = raw.replace(whitening=raw.whitening * lax.rsqrt(growth))
    return raw, reach / growth * (1 + 1e-5), far <= reach


def reweighted(
    moments: Moments, centres: Array, widening: tuple[Array, ...], shrinkage: Scalar, steps: Array
) -> tuple[Clusters, Gaussians]:
    """From the kept rows' moments. `widening`, for `interp`, makes up for the tail that was cut."""
    clusters = Clusters.of(moments, centres)
    clusters = clusters.replace(covariances=clusters.covariances * jnp.interp(*widening))
    return clusters, gs.estimate(clusters, shrinkage, steps)


def bounded_weights(gaussian: Gaussians, z: Array, gaps: int) -> Array:
    """Huber's, for new rows: a far row moves the estimates no more than one at the edge does."""
    edge = len(z) + 5 * (1 + len(z) ** 0.5)
    return edge / jnp.maximum(distances(gaussian, z, gaps), edge)


def _quantile(values: Array, share: Scalar) -> Array:
    """Of values that are not negative. Bisecting their bits is much faster than XLA's sort."""
    bits = lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)

    def try_bit(place: Array, low: Array) -> Array:
        higher = low | (jnp.int32(1 << 30) >> place).astype(jnp.int32)
        return jnp.where((bits < higher).sum() < share * len(values), higher, low)

    found = lax.fori_loop(0, 31, try_bit, jnp.int32(0))
    return jnp.where(bits <= found, values, 0).max()
