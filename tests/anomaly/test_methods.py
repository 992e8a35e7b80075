"""What is particular to the robust fit, the mixture and the ensemble."""

import jax
import numpy as np
import pytest
from sklearn.covariance import MinCovDet
from sklearn.mixture import GaussianMixture

import unsup_jax as uj
from unsup_jax.anomaly import clustering, log_density, predict
from unsup_jax.anomaly.gaussians import supported_log_density

pytestmark = pytest.mark.xdist_group("anomaly")  # one worker compiles the shared programs


def test_robust_ignores_a_fifth_of_the_rows_as_scikit_learn_does(fit, draw):
    x = draw()
    x[:48] = 0.2 * x[:48] + [12, 0, 9]
    model, reference = fit(x, "robust"), MinCovDet(support_fraction=0.75, random_state=0).fit(x)
    assert model.converged and predict(fit(x, "robust", false_alarm_rate=0.22), x[:48]).all()
    np.testing.assert_allclose(model.means[0], reference.location_, atol=0.1)
    np.testing.assert_allclose(model.covariances[0], np.cov(x[48:].T), 0.2, 0.05)


@pytest.mark.parametrize("trim", [0, 0.02, 0.25])
def test_robust_has_the_variances_of_clean_rows_at_any_trim(fit, draw, trim):
    samples = [draw(seed=seed) for seed in range(30)]
    ratios = [fit(x, "robust", trim=trim).covariances[0].diagonal() / x.var(0) for x in samples]
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("clusters", [1, 2, 4])
def test_bic_finds_the_clusters_and_em_their_likelihood(fit, draw, clusters):
    x = draw() + 15 * (np.arange(240) % clusters)[:, None] * [0, 1, -1]
    model = fit(x, "mixture")
    assert model.converged and (model.weights > 0).sum() == clusters
    reference = GaussianMixture(clusters, random_state=0).fit(x)
    assert log_density(model, x).mean() == pytest.approx(reference.score(x), abs=0.01)


def test_em_climbs_and_says_when_it_ran_out_of_steps(fit, draw):
    x = draw() * np.where(np.arange(240) % 2, 1, 0.3)[:, None]
    model = fit(x, "mixture", components=4, restarts=1, max_steps=3, tol=0)
    assert not model.converged and (np.diff(model.history) > 0).all()


def test_components_count_in_order_until_the_support_is_used_up():
    log_densities, weights = np.array([[-9.0], [-1.0], [-5.0]]), np.array([[0.9], [0.04], [0.06]])
    assert supported_log_density(log_densities, weights, 0.2)[0] == pytest.approx(
        [-(0.04 + 0.3 + 0.9) / 0.2]
    )


def test_moments_by_blocks_are_each_clusters_own(draw):
    random, x = np.random.default_rng(0), draw()
    labels = random.choice([0, 2, 3], 240, p=[0.8, 0.19, 0.01])  # 1 and 4 are empty
    weights, centres = random.random(240), random.normal(5, 1, (5, 3))
    found = jax.jit(clustering.moments)(x, labels, weights, centres)
    shares, errors = np.eye(5)[labels].T * weights, x - centres[labels]
    np.testing.assert_allclose(found.counts, shares.sum(1), 1e-5)
    np.testing.assert_allclose(found.sums, shares @ errors, 1e-4)
    np.testing.assert_allclose(
        found.squares, np.einsum("kn,na,nb->kab", shares, errors, errors), 1e-4
    )


def test_the_ensemble_flags_a_clump_in_its_training_rows_that_a_mixture_adopts(fit, draw):
    x, labels = draw() + 15 * (np.arange(240) % 2)[:, None] * [0, 1, 0], np.arange(240) < 10
    x[labels] = 0.05 * draw(10) + [5, 12, 5]  # between the two modes, where one Gaussian peaks

    def auc(method):
        return uj.metrics.roc_auc(labels, -log_density(fit(x, method), x))

    assert auc("ensemble") > 0.99 and auc("full") < 0.5 and auc("mixture") < 0.95


def test_a_wide_ensemble_watches_every_column(fit):
    model = fit(np.random.default_rng(0).normal(size=(30, 80)), components=2)
    rows = 50 * np.eye(80)
    rows[0, 1] = np.nan
    assert predict(model, rows).all()
    assert uj.anomaly.explain(model, rows).ranking[:, 0].tolist() == list(range(80))


def test_an_ensemble_has_no_single_mean(fit, draw):
    with pytest.raises(ValueError, match="many mixtures"):
        _ = fit(draw()).means
