"""Entry: asking a model about rows. A NaN in a row is a missing value, and is marginalised out."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from unsup_jax import metrics, parallel
from unsup_jax.anomaly import data, deviations
from unsup_jax.anomaly import gaussians as gs
from unsup_jax.anomaly.categories import Categories
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.explanation import Explanation
from unsup_jax.anomaly.gaussians import Gaussians
from unsup_jax.anomaly.model import Encoded, Model
from unsup_jax.anomaly.serving import map_rows
from unsup_jax.anomaly.transforms import Transform
from unsup_jax.core import checks
from unsup_jax.core.precision import in_float64

CATEGORY_ROWS = 4096  # at once


class Frame(Protocol):
    """A data frame of polars or pandas."""

    @property
    def columns(self) -> Any: ...


Input = data.Matrix | Frame | Mapping[str, ArrayLike] | Encoded

_explainer = in_float64(deviations.explainer)
_draw = jax.jit(gs.draw, static_argnums=2)


def log_density(model: Model, x: Input) -> Array:
    """log p of each row, in the units of `x`. For the ensemble it is a mean of log-densities.

    Args:
        model: from `fit`.
        x: (rows, columns); or a data frame, whose columns are found by name.

    Returns:
        (rows,). Odd categories lower it.
    """
    return both_scores(model, x)[:, 0]


def score(model: Model, x: Input) -> Array:
    """What is compared with `model.log_epsilon`. For a complete row it is `log_density`.

    A density over fewer columns has other units, so for an incomplete row this is the log-density
    to expect once its gaps are filled.

    Args:
        model: from `fit`.
        x: as in `log_density`.

    Returns:
        (rows,).
    """
    return both_scores(model, x)[:, 1]


def predict(model: Model, x: Input) -> Array:
    """Whether each row is an anomaly.

    Args:
        model: from `fit`.
        x: as in `log_density`.

    Returns:
        (rows,) of bool.
    """
    return model.flags(score(model, x))


def evaluate(model: Model, x: Input, labels: ArrayLike) -> dict[str, Array]:
    """How well the model finds known anomalies.

    These are test scores only if the rows chose neither the method nor the threshold.

    Args:
        model: from `fit`.
        x: as in `log_density`.
        labels: (rows,), 1 for an anomaly.

    Returns:
        The four counts, precision, recall, F1, ROC-AUC and average precision, by name.
    """
    scores = score(model, x)
    counts = metrics.counts(labels, model.flags(scores))
    return counts.summary | {
        "roc_auc": metrics.roc_auc(labels, -scores),
        "average_precision": metrics.average_precision(labels, -scores),
    }


def explain(model: Model, x: Input) -> Explanation:
    """Which columns make each row unlikely, and what was expected there.

    Args:
        model: from `fit`.
        x: as in `log_density`.

    Returns:
        An `Explanation`, with a column for each that the model uses.
    """
    rows = encoded(model, x)
    matrix = rows.x if isinstance(rows, Encoded) else rows
    density = _explainer(model.density).replace(transform=model.density.transform)
    found, d = map_rows(deviations.deviations, density, matrix), model.n_features
    if isinstance(matrix, parallel.Rows):
        return Explanation(found[:, :d])
    expected = found[:, d:] + data.widened(density.transform).origin
    values = matrix if isinstance(matrix, jax.Array) else checks.as_matrix(matrix)
    explanation = Explanation(found[:, :d], values, expected)
    if not isinstance(rows, Encoded):
        return explanation
    if len(rows.columns.names) == len(rows.columns.numbers):
        return explanation.replace(names=rows.columns.names)
    from unsup_jax.anomaly import remarks  # late, as `frames` is

    return remarks.explained(explanation, model.categories, rows, x if is_frame(x) else None)


def features(model: Model, x: Input) -> Array:
    """The rows as the model's Gaussians see them: centred, scaled and transformed.

    Args:
        model: from `fit`.
        x: as in `log_density`.

    Returns:
        (rows, `model.n_features`).
    """
    matrix = checks.as_matrix(_matrix(model, x), columns=model.n_features)
    return data.transformed(model.density.transform, matrix)[0]


def responsibilities(mixture: Model | Gaussians, x: Input) -> Array:
    """The probability that each row came from each component, which is the E step of EM.

    Args:
        mixture: a model of any method but the ensemble; or `Gaussians`, in the units of `x`.
        x: as in `log_density`.

    Returns:
        (rows, components), whose rows add up to 1.
    """
    density = _as_density(mixture)
    return map_rows(Density.responsibilities, density, _matrix(mixture, x))


def sample(key: Array, mixture: Model | Gaussians, count: int) -> Array:
    """Draw rows from a mixture.

    Args:
        key: a random key.
        mixture: as in `responsibilities`.
        count: how many.

    Returns:
        (count, columns), in the user's units. Of a data frame, the numbers only.
    """
    density = _as_density(mixture)
    gaussians = jax.tree.map(lambda leaf: leaf[0], density.gaussians)
    z = _draw(key, gaussians, checks.require_count(count, "count"))
    with data.concretely(z, density.transform):
        x = parallel.on_host(Transform.inverse, data.widened(density.transform), z)
    columns = getattr(mixture, "columns", None)
    return x if columns is None else x[:, : len(columns.numbers)]


def gaussian_log_density(x: ArrayLike, mean: ArrayLike, covariance: ArrayLike) -> Array:
    """log N(x; mean, covariance). An eager call computes in float64.

    Args:
        x: one row (d,), or many (rows, d).
        mean: (d,).
        covariance: positive definite, (d, d); or the variances (d,) of a diagonal one.

    Returns:
        A number for each row.
    """
    x, mean = checks.as_numbers(x, "x"), checks.as_numbers(mean, "mean")
    covariance = checks.as_numbers(covariance, "covariance")
    d = mean.size
    if mean.ndim != 1 or x.shape[-1:] != (d,) or covariance.shape not in ((d,), (d, d)):
        raise ValueError(
            "x, mean and covariance must have shapes (rows, d), (d,) and (d, d) or (d,), "
            f"but have {x.shape}, {mean.shape} and {covariance.shape}"
        )
    checks.require_finite(mean, "mean")
    if data.has_tracers(x, mean, covariance):
        covariance = jnp.asarray(covariance, float)[None]
        return _log_density(Gaussians.from_covariances(jnp.ones(1), mean[None], covariance), x)
    with data.concretely():
        gaussian = _on_the_host(mean.astype(float), covariance.astype(float))
        return parallel.on_host(_log_density, gaussian, x.astype(float, copy=False))[()]


def encode(x: Input, columns: Sequence[str] | None = None) -> Any:
    """Choose and encode the columns of a data frame once, for several calls of `fit`.

    Args:
        x: as in `fit`. Anything but a data frame is returned as it is.
        columns: as in `fit`.

    Returns:
        What `fit`, and the models that it then gives, take in place of the frame.
    """
    if is_frame(x):
        return frames().encode(frames().choose_columns(x, columns), x)
    if columns is not None:
        raise ValueError("columns names those of a data frame, but x has no names")
    return x


def encoded(model: Model, x: Input) -> Any:
    """Rows for a model. A frame goes by name, and a matrix stands for a frame's numbers."""
    columns = model.columns
    if columns is None or isinstance(x, Encoded):
        return x
    if is_frame(x):
        return frames().encode(columns, x)
    if len(columns.names) == len(columns.numbers):
        return x
    numbers = checks.as_matrix(x, columns=len(columns.numbers))
    hours = np.full((len(numbers), 2 * len(columns.hours)), np.nan)
    codes = np.where(np.arange(len(columns.sizes)), -1, np.zeros((len(numbers), 1), np.int32))
    return Encoded(columns, numbers.__array_namespace__().hstack([numbers, hours]), codes)


