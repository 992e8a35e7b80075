"""`fit`: check the options, fit a density by the chosen method, and set its threshold."""

import math
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from unsup_jax.anomaly.data import SAMPLE_ROWS, Data, Fit, as_source, take
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.model import Model
from unsup_jax.anomaly.options import METHODS, Options, checked_options
from unsup_jax.anomaly.scoring import score
from unsup_jax.anomaly.selection import choose
from unsup_jax.anomaly.serving import map_tiles
from unsup_jax.anomaly.thresholds import select_threshold, threshold_for_rate
from unsup_jax.anomaly.transforms import fit_transform
from unsup_jax.core import checks
from unsup_jax.core.precision import in_default_float
from unsup_jax.parallel import Progress, Rows

ALARMS_TO_SEE = 100  # held-out rows expected below the threshold; this many fix the rate to ±10%
MOST_HELD_NUMBERS = 2**25
MOST_SEARCH_COLUMNS = 256


def fit(
    key: Array,
    x: Any,
    *,
    method: str | None = None,
    transform: str | None = None,
    false_alarm_rate: Any = 0.01,
    validation: tuple[Any, Any] | None = None,
    components: int | Iterable[int] | None = None,
    shrinkage: Any = None,
    support: Any = 0.1,
    members: int = 16,
    trim: Any = 0.25,
    restarts: int | None = None,
    max_steps: int = 100,
    tol: Any = 1e-3,
    progress: Progress | None = None,
) -> Model:
    """Fit a density to the rows of `x`, and set the threshold below which a row is an anomaly.

    Args:
        x: rows × columns; in a plain call also a memory map or `parallel.Rows`.
        method: one of `METHODS`. The default is the ensemble or, given `validation`, the best.
        transform: "yeo-johnson" or "log", to bring skewed columns closer to normal.
        false_alarm_rate: the share of new rows like the training rows to flag.
        validation: `(rows, labels)`, 1 for an anomaly. Their best F1 then sets the threshold.
        components: of a mixture: a number, or the numbers that BIC chooses from (1 to 10).
            Of each member of the ensemble: a number (16, or fewer on few rows).
        shrinkage: the share by which variances are raised, which weakens correlations. The
            default grows with columns / rows. `full` uses it only on a singular covariance.
        support: in the ensemble, the least share of the rows that counts as a normal cluster.
        members: of the ensemble; more are used where columns are many.
        trim: the share of the rows that `robust` may ignore.
        restarts: of `robust` (8) and `mixture` (4).
        max_steps: of `robust` and `mixture`.
        tol: `mixture` stops when its mean log-likelihood moves by less.

    `false_alarm_rate`, `shrinkage`, `support`, `trim` and `tol` may be traced.
    """
    numbers = {"shrinkage": shrinkage, "support": support, "trim": trim, "tol": tol}
    numbers["false_alarm_rate"] = false_alarm_rate
    counts = {"members": members, "restarts": restarts, "max_steps": max_steps}
    options = checked_options(method or "ensemble", transform, components, counts, numbers)
    traced = checks.is_traced(key, x, validation, options)
    if validation is not None and not traced:
        models = fit_candidates(key, x, **vars(options) | {"method": method}, progress=progress)
        return choose(models, *validation).model
    if validation is not None and method is None:
        raise ValueError("choosing the method sets shapes: under jit or vmap, name the method")

    source = as_source(x, traced)
    n, d = source.shape
    _check_size(n, d, options)
    held_rows = _held_rows(n, d, options.false_alarm_rate)
    if not traced:
        return _fit(key, source, options, held_rows, progress)
    model = _fit_traced(key, source, options, held_rows, None)
    if validation is None:
        return model
    log_epsilon = select_threshold(score(model, validation[0]), validation[1]).log_epsilon
    return model.replace(log_epsilon=log_epsilon, failed=model.failed | jnp.isnan(log_epsilon))


