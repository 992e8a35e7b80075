"""k-means and anomaly detection as scikit-learn estimators. Needs the extra `sklearn`."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    OutlierMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import unsup_jax as uj

FLOATS = [np.float64, np.float32]
Seed = int | np.random.RandomState | None


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """`uj.kmeans.fit`, which documents the options. The fitted model is `model_`.

    X may be sparse. As in scikit-learn, fewer distinct rows than clusters is only a warning.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-means++",
        restarts: int | None = None,
        refine: bool = True,
        effort: float | None = None,
        max_steps: int = 300,
        tol: float = 0.0,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.restarts = restarts
        self.refine = refine
        self.effort = effort
        self.max_steps = max_steps
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows X (rows, columns), each counting `sample_weight` times. y is ignored."""
        options = self.get_params()
        key, k = _key(options.pop("random_state")), options.pop("n_clusters")
        x = validate_data(self, X, dtype=FLOATS, accept_sparse="csr", ensure_min_samples=k)
        rows, weights = _distinct_rows(x, _weights(sample_weight, x.shape[0]))
        if len(weights) < k:
            message = f"n_clusters is {k}, but X has only {len(weights)} distinct rows"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            k = len(weights)
        model = uj.kmeans.fit(key, rows, k, weights=weights, **options)
        self.labels_ = np.array(uj.kmeans.predict(model, x))
        self.model_ = model.replace(labels=self.labels_)
        self.cluster_centers_ = np.array(model.centroids, x.dtype)
        self.inertia_ = float(self.model_.inertia)
        self.n_iter_ = int(self.model_.steps)
        self._n_features_out = k
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's nearest cluster."""
        x = _new_rows(self, X)
        return np.array(uj.kmeans.predict(self.model_, x))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Each row's distance to each centroid."""
        x = _new_rows(self, X)
        return np.array(uj.kmeans.distances(self.model_, x), np.float64)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the inertia."""
        x = _new_rows(self, X)
        return float(uj.kmeans.score(self.model_, x, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class AnomalyDetector(OutlierMixin, BaseEstimator):
    """`uj.anomaly.fit` and `update`, which document the options. The fitted model is `model_`.

    X may have gaps and, as a data frame, categories and times. As in scikit-learn, `predict` gives
    -1 for an anomaly and 1 for the rest.
    """

    def __init__(
        self,
        method: str | None = None,
        *,
        feature_transform: str | None = None,
        false_alarm_rate: float = 0.1,
        components: int | None = None,
        shrinkage: float | None = None,
        columns: Sequence[str] | None = None,
        forgetting: float = 0.0,
        random_state: Seed = None,
    ) -> None:
        self.method = method
        self.feature_transform = feature_transform  # `transform` would mark a transformer
        self.false_alarm_rate = false_alarm_rate
        self.components = components
        self.shrinkage = shrinkage
        self.columns = columns
        self.forgetting = forgetting
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from the rows X (rows, columns). y is ignored."""
        options = self.get_params()
        key, transform = _key(options.pop("random_state")), options.pop("feature_transform")
        del options["forgetting"]
        x = self._rows(X, reset=True)
        return self._keep(uj.anomaly.fit(key, x, transform=transform, **options))

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from more rows. Earlier ones first lose the share `forgetting` of their weight."""
        if not hasattr(self, "model_"):
            return self.fit(X)
        return self._keep(uj.anomaly.update(self.model_, self._rows(X), forgetting=self.forgetting))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Each row's log-density; for one with gaps, `uj.anomaly.score`."""
        check_is_fitted(self)
        return np.asarray(uj.anomaly.score(self.model_, self._rows(X)), np.float64)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """For each row, negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """For each row, -1 for an anomaly and 1 otherwise."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log-density, which GridSearchCV maximises unless it is given a scorer."""
        return float(self.score_samples(X).mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _keep(self, model: "uj.anomaly.Model") -> Self:
        self.model_, self.offset_ = model, float(model.log_epsilon)
        return self

    def _rows(self, X: Any, reset: bool = False) -> Any:
        if hasattr(X, "columns") and (reset or self.model_.columns):  # it is matched by name
            return validate_data(self, X, skip_check_array=True) if reset else X
        rules = {"ensure_all_finite": "allow-nan", "ensure_min_samples": 2 if reset else 1}
        return validate_data(self, X, dtype=FLOATS, reset=reset, **rules)


def _weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True)
    if weights.shape != (rows,) or not weights.any():
        raise ValueError(f"sample_weight must hold {rows} weights, not all of them zero")
    return weights


def _distinct_rows(x: Any, weights: np.ndarray) -> tuple[Any, np.ndarray]:
    """Each row once, with its total weight, in an order that the values alone decide.

    scikit-learn asks that a weight of 3 gives exactly the fit of three copies, anywhere in X.
    """
    direction = np.random.default_rng(0).normal(size=x.shape[1])
    order = (x @ direction if issparse(x) else np.einsum("nd,d->n", x, direction)).argsort()
    order = order[weights[order] > 0]
    rows = x[order]
    differences = np.ravel((rows[1:] != rows[:-1]).sum(axis=1))
    starts = np.flatnonzero(np.pad(differences, (1, 0), constant_values=1))
    return rows[starts], np.add.reduceat(weights[order], starts)


def _key(random_state: Seed) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31))


def _new_rows(estimator: BaseEstimator, X: Any) -> np.ndarray:
    check_is_fitted(estimator)
    names = list(getattr(estimator, "feature_names_in_", ()))
    if names and set(getattr(X, "columns", ())) == set(names):
        X = X[names]
    return validate_data(estimator, X, dtype=FLOATS, accept_sparse="csr", reset=False)
