"""Asking a model about rows. A NaN in a row is a missing value, and is marginalised out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unsup_jax import metrics
from unsup_jax.anomaly.density import Density
from unsup_jax.anomaly.model import Model
from unsup_jax.anomaly.serving import map_rows
from unsup_jax.core import checks
from unsup_jax.core.precision import in_float64
from unsup_jax.core.record import Record

_with_symmetric_whitening = in_float64(Density.with_symmetric_whitening)


class Explanation(Record):
    """Why rows are unlikely. Every array is rows × columns."""

    deviations: Any  # in standard deviations, with correlations taken out; 0 for a missing value

    @property
    def contributions(self) -> Any:
        """How much each column lowers the row's log-density from the peak."""
        return self.deviations**2 / 2

    @property
    def ranking(self) -> Any:
        """Column numbers, the most to blame first."""
        return (-self.contributions).argsort(-1)

    def reasons(self, names: Sequence[str], most: int = 3) -> list[str]:
        """Text for each row, such as "load high (+5.2 sd), uptime low (-3.1 sd)".

        A column is named if it contributes at least a tenth as much as the first.
        """
        ranking = np.asarray(self.ranking)[:, :most]
        deviations = np.take_along_axis(np.asarray(self.deviations), ranking, axis=1)
        return [
            ", ".join(
                f"{names[column]} {'high' if size > 0 else 'low'} ({size:+.3g} sd)"
                for column, size in zip(columns, sizes, strict=True)
                if size and 10 * size**2 >= sizes[0] ** 2
            )
            for columns, sizes in zip(ranking.tolist(), deviations.tolist(), strict=True)
        ]


def log_density(model: Model, x: Any) -> Any:
    """log p of each row, in the units of `x`. For the ensemble it is a mean of log-densities."""
    return map_rows(Density.log_densities, model.density, x)[:, 0]


def score(model: Model, x: Any) -> Any:
    """What is compared with `model.log_epsilon`. For a complete row it is `log_density`.

    A density over fewer columns has other units, so for an incomplete row this is the log-density
    to expect once its gaps are filled.
    """
    return map_rows(Density.log_densities, model.density, x)[:, 1]


def predict(model: Model, x: Any) -> Any:
    """Whether each row is an anomaly."""
    return score(model, x) < model.log_epsilon


def evaluate(model: Model, x: Any, labels: Any) -> dict[str, Any]:
    """Counts, precision, recall, F1, ROC-AUC and average precision. Label 1 is an anomaly.

    They are test scores only if these rows chose neither the method nor the threshold.
    """
    scores = score(model, x)
    counts = metrics.counts(labels, scores < model.log_epsilon)
    return counts.summary | {
        "roc_auc": metrics.roc_auc(labels, -scores),
        "average_precision": metrics.average_precision(labels, -scores),
    }


def explain(model: Model, x: Any) -> Explanation:
    """Split each row's Mahalanobis distance among its columns."""
    return Explanation(map_rows(Density.deviations, _with_symmetric_whitening(model.density), x))


def features(model: Model, x: Any) -> Any:
    """The rows as the model's Gaussians see them: centred, scaled and transformed."""
    return model.density.transform(checks.as_matrix(x, columns=model.n_features))[0]
