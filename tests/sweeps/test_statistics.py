import numpy as np
import pytest
import scipy.stats

from unsup_jax.sweeps import bootstrap_interval, interquartile_mean, statistics

SEEDS = [3, 4, 5, 8, 20]


def coverage(interval, truth):
    return np.mean((interval[0] <= truth) & (truth <= interval[1]))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize(("statistic", "samples"), [(np.mean, 10_000), (interquartile_mean, 400)])
def test_intervals_cover_the_truth_as_often_as_stated(statistic, samples, seeds):
    values = np.random.default_rng(seeds).normal(3, 2, (samples, seeds))
    covered = coverage(bootstrap_interval(values, statistic), 3)
    assert 0.94 <= covered <= 0.965 if statistic is np.mean else 0.93 <= covered < 0.995


@pytest.mark.parametrize("seeds", SEEDS)
def test_skewed_scores_are_covered_more_often_than_by_students_interval(seeds):
    values = np.random.default_rng(0).exponential(size=(10_000, seeds))
    student = scipy.stats.ttest_1samp(values, 1, axis=1).confidence_interval()
    assert coverage(bootstrap_interval(values), 1) > max(coverage(student, 1), 0.89)


def test_symmetric_scores_get_students_interval():
    student = scipy.stats.ttest_1samp([1, 2, 3], 0).confidence_interval(0.9)
    np.testing.assert_allclose(bootstrap_interval([1, 2, 3], confidence=0.9), student)


@pytest.mark.parametrize("statistic", [np.mean, interquartile_mean, np.median])
def test_each_row_gets_its_own_interval(statistic):
    values = np.random.default_rng(0).normal(size=(3, 6)) + np.array([[0], [100], [200]])
    each = [bootstrap_interval(row, statistic) for row in values]
    np.testing.assert_allclose(np.transpose(bootstrap_interval(values, statistic)), each)
    assert np.isnan(bootstrap_interval(values[:, :1], statistic)).all()
    assert bootstrap_interval([2, 2, 2], statistic) == (2, 2)


@pytest.mark.parametrize("seeds", [3, 10])
def test_a_comparison_covers_the_true_difference_and_probability(seeds):
    shared, first, second = np.random.default_rng(0).normal(size=(3, 300, seeds))
    pairs = zip(shared + first + 1, shared + second, strict=True)
    found = np.transpose([statistics.compare(*pair, 1, 0.95) for pair in pairs])
    assert 0.92 <= coverage(found[1:3], 1) <= 0.98
    assert coverage(found[5:7], scipy.stats.norm.cdf(1 / 2)) >= 0.95


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("chance", [0.05, 0.5, 0.8])
def test_a_profiles_band_covers_the_true_share(chance, seeds):
    shares = np.random.default_rng(0).binomial(seeds, chance, 10_000) / seeds
    assert coverage(statistics.share_interval(shares, seeds), chance) >= 0.95
