"""The default: a few mixtures of many small clusters, which distrust a cluster that stands apart.

Each member holds out a third of the rows, and measures columns by one of two scales.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax import parallel
from unsup_jax.anomaly import clustering, missing, polynomials
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.gaussians import Clusters, Gaussians
from unsup_jax.anomaly.matrices import Scalar, diagonals, matmul
from unsup_jax.anomaly.options import Options
from unsup_jax.anomaly.schedule import polynomial_rows
from unsup_jax.anomaly.transforms import Spreads
from unsup_jax.core.keys import fork, random_bits
from unsup_jax.core.record import Record, static

Tree = TypeVar("Tree")
Start = tuple[Array, Array | None]
"""Each member's centroids, and its columns."""

FOLDS = 3
MOST_ROWS = 6144  # to learn from
LARGE_TABLE = 2**22  # rows × columns², beyond which one member for each fold does as well as two
MEMBER_COLUMNS = 64
COMPONENTS = 32
CLUSTER_ROWS, CLUSTER_VALUES = 4, 24  # on average, at least
LEAST_ROWS = 2  # a cluster of fewer is not used
SHRINKAGE = 0.005
FLOOR = 0.003  # added to each variance, in the member's scale
CONTRAST = 0.3  # the power of its relative variance by which a cluster is widened or narrowed
TINY_GROUP = 0.1  # as a share of the support
GIBBS_SWEEPS = 4
FEW_ROWS, FEW_ROWS_A_COLUMN = 250, 30  # fewer than both say little about local shape
REMOTENESS = 4  # then a cluster's distance from the mean also counts, with this weight


class Member(Record):
    clusters: Clusters
    gaussians: Gaussians
    log_weights: Array
    polynomials: Array
    columns: Array | None
    held_out: Array | None = None  # the scores of every third row, less `Density.log_peak`


