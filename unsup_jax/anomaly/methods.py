"""Entry: running each method on the data, and making a model of what it found."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from unsup_jax import parallel
from unsup_jax.anomaly import ensemble, mixture, robust, schedule, single
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.data import SAMPLE_ROWS, Data, Values, widened
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.gaussians import Clusters, Gaussians, Moments
from unsup_jax.anomaly.model import Model
from unsup_jax.anomaly.options import Options
from unsup_jax.anomaly.serving import map_tiles
from unsup_jax.anomaly.streams import Memory
from unsup_jax.anomaly.thresholds import calibrate
from unsup_jax.anomaly.transforms import Transform
from unsup_jax.core.algorithm import Algorithm
from unsup_jax.core.driver import Run, run
from unsup_jax.core.precision import in_float64
from unsup_jax.core.record import Record
from unsup_jax.parallel import Progress

Tree = TypeVar("Tree")

MIXTURE_SIZES = tuple(range(1, 11))
MIXTURE_RESTARTS, MIXTURE_SEARCH_ROWS = 4, 4096
ROBUST_RESTARTS, ROBUST_SEARCH_ROWS, ROBUST_SEARCH_STEPS = 8, 1024, 6


class Fit(Record):
    """What each method finds."""

    density: Density
    clusters: Clusters  # with a leading axis of members
    seen: Values  # (held rows, members): how often a row went into the member's estimates
    shrinkage: Values = 0.0  # that was applied, where the threshold has to allow for it
    history: Values | None = None
    converged: Values = np.True_
    held_out: Values | None = None  # (held rows,): their scores, if the fit has found them

    @classmethod
    def of_one(
        cls, data: Data, clusters: Clusters, gaussians: Gaussians, shrinkage: Values
    ) -> "Fit":
        clusters, gaussians = jax.tree.map(lambda leaf: leaf[None], _here((clusters, gaussians)))
        return cls(Density(data.transform, gaussians), clusters, data.copies[:, None], shrinkage)


def fit_model(
    key: Array,
    data: Data,
    options: Options,
    start: Model | None,
    excess: Array | None,
    progress: Progress | None,
) -> tuple[Model, Array | None]:
    """The model without its categories, and their gain. `excess` is the held rows' oddness."""
    fit = _METHODS[options.method](key, data, options, start, progress)
    return as_model(fit, data, options, excess)


def as_model(
    fit: Fit, data: Data, options: Options, excess: Array | None = None
) -> tuple[Model, Array | None]:
    data, xp = _here(data), jnp if parallel.is_traced() else np
    if (scores := fit.held_out) is None:
        rows = data.held, fit.seen, xp.full((len(data.held), 1), _here(fit.shrinkage))
        scores = map_tiles(Density.held_out_scores, fit.density, *rows, gaps=data.gaps)[:, 0]
    with jax.enable_x64(jax.enable_x64.value or xp is np):
        light = fit.replace(density=fit.density.replace(polynomials=None), history=None)
        held = data.replace(source=None)
        found = parallel.on_host(_calibrated, light, held, scores, excess, options)
    log_epsilon, offsets, gain, memory = found
    failed = xp.isnan(log_epsilon) | ~data.sound
    density = fit.density.replace(transform=widened(fit.density.transform), gap_offsets=offsets)
    model = Model(options.method, density, log_epsilon[()], fit.history, fit.converged, failed)
    return model.replace(memory=memory.replace(options=options)), gain


def mixture_start(
    key: Array, data: Data, options: Options, start: Model | None, restarts: int = MIXTURE_RESTARTS
) -> Clusters:
    """The earlier model's clusters, or those that runs on a few rows choose."""
    if start is not None:
        return _clusters_of(start, data.transform)
    (n, d), few = data.source.shape, data.head(MIXTURE_SEARCH_ROWS)
    sizes = options.components or MIXTURE_SIZES[:n]
    if sizes[-1] > len(few.source):
        raise ValueError(
            f"components is {sizes[-1]}, but the start has only {len(few.source)} rows"
        )
    return mixture.search(
        key, few, sizes, options.restarts or restarts, options.shrinkage_for(n, d)
    )


def mixture_fit(clusters: Clusters, data: Data, options: Options) -> Fit:
    shrinkage = options.shrinkage_for(*data.source.shape)
    return Fit.of_one(
        data, clusters, mixture.estimate(clusters, shrinkage, data.spreads.steps), shrinkage
    )


