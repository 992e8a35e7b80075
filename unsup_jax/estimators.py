"""k-means and anomaly detection as scikit-learn estimators. Needs the extra `sklearn`."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    OutlierMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import unsup_jax as uj

FLOATS = [np.float64, np.float32]


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """`uj.kmeans.fit`, which documents the options. The fitted model is `model_`.

    As in scikit-learn, fewer distinct rows than clusters is a warning and not an error.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        restarts: int | None = None,
        refine: bool = True,
        effort: float = 2.0,
        max_steps: int = 300,
        tol: float = 0.0,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.restarts = restarts
        self.refine = refine
        self.effort = effort
        self.max_steps = max_steps
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        options = self.get_params()
        key, k = _key(options.pop("random_state")), options.pop("n_clusters")
        x = validate_data(self, X, dtype=FLOATS, ensure_min_samples=k)
        rows, weights = _distinct_rows(x, _weights(sample_weight, len(x)))
        if len(rows) < k:
            message = f"n_clusters is {k}, but X has only {len(rows)} distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            k = len(rows)
        model = uj.kmeans.fit(key, rows, k, weights=weights, **options)
        self.labels_ = np.array(uj.kmeans.predict(model, x))
        self.model_ = model.replace(labels=self.labels_)
        self.cluster_centers_ = np.array(model.centroids, x.dtype)
        self.inertia_ = float(self.model_.inertia)
        self.n_iter_ = int(self.model_.steps)
        self._n_features_out = k
        return self

    def predict(self, X: Any) -> np.ndarray:
        x = _new_rows(self, X)
        return np.array(uj.kmeans.predict(self.model_, x))

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance to each centroid."""
        x = _new_rows(self, X)
        return np.array(uj.kmeans.distances(self.model_, x), np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia."""
        x = _new_rows(self, X)
        return float(uj.kmeans.score(self.model_, x, sample_weight))


class AnomalyDetector(OutlierMixin, BaseEstimator):
    """`uj.anomaly.fit`, which documents the options. The fitted model is `model_`.

    As in scikit-learn, `predict` gives -1 for an anomaly and 1 for the rest.
    """

    def __init__(
        self,
        method: str | None = None,
        *,
        feature_transform: str | None = None,
        false_alarm_rate: float = 0.1,
        components: int | None = None,
        shrinkage: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.feature_transform = feature_transform  # `transform` would mark a transformer
        self.false_alarm_rate = false_alarm_rate
        self.components = components
        self.shrinkage = shrinkage
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        options = self.get_params()
        key, transform = _key(options.pop("random_state")), options.pop("feature_transform")
        x = validate_data(self, X, dtype=FLOATS, ensure_min_samples=2)
        self.model_ = uj.anomaly.fit(key, x, transform=transform, **options)
        self.offset_ = float(self.model_.log_epsilon)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density."""
        x = _new_rows(self, X)
        return np.asarray(uj.anomaly.log_density(self.model_, x), np.float64)

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        return np.where(self.decision_function(X) < 0, -1, 1)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-density, which GridSearchCV maximises unless it is given a scorer."""
        return float(self.score_samples(X).mean())


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True)
    if weights.shape != (rows,) or not weights.any():
        raise ValueError(f"sample_weight must hold {rows} weights, not all of them zero")
    return weights


def _distinct_rows(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row once, with its total weight, in an order that the values alone decide.

    scikit-learn asks that a weight of 3 gives exactly the fit of three copies, anywhere in X.
    """
    direction = np.random.default_rng(0).normal(size=x.shape[1])
    order = np.einsum("nd,d->n", x, direction).argsort()
    order = order[weights[order] > 0]
    rows = x[order]
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return rows[starts], np.add.reduceat(weights[order], starts)


def _key(random_state: Any) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31))


def _new_rows(estimator: BaseEstimator, X: Any) -> np.ndarray:
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=FLOATS, reset=False)
