"""Entry: the training rows as a fit sees them, centred in float64: a sample, and sums over all."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.options import Options
from unsup_jax.anomaly.schedule import tile_rows
from unsup_jax.anomaly.thresholds import count_copies
from unsup_jax.anomaly.transforms import Spreads, Transform, fit_transform, measure_spreads
from unsup_jax.core import checks
from unsup_jax.core.precision import unshared
from unsup_jax.core.record import Record, static
from unsup_jax.parallel import Rows

Sums = TypeVar("Sums")
Values = Any
"""An array: of NumPy in an eager call, and of JAX in a traced one. They share no static type."""
Matrix = ArrayLike | Rows
"""Rows × columns of numbers, in which NaN is a missing value."""

SAMPLE_ROWS = 10_000
ALARMS_TO_SEE = 100  # held-out rows expected below the threshold; this many fix the rate to ±10%
MOST_HELD_NUMBERS = 2**25
LEAST_FLOATS = 8  # neighbouring floats in one spread of a column that counts as resolved


class Data(Record):
    source: Any  # all the rows: transformed, or as `Rows`, which are transformed as they are read
    transform: Transform
    spreads: Spreads
    gaps: int = static()  # the most values that a row may lack
    held: Values = None  # the transformed rows that set the threshold, in random order
    log_slopes: Values = None  # (held,): of the transform
    copies: Values = None  # (held,): see `count_copies`
    sound: Values = None  # whether traced rows are finite, and resolved by their type

    def head(self, rows: int) -> "Data":
        """A few random rows, to search on."""
        return Data(self.held[:rows], self.transform, self.spreads, self.gaps)

    def whole(self) -> Self:
        """All the rows and nothing else; as one array, where they are few."""
        source = self.held if self.source.shape[0] <= SAMPLE_ROWS else self.source
        return type(self)(source, self.transform, self.spreads, self.gaps)

    def total(
        self,
        statistic: Callable[..., Sums],
        gaussians: Gaussians,
        *args: Any,
        weights: Values = None,
    ) -> Sums:
        """The sum of `statistic(z, weights, gaussians, *args, gaps)` over tiles of columns × rows.

        A tile has the precision of the Gaussians. `Rows` are transformed and added up in float64,
        over threads, devices and processes. A row with more gaps than any in the sample is skipped.
        """
        settings = {"statistic": statistic, "gaps": self.gaps}
        if not isinstance(self.source, Rows):
            weights = np.ones(len(self.source), np.float32) if weights is None else weights
            return _compiled_total(self.source, weights, None, gaussians, args, **settings)
        rows, transform = centred_if_narrow(self.source, self.transform)
        with jax.enable_x64(parallel.has_float64()):
            return rows.sum(_total, unshared(transform), gaussians, args, **settings)


def read(x: Values, options: Options) -> Data:
    """Concrete rows are centred on the host, even if a traced function closes over them."""
    if isinstance(x, jax.core.Tracer) or (is_on_accelerator(x) and _all_finite(x)):
        shape = _checked_shape(
            np.shape(x if x.ndim == 2 and x.size else checks.as_matrix(x)), options
        )
        data = _read_on_device(x, held_indices(*shape, options), options.method, options.transform)
        return data if isinstance(x, jax.core.Tracer) else data.replace(sound=np.True_)

    streams = parallel.on_cpu() or parallel.needs_blocks(x)
    in_blocks = streams and not parallel.is_traced()
    with concretely():
        rows: Any = as_rows(x)
        n, d = _checked_shape(rows.shape, options)
        held = rows.take(held_indices(n, d, options))[0].astype(np.float64)
        lacking = np.isnan(held)
        if n == len(held) and (empty := lacking.all(0)).any():
            raise ValueError(f"x holds only NaN in column {empty.argmax()}")
        settings = {"method": options.method, "warp": options.transform, "gaps": most_gaps(lacking)}
        data = parallel.on_host(_survey, held, **settings)
        origin = data.transform.origin
        transform = data.transform.replace(remainder=remainder(origin))
        if n > len(held) and (options.method == "ensemble" or not in_blocks):
            rows.require_finite()  # the other methods read every row anyway
        if not in_blocks and n == len(held):
            rows = data.held
        elif not in_blocks:
            rows = transformed(transform, checks.as_matrix(rows.take(np.arange(n))[0]))[0]
    return data.replace(source=rows, transform=transform, sound=np.True_)


def as_rows(x: Matrix) -> Rows:
    rows = parallel.as_rows(x)
    if rows.weights is not None:
        raise ValueError("anomaly.fit takes no row weights")
    return rows.replace(widen=False, gaps=True)


def held_indices(n: int, d: int, options: Options) -> np.ndarray:
    """Distinct rows in random order: the sample, or as many as it takes to measure a low rate.

    They depend on no key, so that a single Gaussian does not.
    """
    rate = options.false_alarm_rate
    wanted = 0 if isinstance(rate, jax.core.Tracer) else math.ceil(ALARMS_TO_SEE / float(rate))
    count = min(n, max(SAMPLE_ROWS, min(wanted, MOST_HELD_NUMBERS // d)))
    return extended(
        np.random.default_rng(0).choice(n, min(n, SAMPLE_ROWS), replace=False), n, count
    )


def extended(indices: np.ndarray, n: int, count: int) -> np.ndarray:
    """`indices`, and after them other random ones below `n`, until there are `count`."""
    if count <= len(indices):
        return indices
    more = np.random.default_rng(1).choice(n, count, replace=False)
    return np.concatenate([indices, more[~np.isin(more, indices)]])[:count]


def most_gaps(lacking: np.ndarray) -> int:
    """Rounded up to a power of two, so that few programs compile."""
    most = int(lacking.sum(1).max()) if lacking.any() else 0
    return most and min(1 << (most - 1).bit_length(), lacking.shape[1])


def transformed(transform: Transform, x: Values) -> tuple[Array, Array]:
    """z (rows, columns) with its gaps, and each row's log dz/dx, as exactly as `x` is known."""
    if has_tracers(transform, x):
        return _with_row_slopes(*centred(transform, x))
    with concretely():
        return parallel.on_host(_with_row_slopes, widened(transform), np.asarray(x, np.float64))