def _mixture(
    key: Array, data: Data, options: Options, start: Model | None, progress: Progress | None
) -> Fit:
    done = _run_em(mixture_start(key, data, options, start), data, options, options.tol, progress)
    losses, change = _here((done.history["loss"], done.info["change"]))
    if len(losses) < options.max_steps:
        losses = np.append(losses, np.full(options.max_steps - len(losses), np.nan))
    fit = mixture_fit(done.model, data, options)
    return fit.replace(history=-losses, converged=change < options.tol)


def _run_em(
    start: Clusters, data: Data, options: Options, tol: Values, progress: Progress | None
) -> Run:
    em = Algorithm.of(mixture.EM(start, options.shrinkage_for(*data.source.shape)))
    limits: dict[str, Any] = {"steps": options.max_steps, "until": mixture.settled(tol)}
    return run(em, None, data.whole(), **limits, progress=progress, keep_all=False)


def _single(
    key: Array, data: Data, options: Options, start: Model | None, progress: Progress | None
) -> Fit:
    """One pass over the rows, in float64. Only correlations across gaps take EM."""
    n, d = data.source.shape
    zeros: Values = np.zeros((1, d), data.held.dtype)
    like = Gaussians(zeros[:, 0], zeros, zeros, zeros[:, 0])
    is_full = options.method == "full"
    statistic = single.full_moments if is_full and not data.gaps else single.column_moments
    moments, shrinkage = data.total(statistic, like), options.shrinkage_for(n, d)
    if not (is_full and data.gaps):
        return Fit.of_one(data, *_from_moments(moments, n, shrinkage))
    tol = options.tol / 1000  # sparse columns move the likelihood little
    done = _run_em(_uncorrelated(moments, n), data, options.replace(shrinkage=1e-6), tol, progress)
    fit = Fit.of_one(data, *_from_clusters(done.model, shrinkage))
    return fit.replace(converged=_here(done.info["change"]) < options.tol / 10)


def _robust(
    key: Array, data: Data, options: Options, start: Model | None, progress: Progress | None
) -> Fit:
    """Search on a few rows, polish the best start on the sample, and reweight on all rows."""
    n, d = data.source.shape
    shrinkage = options.shrinkage_for(n, d)
    quietly: dict[str, Any] = {"history": False, "keep_all": False}
    steps = robust.Concentration(options.trim, shrinkage)
    if start is None:
        search, few = (
            Algorithm.of(steps.replace(first_key=key)),
            data.head(max(ROBUST_SEARCH_ROWS, 10 * d)),
        )
        restarts = options.restarts or ROBUST_RESTARTS
        first = run(search, key, few, steps=ROBUST_SEARCH_STEPS, restarts=restarts, **quietly).model
    else:
        first = mixture.estimate(_clusters_of(start, data.transform), shrinkage, data.spreads.steps)
    polish = Algorithm.of(steps.replace(start=first))
    done = run(
        polish,
        None,
        data.head(SAMPLE_ROWS),
        until=mixture.settled(1e-3),
        steps=options.max_steps,
        **quietly,
    )

    special, tails = scipy.special, np.linspace(0, 1 - robust.KEPT, 101)
    quantiles = tuple(special.chdtri(d, [0.5, tails[-1]]).tolist())
    raw, cutoff, kept = robust.reweighting(
        done.model, data.held, options.trim, quantiles, gaps=data.gaps
    )
    # What cutting off each of these tails takes from a Gaussian's variance.
    widenings = (1 - tails) / special.chdtr(d + 2, special.chdtri(d, tails))
    moments = data.total(robust.within, raw, cutoff)
    clusters, gaussian = _reweighted(
        moments, raw.means, (options.trim, tails, widenings), shrinkage, data.spreads.steps
    )
    kept, change = _here((kept, done.info["change"]))
    fit = Fit.of_one(data, clusters, gaussian, shrinkage)
    return fit.replace(seen=fit.seen * kept[:, None], converged=change < 1e-3)


