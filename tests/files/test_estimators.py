import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import multivariate_normal
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from unsup_jax.estimators import AnomalyDetector, KMeans

pytestmark = pytest.mark.xdist_group("estimators")  # one worker compiles the shared programs
RANDOM = np.random.default_rng(0)
GROUPS = np.arange(60) % 3
X = np.array([[0, 0], [10, 0], [0, 10]])[GROUPS] + RANDOM.normal(0, 0.5, (60, 2))


# The checks use many shapes, so they get the methods that compile fastest.
@parametrize_with_checks([KMeans(refine=False), AnomalyDetector("full")])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_kmeans_agrees_with_scikit_learn_on_weighted_rows():
    weights = np.arange(60) % 4
    ours = KMeans(3, random_state=0).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(3, n_init=10, random_state=0).fit(X, sample_weight=weights)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-4)
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-4)
    np.testing.assert_allclose(np.sort(ours.transform(X)), np.sort(theirs.transform(X)), 1e-4)


def test_too_few_distinct_rows_warn():
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        assert KMeans(4).fit(X[GROUPS]).inertia_ == pytest.approx(0)


def test_a_grid_search_over_a_pipeline_finds_k():
    pipeline = make_pipeline(StandardScaler(), KMeans(refine=False, random_state=0))
    grid = {"kmeans__n_clusters": [2, 3]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2, refit=False)
    assert search.fit(pd.DataFrame(X), GROUPS).best_params_ == {"kmeans__n_clusters": 3}


def test_a_grid_search_over_a_pipeline_finds_the_detector_that_sees_correlation():
    normal = RANDOM.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 300)
    pipeline = make_pipeline(StandardScaler(), AnomalyDetector(random_state=0))
    search = GridSearchCV(pipeline, {"anomalydetector__method": ["diagonal", "full"]}, cv=2)
    assert search.fit(normal).best_params_ == {"anomalydetector__method": "full"}
    assert search.predict([[1, 1], [1, -1]]).tolist() == [1, -1]

    reference = multivariate_normal(normal.mean(axis=0), np.cov(normal.T, bias=True))
    scores = AnomalyDetector("full").fit(normal).score_samples(normal)
    np.testing.assert_allclose(scores, reference.logpdf(normal), 1e-4)


def test_kmeans_clusters_the_directions_of_sparse_rows():
    rows = np.eye(3)[GROUPS] * np.arange(1, 61)[:, None] + np.eye(3)[GROUPS - 1] / 10
    ours = KMeans(3, metric="cosine", refine=False, random_state=0).fit(sparse.csr_matrix(rows))
    assert adjusted_rand_score(ours.labels_, GROUPS) == 1
    np.testing.assert_array_equal(ours.predict(rows), ours.labels_)


def test_a_data_frames_columns_are_found_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    for estimator in KMeans(3, refine=False), AnomalyDetector("full"):
        estimator.fit(frame)
        np.testing.assert_array_equal(
            estimator.predict(frame[["b", "a"]]), estimator.predict(frame)
        )


def test_partial_fit_gives_the_gaussian_of_all_the_rows():
    detector = AnomalyDetector("full").partial_fit(X).partial_fit(X[:9] + 1)
    np.testing.assert_allclose(detector.model_.means[0], np.r_[X, X[:9] + 1].mean(0))