class Ensemble(Record):
    """The settings. It takes a team of members to see every column."""

    team: int = static()
    k: int = static()
    is_k_given: bool = static()  # if not, few rows get fewer clusters
    gaps: int = static()
    spreads: Spreads
    shrinkage: Scalar
    support: Scalar

    def fit_member(
        self, number: Array, key: Array, z: Array, weights: Array, n: Array, start: Start | None
    ) -> Member:
        """Cluster the member's share of the first `n` rows × columns `z`, which are shuffled."""
        seeds, columns = jax.tree.map(lambda leaf: leaf[number], start or (None, None))
        if start is None:
            columns = self._columns(key, number, z.shape[1])
        fold, z = self._fold(number), _own(z, columns)
        others = jnp.arange(FOLDS - 1)
        rows = jnp.arange(0, min(len(z), MOST_ROWS), FOLDS)[:, None] + others + (others >= fold)
        key, own, weights = fork(key, number), z[rows.ravel()], weights[rows.ravel()]
        used = self._most(weights.sum())
        if start is None:
            count, scale = (rows < n).sum(), self._scale(number, columns)
            first = (random_bits(key, ()) >> 8).astype(int)
            chosen = (first + jnp.arange(self.k)) % count
            seeds = clustering.seeds(own / scale, weights, chosen, used) * scale
        clusters = self._cluster(key, own, weights, seeds, used, number, columns)
        member = self._member(clusters, number, columns)
        if self.gaps:
            return member
        held = z.reshape(-1, FOLDS, z.shape[1])[:, fold]
        return member.replace(held_out=_scores(member, held, -(-n // FOLDS)))

    def update_member(
        self,
        number: Array,
        key: Array,
        z: Array,
        weights: Array,
        old: Clusters,
        columns: Array | None,
    ) -> Member:
        """Cluster new rows on their own, and merge those clusters with the old ones."""
        z, scale = _own(z, columns), self._scale(number, columns)
        rows = jnp.arange(self.k) % len(weights)
        seeds = clustering.seeds(z / scale, weights, rows, self.k) * scale
        new = self._cluster(key, z, weights, seeds, self.k, number, columns)
        both = jax.tree.map(lambda *each: jnp.concatenate(each), old, new)
        most = jnp.maximum(self._most(both.counts.sum()), (old.counts > 0).sum())
        return self._member(clustering.ward(both, scale, most, self.k), number, columns)

    def sees(self, number: Array, rows: int, first: Scalar = 0) -> Array:
        """Whether a member learns from each row, or holds it out."""
        return (first + jnp.arange(rows)) % FOLDS != self._fold(number)

    def _fold(self, number: Array) -> Array:
        return number // self.team % FOLDS

    def _most(self, rows: Array) -> Scalar:
        each = max(CLUSTER_ROWS, CLUSTER_VALUES // len(self.spreads.steps))
        return self.k if self.is_k_given else jnp.clip(rows // each - 1, 2, self.k)

    def _columns(self, key: Array, number: Array, d: int) -> Array | None:
        if self.team == 1:
            return None
        shuffled = jnp.argsort(random_bits(fork(fork(key, 2**20), number // self.team), (d,)))
        return shuffled[(number % self.team * MEMBER_COLUMNS + jnp.arange(MEMBER_COLUMNS)) % d]

    def _scale(self, number: Array, columns: Array | None) -> Array:
        """The narrow one makes a far value count. The wide one keeps a long tail from ruling."""
        spreads = self.spreads
        return _own(jnp.where(number // self.team % 2, spreads.wide, spreads.narrow), columns)

    def _cluster(
        self,
        key: Array,
        z: Array,
        weights: Array,
        seeds: Array,
        used: Scalar,
        number: Array,
        columns: Array | None,
    ) -> Clusters:
        """k-means. Gaps are then marginalised by stochastic EM, within each row's cluster."""
        scale = self._scale(number, columns)
        labels, centres = clustering.lloyd(z / scale, weights, seeds / scale, used, self.gaps)
        centres *= scale

        def clusters_of(z: Array) -> Clusters:
            return Clusters.of(clustering.moments(z, labels, weights, centres), centres)

        if not self.gaps:
            return clusters_of(z)

        def sweep(turn: Array, state: tuple[Clusters, Array]) -> tuple[Clusters, Array]:
            gaussians = gs.estimate(state[0], 1e-3, _own(self.spreads.steps, columns))
            filled = missing.redraw(fork(key, turn), gaussians, labels, state[1], jnp.isnan(z).T)
            return clusters_of(filled.T), filled

        shares = clustering.shares_of(labels, weights, self.k)
        clusters = Clusters.of(missing.first_moments(z.T, shares, centres, self.gaps), centres)
        filled = jnp.where(jnp.isnan(z), centres[labels], z).T
        return lax.fori_loop(0, GIBBS_SWEEPS, sweep, (clusters, filled))[0]

    def _member(self, clusters: Clusters, number: Array, columns: Array | None) -> Member:
        scale, spreads = self._scale(number, columns), _own(self.spreads, columns)
        # The scale of a column with modes far apart says little about the detail within one.
        within = matmul(clusters.counts / clusters.counts.sum(), diagonals(clusters.covariances))
        floor = FLOOR * jnp.minimum(scale**2, 4 * within + scale**2 / 100)
        floor += 1e-5 * clusters.means**2  # which `polynomials` needs
        covariances = gs.shrunk(clusters, self.shrinkage, spreads.steps, floor)
        few = min(FEW_ROWS, FEW_ROWS_A_COLUMN * len(scale))
        fewness = 1 / (1 + (clusters.counts.sum() / few) ** 4)
        gaussians = Gaussians.from_covariances(clusters.counts, clusters.means, covariances)
        gaussians = _contrasted(gaussians, CONTRAST * (1 - fewness))
        widths = jnp.sqrt(diagonals(covariances)) / spreads.narrow
        costs = penalties(gaussians, covariances, widths.max(1), self.support, fewness)
        # With this weight, a row's distance from a cluster counts, and not the cluster's volume.
        log_weights = (gaussians.log_dets - costs) / 2
        return Member(clusters, gaussians, log_weights, polynomials.of(gaussians), columns)


def settings(options: Options, spreads: Spreads, gaps: int) -> Ensemble:
    """Where columns are many, so are the members, and each has fewer clusters."""
    team = -(-len(spreads.steps) // MEMBER_COLUMNS)
    k = max(options.components or [min(max(2 * COMPONENTS // team, 2), COMPONENTS)])
    shrinkage = SHRINKAGE if options.shrinkage is None else options.shrinkage
    return Ensemble(team, k, bool(options.components), gaps, spreads, shrinkage, options.support)


def member_count(options: Options, n: int, d: int) -> int:
    """For each team."""
    return options.members or FOLDS * (2 if min(n, MOST_ROWS) * d**2 <= LARGE_TABLE else 1)


def penalties(
    gaussians: Gaussians, covariances: Array, widths: Array, support: Scalar, fewness: Array
) -> Array:
    """What each cluster adds to the squared distances of its rows for standing apart: (k,).

    That is how much farther than usual they lie from the nearest `support` of all rows and,
    if rows are few, from their mean. It has a limit, so that a rare but compact group ranks below
    ordinary rows and above gross outliers. A tiny group's is higher, or it would hide behind a
    larger one.
    """
    precisions = lax.collapse(matmul(gaussians.whitening.mT, gaussians.whitening), 1)
    traces = matmul(precisions, lax.collapse(covariances, 1).T)
    expected = gs.distances(gaussians, gaussians.means.T) + traces  # of one's rows from another
    weights, means = gaussians.weights, gaussians.means
    apart, isolated = -jax.vmap(gs.supported_log_density, (None, None, 0))(
        -expected, weights[:, None], support * jnp.array([1, TINY_GROUP], weights.dtype)
    )[0]
    squares = jnp.square(means - matmul(weights, means)) + diagonals(covariances)
    remote = (squares / matmul(weights, squares)).sum(1)  # as one diagonal Gaussian measures it
    extra = apart - (usual := gs.weighted_median(apart, weights))
    extra += REMOTENESS * fewness * (remote - gs.weighted_median(remote, weights))
    d, usual_rows = gaussians.means.shape[1], gs.weighted_median(gaussians.counts, gaussians.counts)
    noise = 1 + 8 / jnp.maximum(usual_rows, CLUSTER_ROWS)  # rows stray farther from small clusters
    limit = (18 + 1.5 * d) * noise * jnp.maximum(widths / 10, 1)
    limit += jnp.clip(isolated - usual, 0, limit / 2)
    is_used = gaussians.counts >= jnp.minimum(LEAST_ROWS, gaussians.counts.max())
    return jnp.where(is_used, jnp.clip(extra, 0, limit), jnp.inf)


def _contrasted(gaussians: Gaussians, power: Array) -> Gaussians:
    """Shrinkage makes clusters too alike in size: narrow the tight ones, and widen the loose."""
    d = gaussians.means.shape[1]
    relative = gaussians.log_dets - gs.weighted_median(gaussians.log_dets, gaussians.counts)
    growth = jnp.clip(power * relative / d, -0.5, 0.5)
    whitening = gaussians.whitening * jnp.exp(-growth / 2)[:, None, None]
    return gaussians.replace(whitening=whitening, log_dets=gaussians.log_dets + d * growth)


def _scores(member: Member, z: Array, count: Array) -> Array:
    log_peaks = member.log_weights - member.gaussians.log_dets / 2

    def of_tile(z: Array) -> Array:
        return polynomials.mix(member.polynomials, log_peaks, z.T)

    return parallel.map_chunks(
        of_tile, polynomial_rows(member.gaussians.means.size), z, count=count
    )


def _own(tree: Tree, columns: Array | None) -> Tree:
    return tree if columns is None else jax.tree.map(lambda leaf: leaf[..., columns], tree)
