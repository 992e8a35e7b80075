"""Entry: `fit` and `algorithm`, which check their input and hand it to a method."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import parallel
from unsup_jax.anomaly import categories, methods, mixture
from unsup_jax.anomaly.categories import Categories
from unsup_jax.anomaly.data import Data, Matrix, Values, concretely, extended, held_indices, read
from unsup_jax.anomaly.model import Encoded, Model
from unsup_jax.anomaly.options import METHODS, Options, checked_options
from unsup_jax.anomaly.scoring import Input, encode, encoded, score
from unsup_jax.anomaly.selection import choose, select_threshold
from unsup_jax.core.algorithm import Algorithm, Info
from unsup_jax.core.record import Record
from unsup_jax.parallel import Progress, Rows

MOST_SEARCH_COLUMNS = 256
CATEGORY_ROWS = 50_000
HOST_PRODUCTS = 2**18  # rows × columns²


def fit(
    key: Array,
    x: Input,
    *,
    method: str | None = None,
    transform: str | None = None,
    false_alarm_rate: ArrayLike = 0.01,
    validation: tuple[Input, ArrayLike] | None = None,
    columns: Sequence[str] | None = None,
    components: int | Iterable[int] | None = None,
    shrinkage: ArrayLike | None = None,
    support: ArrayLike = 0.1,
    members: int | None = None,
    trim: ArrayLike = 0.25,
    restarts: int | None = None,
    max_steps: int = 100,
    tol: ArrayLike = 1e-3,
    start: Model | None = None,
    progress: Progress | None = None,
) -> Model:
    """Fit a density to the rows of `x`, and set the threshold below which a row is an anomaly.

    `false_alarm_rate`, `shrinkage`, `support`, `trim` and `tol` may be traced.

    Args:
        key: a random key.
        x: (rows, columns), with NaN for a missing value; or a data frame of numbers, categories
            and times; in an eager call also a memory map or `parallel.Rows`.
        method: one of `METHODS`. The default is the ensemble or, given `validation`, the best.
        transform: "yeo-johnson" or "log", to bring skewed columns closer to normal.
        false_alarm_rate: the share of new rows like the training rows to flag.
        validation: `(rows, labels)`, 1 for an anomaly. Their best F1 then sets the threshold.
        columns: those of a data frame to use. Default: all but ids, labels and free text.
        components: of a mixture: a number, or the numbers that BIC chooses from (1 to 10).
            Of each member of the ensemble: a number (32, or fewer on few rows or many columns).
        shrinkage: the share by which variances are raised, which weakens correlations. The
            default grows with columns / rows. `full` uses it only on a singular covariance.
        support: in the ensemble, the least share of the rows that counts as a normal cluster.
        members: of the ensemble, for each 64 columns (6, or 3 on a large, wide table).
        trim: the share of the rows that `robust` may ignore.
        restarts: of `robust` (8) and `mixture` (4).
        max_steps: of `robust` and `mixture`.
        tol: `mixture` stops when its mean log-likelihood moves by less.
        start: an earlier model, whose method and Gaussians take the place of a random start.
        progress: `(done, total)`, called while an eager fit runs.

    Returns:
        The `Model`.
    """
    if start is not None:
        method, transform = _check_start(start, method), transform or start.transform
    numbers = {"shrinkage": shrinkage, "support": support, "trim": trim, "tol": tol}
    numbers |= {"members": members, "restarts": restarts, "max_steps": max_steps}
    numbers["false_alarm_rate"] = false_alarm_rate
    options = checked_options(method or "ensemble", transform, components, **numbers)
    x = encode(x, columns) if start is None or start.columns is None else encoded(start, x)
    if validation is None:
        return _fit(key, x, options, start, progress)
    if not parallel.is_traced():
        settings: dict[str, Any] = vars(options) | {
            "method": method,
            "start": start,
            "progress": progress,
        }
        return choose(fit_candidates(key, x, **settings), *validation).model
    if method is None:
        raise ValueError("choosing the method sets shapes: under jit or vmap, name the method")
    model = _fit(key, x, options, start, None)
    log_epsilon = select_threshold(score(model, validation[0]), validation[1]).log_epsilon
    return model.replace(log_epsilon=log_epsilon, failed=model.failed | jnp.isnan(log_epsilon))


def fit_candidates(
    key: Array,
    x: Input,
    *,
    method: str | None = None,
    transform: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Iterator[Model]:
    """The models worth comparing with `choose`.

    Args:
        key: a random key.
        x: as in `fit`, which also describes `method`, `transform`, `progress` and `options`.

    Returns:
        A model of each method, the default first; or the one of a named method.
    """
    if method is not None:
        yield fit(key, x, method=method, transform=transform, progress=progress, **options)
        return
    x = encode(x, options.pop("columns", None))
    n, d = parallel.as_rows(x.x if isinstance(x, Encoded) else x).shape
    usable = METHODS if d < min(n, MOST_SEARCH_COLUMNS) else ("ensemble", "diagonal")
    tried = [(method, transform) for method in usable]
    if transform is None:
        tried += [("diagonal", "yeo-johnson"), ("ensemble", "yeo-johnson")]
    for done, (method, transform) in enumerate(tried, start=1):
        yield fit(key, x, method=method, transform=transform, **options)
        if progress:
            progress(done, len(tried))


def algorithm(
    method: str = "mixture",
    *,
    components: int | Iterable[int] | None = None,
    transform: str | None = None,
    false_alarm_rate: ArrayLike = 0.01,
    shrinkage: ArrayLike | None = None,
    restarts: int = 1,
    start: Model | None = None,
) -> Algorithm:
    """The EM of `fit`, to step by hand or with `uj.run`. Its data is `x` (rows, columns).

    `init` is k-means from k-means++ seeds. Given several `components` or `restarts`, it is the best
    of as many runs on a few rows, by BIC. The loss is −log p of the mean row of `features`.

    Args:
        method: "mixture". The others are not fitted by EM.
        components: as in `fit`, which also describes the other options.

    Returns:
        An `Algorithm` whose result is a `Model`. Its info holds the `loss` and its `change`.
    """
    numbers = {"false_alarm_rate": false_alarm_rate, "shrinkage": shrinkage, "restarts": restarts}
    options = checked_options(method, transform, components, **numbers)
    if method != "mixture":
        raise ValueError(f"only the method 'mixture' has steps to take: fit {method!r} with fit")
    if start is not None:
        _check_start(start, method)
    return Algorithm.of(_Mixture(options, start))


class _Mixture(Record):
    """`mixture.EM` on rows as the user has them."""

    options: Options
    start: Model | None

    def prepare(self, x: Matrix | Data) -> Data:
        return x if isinstance(x, Data) else read(x, self.options)

    def init(self, key: Array, x: Matrix | Data) -> mixture.State:
        data = self.prepare(x)
        return self._em(data, methods.mixture_start(key, data, self.options, self.start)).init(
            key, data
        )

    def step(
        self, key: Array, state: mixture.State, x: Matrix | Data
    ) -> tuple[mixture.State, Info]:
        data = self.prepare(x)
        return self._em(data).step(key, state, data.whole())

    def result(self, state: mixture.State, x: Matrix | Data) -> Model:
        data = self.prepare(x)
        fit = methods.mixture_fit(state.clusters_for(data.transform), data, self.options)
        return methods.as_model(fit, data, self.options)[0]

    def _em(self, data: Data, start: Any = None) -> mixture.EM:
        return mixture.EM(start, self.options.shrinkage_for(*data.source.shape))


def _fit(
    key: Array, x: Values, options: Options, start: Model | None, progress: Progress | None
) -> Model:
    table = x if isinstance(x, Encoded) else None
    data = read(x if table is None else table.x, options)
    if start is not None and start.n_features != data.source.shape[1]:
        raise ValueError(f"x has {data.source.shape[1]} columns, but start has {start.n_features}")
    learnt, excess = _fit_categories(table, data, options)
    if isinstance(data.source, Rows) and not _suits_the_host(data, options):
        model, gain = methods.fit_model(key, data, options, start, excess, progress)
    else:
        model, gain = _in_one_program(key, data, options, start, excess)
        if progress and not parallel.is_traced():
            progress(1, 1)
    if not parallel.is_traced() and np.isnan(model.log_epsilon):
        raise ValueError("a covariance is singular even after shrinkage: raise shrinkage")
    return model.replace(
        density=model.density.replace(transform=data.transform),  # which no program has narrowed
        log_epsilon=model.log_epsilon[()],
        columns=table and table.columns,
        categories=learnt and learnt.replace(gain=gain),
    )


def _in_one_program(
    key: Array, data: Data, options: Options, start: Model | None, excess: Array | None
) -> tuple[Model, Array | None]:
    if isinstance(data.source, Rows):
        with concretely():
            data = data.replace(source=data.held)
            return parallel.on_host(methods.fit_model, None, data, options, None, excess, None)
    if parallel.is_traced():  # XLA would sort closed-over rows while it compiles
        data = jax.lax.optimization_barrier(data)
    return _compiled_fit(key, data, options, start, excess, None)


_compiled_fit = jax.jit(methods.fit_model, static_argnums=5)


def _suits_the_host(data: Data, options: Options) -> bool:
    """Whether NumPy has fitted one Gaussian before a compiled program would have started."""
    (n, d), is_single = data.source.shape, options.method in ("diagonal", "full")
    return is_single and not data.gaps and n == len(data.held) and n * d**2 <= HOST_PRODUCTS


def _fit_categories(
    table: Encoded | None, data: Data, options: Options
) -> tuple[Categories | None, Values]:
    if table is None or len(table.columns.sizes) == 1:
        return None, None
    n, held = len(table.x), len(data.held)
    rows = extended(held_indices(n, table.x.shape[1], options), n, min(n, CATEGORY_ROWS))
    weights = np.append(data.copies > 0, np.ones(len(rows) - held))
    with concretely():
        arrays, sizes = (table.x[rows], table.codes[rows], weights), table.columns.sizes
        return parallel.on_host(categories.fit, *arrays, sizes=sizes, held=held)


def _check_start(start: Model, method: str | None) -> str:
    if not isinstance(start, Model):
        raise ValueError(f"start must be a model from anomaly.fit, but is a {type(start).__name__}")
    if method not in (None, start.method):
        raise ValueError(f"method is {method!r}, but start was fitted by {start.method!r}")
    return start.method