def _ensemble(
    key: Array, data: Data, options: Options, start: Model | None, progress: Progress | None
) -> Fit:
    settings = ensemble.settings(options, data.spreads, data.gaps)
    (n, d), seeds = data.held.shape, None
    count = ensemble.member_count(options, n, d) * settings.team
    if options.components and settings.k > (size := -(-2 * min(n, ensemble.MOST_ROWS) // 3)):
        raise ValueError(
            f"components is {settings.k}, but a member of the ensemble has only {size} rows"
        )
    if start is not None:
        count, k = start.density.gaussians.counts.shape
        settings, seeds = settings.replace(k=k), _seeds_of(start.density, data.transform)

    # Padded to one of few sizes, so that few programs compile.
    xp, padding = data.held.__array_namespace__(), (0, (48 << ((n - 1) // 48).bit_length()) - n)
    z, weights = xp.pad(data.held, (padding, (0, 0))), xp.pad(data.copies > 0, padding)
    shared = key, z, weights.astype(z.dtype), n, seeds
    members = schedule.map_members(
        ensemble.Ensemble.fit_member, count, settings, *shared, progress=progress
    )
    density = Density(
        data.transform, members.gaussians, members.columns, xp.asarray(options.support)
    )
    density = density.replace(log_weights=members.log_weights)
    seen, held_out = parallel.on_host(_held_out, settings, density, members.held_out, rows=n)
    density = density.replace(polynomials=members.polynomials)
    return Fit(density, members.clusters, seen, held_out=held_out)


_METHODS = {
    "ensemble": _ensemble,
    "diagonal": _single,
    "full": _single,
    "robust": _robust,
    "mixture": _mixture,
}


def _here(tree: Tree) -> Tree:
    """In an eager fit, as NumPy arrays, on which small operations compile nothing."""
    return tree if parallel.is_traced() else jax.device_get(tree)


def _held_out(
    settings: ensemble.Ensemble, density: Density, thirds: Array | None, rows: int
) -> tuple[Array, Array | None]:
    """Which members saw each row, and its score from the `Member.held_out` of the others."""
    seen = settings.sees(jnp.arange(len(density.gaussians.counts))[:, None], rows).T
    if thirds is None:
        return seen, None
    scores = jnp.repeat(thirds, ensemble.FOLDS, axis=1)[:, :rows] + density.log_peak
    return seen, density.mean_of_unseen(scores, seen)[:, 0]


def _calibrated(
    fit: Fit, data: Data, scores: Array, excess: Array | None, options: Options
) -> tuple[Array, Array | None, Array | None, Memory]:
    weights = data.copies > 0
    if fit.density.support is not None:  # a row that every member saw is not held out
        weights &= ~fit.seen.all(1)
    weights = weights.astype(scores.dtype)
    found = calibrate(scores + data.log_slopes, data.held, weights, excess, options, data.gaps)
    log_epsilon, scores, offsets, gain = found
    memory = Memory.empty(options, data.spreads, fit.clusters)
    count = min(len(scores), SAMPLE_ROWS)
    return (
        log_epsilon,
        offsets,
        gain,
        memory.noting(fit.density, scores[:count], weights[:count], count),
    )


@jax.jit
def _clusters_of(start: Model, transform: Transform) -> Clusters:
    """An earlier model's, in the units of these rows."""
    own = start.mixture
    if start.memory is None:
        clusters = Clusters(own.counts, own.means, gs.covariances(own))
    else:
        clusters = jax.tree.map(lambda leaf: leaf[0], start.memory.clusters)
    return clusters.mapped(*start.density.transform.line_to(transform))


@jax.jit
def _seeds_of(start: Density, transform: Transform) -> ensemble.Start:
    columns = slice(None) if start.columns is None else start.columns[:, None]
    scale, shift = start.transform.line_to(transform)
    return start.gaussians.means * scale[columns] + shift[columns], start.columns


@in_float64
def _from_clusters(clusters: Clusters, shrinkage: Values) -> tuple[Clusters, Gaussians, Values]:
    return clusters, *single.estimate(clusters, shrinkage)


@in_float64
def _from_moments(
    moments: Moments, n: int, shrinkage: Values
) -> tuple[Clusters, Gaussians, Values]:
    return _from_clusters(single.from_moments(moments, n), shrinkage)


@jax.jit
def _uncorrelated(moments: Moments, n: int) -> Clusters:
    clusters = single.from_moments(moments, n)
    return clusters.replace(covariances=jax.vmap(jnp.diag)(clusters.covariances))


_reweighted = in_float64(robust.reweighted)
