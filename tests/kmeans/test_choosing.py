import jax
import numpy as np
import pytest
from sklearn import metrics

import unsup_jax as uj
from tests.kmeans import reference

pytestmark = pytest.mark.xdist_group("kmeans-choosing")

KEY = jax.random.key(0)
X, TRUTH = reference.blobs([[0, 0], [15, 0], [0, 15], [15, 15], [30, 30]], rows_each=40)


def test_every_k_shares_one_program(compilations):
    with compilations() as seen:
        choice = uj.kmeans.choose_k(KEY, X, range(2, 11))
    assert len(seen) <= 1
    assert (np.diff(choice.distortions) < 0).all()
    expected = metrics.calinski_harabasz_score(X, choice.model.labels)
    assert choice.scores.max() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("criterion", ["calinski-harabasz", "silhouette", "elbow"])
def test_each_criterion_finds_the_true_k(criterion):
    choice = uj.kmeans.choose_k(KEY, X, range(1, 11), criterion=criterion)
    assert choice.k == len(choice.model.centroids) == 5
    np.testing.assert_array_equal(choice.model.labels, TRUTH)


def test_the_users_own_score_chooses():
    choice = uj.kmeans.choose_k(
        KEY, X, range(2, 11), criterion=lambda model: -abs(len(model.centroids) - 8)
    )
    assert choice.k == 8


def test_the_figures_show_the_fit():
    choice = uj.kmeans.choose_k(KEY, X, range(2, 11))
    centroids = uj.plot.clusters(X, choice.model).axes[0].collections[1].get_offsets()
    np.testing.assert_allclose(centroids, choice.model.centroids)
    curve = uj.plot.elbow(choice).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(curve, choice.distortions)
    best_so_far = uj.plot.restarts(choice.model).axes[0].lines[0].get_ydata()
    assert best_so_far[-1] == choice.model.distortion


def test_silhouettes_match_scikit_learn_and_a_cluster_of_one_scores_zero():
    labels = np.random.default_rng(0).integers(3, size=len(X))
    labels[7] = 3
    expected = metrics.silhouette_samples(X, labels)
    traced = jax.jit(uj.kmeans.silhouette_samples, static_argnums=2)(X, labels, 4)
    for scores in (uj.kmeans.silhouette_samples(X + 1e9, labels), traced):
        np.testing.assert_allclose(scores, expected, atol=1e-5)
        assert scores[7] == 0


def test_many_rows_are_judged_on_a_sample_and_the_winner_is_fitted_on_all(monkeypatch):
    monkeypatch.setattr(uj.kmeans.choosing, "SAMPLE_ROWS", 800)
    x, truth = reference.blobs([[0, 0], [15, 0], [0, 15], [15, 15]], rows_each=900)
    choice = uj.kmeans.choose_k(KEY, x, range(2, 7))
    np.testing.assert_array_equal(choice.model.labels, truth)
    assert choice.scores.max() == pytest.approx(metrics.calinski_harabasz_score(x, truth), rel=1e-4)
    assert uj.kmeans.choose_k(KEY, x[900 * truth].round(), range(2, 7)).k == 4  # an exact fit
