"""Entry: `update`, which checks and pads new rows for streams.py."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from unsup_jax import parallel
from unsup_jax.anomaly import categories, data, scoring, streams
from unsup_jax.anomaly.data import Values
from unsup_jax.anomaly.model import Encoded, Model
from unsup_jax.core import checks
from unsup_jax.core.precision import unshared

LEAST_ROWS, MOST_ROWS = 64, 8192  # of a padded batch

_learn = jax.jit(streams.learn, static_argnums=6)


def update(model: Model, x: scoring.Input, *, forgetting: Values = 0.0) -> Model:
    """Learn from more rows, and move the threshold so that the false-alarm rate holds.

    The model does not grow, except by new values of categories. For arrays it works under `jit`
    and as the step of a `scan`.

    Args:
        model: from `fit` or `update`. It is left as it is.
        x: new rows, one or many, as in `score`.
        forgetting: the share of all earlier rows' weight to drop first, from 0 up to but not
            including 1. With 0.1, the model remembers about the last ten calls.

    Returns:
        The new `Model`.
    """
    if model.memory is None:
        raise ValueError("this model was saved without what update needs: fit it again")
    checks.require_between(forgetting, "forgetting", 0, 0.999999)
    rows = scoring.encoded(model, x)
    matrix = checks.as_matrix(
        rows.x if isinstance(rows, Encoded) else rows, columns=model.n_features
    )
    if not data.has_tracers(matrix):
        checks.require_finite(np.where(np.isnan(matrix), 0, matrix))
    z, extras = data.transformed(model.density.transform, matrix)
    if isinstance(rows, Encoded) and model.categories is not None:
        before, model = scoring.penalties(model, rows), _with_categories(model, x, 1 - forgetting)
        # Rows whose own batch makes them ordinary must not drag the threshold down.
        after = scoring.penalties(model, scoring.encoded(model, x))
        extras = extras - before.clip(max=2 * after)
    for first in range(0, len(z), MOST_ROWS):
        part = slice(first, first + MOST_ROWS)
        model = _with_rows(model, z[part], extras[part], 1.0 if first else 1.0 - forgetting)
    if data.has_tracers(matrix):
        return model.replace(failed=model.failed | ~jnp.isfinite(matrix).all())
    return model


def _with_rows(model: Model, z: Values, extras: Values, kept: Values) -> Model:
    assert model.memory is not None
    count, is_eager, gaps = len(z), not parallel.is_traced(model, z, kept), 0
    if isinstance(z, np.ndarray):
        gaps, padding = data.most_gaps(np.isnan(z)), (0, _padded(count) - count)
        z, extras = np.pad(z, (padding, (0, 0))), np.pad(extras, padding)
    is_exact = is_eager and model.density.gaussians.means.dtype == np.float64
    with jax.enable_x64(jax.enable_x64.value or (is_exact and parallel.has_float64())):
        found = _learn(*unshared((model.density, model.memory)), z, extras, count, kept, gaps)
    if is_eager and parallel.on_cpu():
        found = jax.device_get(found)
    density, memory, move = found
    return model.replace(
        density=density.replace(transform=model.density.transform),
        memory=memory.replace(options=model.memory.options),
        log_epsilon=model.log_epsilon + move,
    )


def _with_categories(model: Model, x: scoring.Input, kept: Values) -> Model:
    if scoring.is_frame(x):
        model = model.replace(columns=scoring.frames().with_new_values(model.columns, x))
    rows = scoring.encoded(model, x)
    count = len(rows.x)
    pad = functools.partial(np.pad, pad_width=((0, _padded(count) - count), (0, 0)))
    arrays = pad(rows.x), pad(rows.codes), pad(np.ones((count, 1)))[:, 0]
    with data.concretely(model.categories, kept):
        sizes = rows.columns.sizes
        learnt = parallel.on_host(categories.update, model.categories, *arrays, kept, sizes=sizes)
    return model.replace(categories=learnt)


def _padded(count: int) -> int:
    """One of few sizes, so that few programs compile."""
    return max(1 << (count - 1).bit_length(), LEAST_ROWS)