def fit_candidates(
    key: Array,
    x: Any,
    *,
    method: str | None = None,
    transform: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Iterator[Model]:
    """The models worth comparing with `choose`, the default first; or the one of a named method."""
    if method is not None:
        yield fit(key, x, method=method, transform=transform, progress=progress, **options)
        return
    rows = as_source(x, traced=False)
    n, d = rows.shape
    methods = METHODS if d < min(n, MOST_SEARCH_COLUMNS) else ("ensemble", "diagonal")
    tried = [(method, transform) for method in methods]
    if transform is None:
        tried += [("diagonal", "yeo-johnson"), ("ensemble", "yeo-johnson")]
    for done, (method, transform) in enumerate(tried, start=1):
        yield fit(key, rows, method=method, transform=transform, **options)
        if progress:
            progress(done, len(tried))


def _check_size(n: int, d: int, options: Options) -> None:
    if n < 2:
        raise ValueError(f"x must have at least 2 rows to fit a density, but has {n}")
    if options.method not in ("ensemble", "diagonal"):
        # A few dozen copies of each covariance are alive at once, partial sums included.
        k = max(options.components or [10]) if options.method == "mixture" else 1
        checks.require_memory(40 * 8 * k * d**2, f"the {options.method} model of {d:,} columns")


def _fit(key: Array, source: Any, options: Options, held_rows: int, progress: Any) -> Model:
    held = take(source, _held_indices(source.shape[0], held_rows))
    if options.method == "ensemble" and isinstance(source, Rows) and len(held) < source.shape[0]:
        with jax.enable_x64(True):  # the other methods read every row anyway
            source.require_finite()
    transform = fit_transform(held[:SAMPLE_ROWS], options.transform)
    data = Data(source, transform, in_default_float(transform(held[:SAMPLE_ROWS])[0]), progress)
    fitted = _method(options.method).fit(key, data, options)

    scores = _held_out_scores(fitted, held)
    log_epsilon = threshold_for_rate(scores, options.false_alarm_rate)
    xp = scores.__array_namespace__()
    failed = xp.isnan(log_epsilon) | (not data.is_plain and ~xp.isfinite(source).all())
    if data.is_plain and failed:
        raise ValueError("a covariance is singular even after shrinkage: raise shrinkage")
    return Model(
        options.method, fitted.density, log_epsilon, fitted.history, fitted.converged, failed
    )


_fit_traced = jax.jit(_fit, static_argnums=(3, 4))


def _method(name: str) -> Any:
    """The module that fits by this method. They load on use, since some bring scipy or k-means."""
    return import_module(f"unsup_jax.anomaly.{'single' if name in ('diagonal', 'full') else name}")


def _held_rows(n: int, d: int, rate: Any) -> int:
    """How many rows set the threshold: the sample, or as many as it takes to measure a low rate."""
    wanted = 0 if isinstance(rate, jax.core.Tracer) else math.ceil(ALARMS_TO_SEE / rate)
    return min(n, max(SAMPLE_ROWS, min(wanted, MOST_HELD_NUMBERS // d)))


def _held_indices(n: int, count: int) -> np.ndarray:
    """Distinct rows in random order. They depend on no key, so that a single Gaussian does not."""
    generator = np.random.default_rng(0)
    sample = generator.choice(n, min(n, SAMPLE_ROWS), replace=False)
    if count == len(sample):
        return sample
    more = generator.choice(n, count, replace=False)
    return np.concatenate([sample, more[~np.isin(more, sample)]])[:count]


def _held_out_scores(fitted: Fit, held: Any) -> Any:
    """Rows past the sample were seen by no member of an ensemble, and by any other model."""
    xp, past = held.__array_namespace__(), len(held) - fitted.seen.shape[1]
    seen = xp.pad(
        fitted.seen.T, ((0, past), (0, 0)), constant_values=fitted.density.support is None
    )
    shrinkage = xp.full((len(held), 1), fitted.shrinkage)
    return map_tiles(Density.held_out_log_densities, fitted.density, held, seen, shrinkage)