def both_scores(model: Model, x: Input) -> Array:
    """(rows, 2): `log_density` and `score`."""
    rows = encoded(model, x)
    if not isinstance(rows, Encoded):
        return map_rows(Density.log_densities, model.density, rows)
    scores = map_rows(Density.log_densities, model.density, rows.x)
    return scores if model.categories is None else scores - penalties(model, rows)[:, None]


def penalties(model: Model, rows: Encoded) -> Array:
    """What each row's categories take off its score."""
    with data.concretely(model.categories, rows):
        shared, arrays = (model.categories,), (rows.x, rows.codes)
        return parallel.serve(Categories.penalties, shared, arrays, CATEGORY_ROWS, host_rows=2**20)


def is_frame(x: object) -> bool:
    return isinstance(x, Mapping) or (hasattr(x, "columns") and not isinstance(x, Encoded))


def frames() -> ModuleType:
    """Loaded on use, so that arrays never wait for polars."""
    from unsup_jax.anomaly import frames

    return frames


def _matrix(model: Model | Gaussians, x: Input) -> data.Values:
    rows = encoded(model, x) if isinstance(model, Model) else x
    return rows.x if isinstance(rows, Encoded) else rows


def _as_density(mixture: Model | Gaussians) -> Density:
    if isinstance(mixture, Model):
        return mixture.density.replace(gaussians=jax.tree.map(lambda a: a[None], mixture.mixture))
    origin: data.Values = np.zeros(mixture.means.shape[1])
    return Density(Transform(origin, origin + 1), jax.tree.map(lambda a: a[None], mixture))


def _log_density(gaussian: Gaussians, x: Array) -> Array:
    return gs.log_densities(gaussian, x.reshape(-1, x.shape[-1]).T).reshape(x.shape[:-1])


def _on_the_host(mean: data.Values, covariance: data.Values) -> Gaussians:
    try:
        with np.errstate(invalid="ignore"):
            factor = np.sqrt(covariance) if covariance.ndim == 1 else np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        factor = np.zeros(1)
    pivots = factor if factor.ndim == 1 else factor.diagonal()
    if not ((pivots > 0) & (pivots < np.inf)).all():
        raise ValueError("covariance must be positive definite")
    whitening = 1 / factor if factor.ndim == 1 else np.linalg.inv(factor)
    parts: tuple[data.Values, ...] = np.ones(()), mean, whitening, 2 * np.log(pivots).sum()
    return Gaussians(*(part[None] for part in parts))
