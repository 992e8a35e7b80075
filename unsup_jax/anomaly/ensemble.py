"""The default: many small mixtures, each on its own rows, none of which trusts a small cluster."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax import parallel
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.data import Data, Fit
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.mixture import cluster
from unsup_jax.anomaly.options import Options
from unsup_jax.core.keys import random_bits

MEMBER_ROWS = 512
MEMBER_COLUMNS = 64
COMPONENTS = 16
LEAST_COMPONENT_ROWS = 8
SHRINKAGE = 0.03

_draw = jax.jit(random_bits, static_argnums=1)


def fit(key: Array, data: Data, options: Options) -> Fit:
    """Deal rows, and columns if they are many, out to the members, and fit each."""
    n, d = data.sample.shape
    size = _member_rows(n)
    k = max(options.components or [min(size // LEAST_COMPONENT_ROWS or 1, COMPONENTS)])
    if k > size:
        raise ValueError(f"components is {k}, but a member of the ensemble has only {size} rows")
    # It takes a team of members to see every column. Teams alternate between two kinds of scale.
    team = -(-d // MEMBER_COLUMNS)
    teams = max(-(-options.members // team), min(options.members, 2))
    by_range = np.arange(teams).repeat(team) % 2 == 0

    xp = data.sample.__array_namespace__()
    draws = data.on_host(_draw(key, (teams * team, 2 + d)))
    rows = _draw_rows((draws[:, :2] >> 1).astype(np.int32), n, size)
    if team == 1:
        columns, samples = None, data.sample[rows]
    else:
        shuffled = xp.argsort(draws[:teams, 2:])[:, np.arange(team * MEMBER_COLUMNS) % d]
        columns = shuffled.reshape(-1, MEMBER_COLUMNS).astype(np.int32)
        samples = data.sample[rows[:, :, None], columns[:, None]]

    shrinkage = SHRINKAGE if options.shrinkage is None else options.shrinkage
    fit_member = functools.partial(_fit_member, shrinkage=shrinkage, k=k)
    seen = xp.zeros((len(rows), n), bool)
    if data.is_plain:
        members = zip(samples, by_range, strict=True)
        fitted = parallel.map_threads(fit_member, members, data.progress)
        gaussians = jax.tree.map(lambda *leaves: np.stack(leaves), *fitted)
        np.put_along_axis(seen, rows, True, axis=1)
    else:
        bytes_per_run = 16 * k * size * MEMBER_COLUMNS
        gaussians = parallel.map_runs(fit_member, (samples, by_range), bytes_per_run=bytes_per_run)
        seen = jnp.put_along_axis(seen, rows, True, axis=1, inplace=False)
    return Fit(Density(data.transform, gaussians, columns, xp.asarray(options.support)), seen)


def _member_rows(n: int) -> int:
    """A third of the rows stay out, to set the threshold. Few sizes mean few compilations."""
    size = min(MEMBER_ROWS, -(-2 * n // 3))
    return size - size % (1 << max(size.bit_length() - 3, 0))


def _draw_rows(draws: Any, n: int, size: int) -> Any:
    """Distinct rows for each member. The sample is shuffled, so a start and a stride will do."""
    strides = draws.__array_namespace__().asarray(np.flatnonzero(np.gcd(np.arange(n), n) == 1))
    return (draws[:, :1] % n + strides[draws[:, 1:] % len(strides)] * np.arange(size)) % n


@functools.partial(parallel.jit_for_threads, static_argnames="k")
def _fit_member(member: tuple[Array, Array], shrinkage: Any, k: int) -> Gaussians:
    """k-means from the first k rows, and a Gaussian for each cluster.

    No one scale suits all columns. The bulk's spread, which the rows come in, makes a far value
    count. The range stops a column that is seldom far from drowning the others.
    """
    z, by_range = member
    ranges = jnp.ptp(z, axis=0)
    scale = jnp.where(by_range & (ranges > 0), ranges / 6, 1)
    z /= scale
    return _rescaled(gs.estimate(*cluster(z, z[:k], k), shrinkage, floor=shrinkage), scale)


def _rescaled(gaussians: Gaussians, scale: Array) -> Gaussians:
    return gaussians.replace(
        means=gaussians.means * scale,
        whitening=gaussians.whitening / scale,
        log_dets=gaussians.log_dets + 2 * jnp.log(scale).sum(),
    )