def centred(transform: Transform, x: Values) -> tuple[Transform, Array]:
    """For traced code: `x` less the origin, and the transform from there.

    What float32 drops of concrete rows and of the origin is added once the rest has cancelled.
    """
    high = jnp.asarray(x, float) - jnp.asarray(transform.origin, float)
    if high.dtype == np.float32:
        lost = remainder(transform.origin) if transform.remainder is None else transform.remainder
        high = lax.optimization_barrier(high) + (remainder(x) - jnp.asarray(lost))
    return transform.replace(origin=jnp.zeros(high.shape[1], high.dtype), remainder=None), high


def centred_if_narrow(x: Any, transform: Transform) -> tuple[Any, Transform]:
    """For a device without float64: a host array or `Rows` less the origin, as in `centred`."""
    if parallel.has_float64():
        return x, transform
    x = x.shifted(transform.origin) if isinstance(x, Rows) else x - transform.origin
    return x, transform.replace(origin=0 * transform.origin)


def remainder(values: Values) -> Values:
    """What float32 loses of concrete values."""
    if isinstance(values, jax.Array):
        return 0.0
    with np.errstate(all="ignore"):
        return np.nan_to_num(values - np.asarray(values, np.float32), posinf=0, neginf=0)


def widened(transform: Transform) -> Transform:
    """With the float64 origin that it had before it passed through jit or vmap."""
    if transform.origin.dtype != np.float32 or has_tracers(transform):
        return transform
    lost = 0 if transform.remainder is None else np.asarray(transform.remainder)
    return transform.replace(origin=np.asarray(transform.origin, np.float64) + lost)


@contextmanager
def concretely(*trees: Any) -> Iterator[None]:
    """Compute at once and in float64, even under a trace, unless `trees` are themselves traced."""
    if has_tracers(trees):
        yield
        return
    with jax.core.eval_context(), jax.enable_x64(True):
        yield


def has_tracers(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_on_accelerator(x: object) -> bool:
    return isinstance(x, jax.Array) and not parallel.on_cpu() and not parallel.needs_blocks(x)


def _checked_shape(shape: tuple[int, ...], options: Options) -> tuple[int, int]:
    n, d = shape
    if n < 2:
        raise ValueError(f"x must have at least 2 rows to fit a density, but has {n}")
    if options.method not in ("ensemble", "diagonal"):
        # A few dozen copies of each covariance are alive at once, partial sums included.
        k = max(options.components or [10]) if options.method == "mixture" else 1
        checks.require_memory(40 * 8 * k * d**2, f"the {options.method} model of {d:,} columns")
    return n, d


def _survey(held: Array, method: str, warp: str | None, gaps: int) -> Data:
    transform = fit_transform(held[:SAMPLE_ROWS], warp, gaps > 0)
    z, log_slopes = _with_row_slopes(transform, held, gaps > 0)
    ones = jnp.ones_like(transform.scale)
    is_exact = method in ("diagonal", "full")
    spreads = (
        Spreads(ones, ones, 0 * ones) if is_exact else measure_spreads(z[:SAMPLE_ROWS], gaps > 0)
    )
    return Data(None, transform, spreads, gaps, z, log_slopes, count_copies(z, gaps > 0))


def _with_row_slopes(transform: Transform, x: Array, gaps: bool = True) -> tuple[Array, Array]:
    z, log_slopes = transform.with_gaps(x) if gaps else transform(x)
    return z, jnp.broadcast_to(log_slopes.sum(1), len(z))


@jax.jit(static_argnums=(2, 3))
def _read_on_device(x: Array, indices: Array, method: str, warp: str | None) -> Data:
    x = x.astype(float)
    data = _survey(x[indices], method, warp, 0)
    origin, scale = data.transform.origin, data.transform.scale
    spacing = abs(origin) * jnp.finfo(x.dtype).eps
    # A column that looks constant may have varied by anything less than the spacing.
    resolved = jnp.where(jnp.ptp(x, axis=0) > 0, scale > LEAST_FLOATS * spacing, spacing < 0.01)
    transform = data.transform.replace(remainder=0 * origin)
    sound = jnp.isfinite(x).all() & resolved.all()
    return data.replace(source=transform(x)[0], transform=transform, sound=sound)


def _all_finite(x: Array) -> bool:
    with jax.core.eval_context():
        return bool(_compiled_all_finite(x))


def _total(
    x: Array,
    weights: Array,
    transform: Transform | None,
    gaussians: Gaussians,
    args: tuple[Any, ...],
    *,
    statistic: Callable[..., Sums],
    gaps: int,
) -> Sums:
    def of_tile(weights: Array, tile: Array) -> Sums:
        z = (tile if transform is None else transform(tile)[0]).astype(gaussians.means.dtype)
        usable = jnp.isnan(tile).sum(1, dtype=np.int32) <= gaps
        z, weights = jnp.where(usable[:, None], z, 0), (weights * usable).astype(z.dtype)
        return statistic(z.T, weights, gaussians, *args, gaps)

    return parallel.sum_chunks(of_tile, tile_rows(gaussians.means.size, gaps), weights, x)


_compiled_total = jax.jit(_total, static_argnames=("statistic", "gaps"))
_compiled_all_finite = jax.jit(lambda x: jnp.isfinite(x).all())
