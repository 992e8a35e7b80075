"""Labelled sets that need no download, and that no constant of the detector was chosen on.

Each function gives rows and labels, in which true is an anomaly. The generated ones are wide.
"""

import numpy as np
from sklearn import datasets

ROWS, SHARE = 3000, 0.05

Labelled = tuple[np.ndarray, np.ndarray]


def wine(random: np.random.Generator) -> Labelled:
    x, cultivars = datasets.load_wine(return_X_y=True)
    return x, cultivars == 2


def iris(random: np.random.Generator) -> Labelled:
    x, species = datasets.load_iris(return_X_y=True)
    return x, species == 1


def diabetes(random: np.random.Generator) -> Labelled:
    x, progression = datasets.load_diabetes(return_X_y=True)
    return x, progression > np.quantile(progression, 0.85)


def digits(random: np.random.Generator) -> Labelled:
    x, numbers = datasets.load_digits(return_X_y=True)
    return x, np.isin(numbers, (2, 5))


def classes(random: np.random.Generator) -> Labelled:
    """A rare class, in columns of which half are noise."""
    kinds = {"n_informative": 10, "n_redundant": 10, "n_clusters_per_class": 4, "flip_y": 0}
    x, labels = datasets.make_classification(
        ROWS, 40, weights=[1 - SHARE], class_sep=1.5, random_state=0, **kinds
    )
    return x, labels == 1


def curved(random: np.random.Generator) -> Labelled:
    """A curved surface. An anomaly has two of its columns from another row."""
    angles = random.normal(size=(ROWS, 4)) @ random.normal(0, 0.7, (4, 48))
    x = np.sin(angles + random.uniform(0, 6, 48)) + random.normal(0, 0.2, (ROWS, 48))
    labels = random.random(ROWS) < SHARE
    for row in np.flatnonzero(labels):
        columns = random.choice(48, 2, replace=False)
        x[row, columns] = x[random.integers(ROWS), columns]
    return x, labels


def words(random: np.random.Generator) -> Labelled:
    """Counts of words in texts on eight topics. An anomaly is partly on a ninth."""
    topics, labels = random.dirichlet(np.full(60, 0.3), 9), random.random(ROWS) < SHARE
    mixes = np.c_[random.dirichlet(np.full(8, 0.3), ROWS), 0.5 * labels]
    rates = mixes / mixes.sum(1, keepdims=True) @ topics
    return random.poisson(rates * random.lognormal(4, 0.4, (ROWS, 1))).astype(float), labels


def amounts(random: np.random.Generator) -> Labelled:
    """Correlated amounts with long tails. In an anomaly, a few are too large or too small."""
    logs = random.normal(size=(ROWS, 3)) @ random.normal(0, 0.4, (3, 24))
    labels = random.random(ROWS) < SHARE
    is_off = labels[:, None] & (random.random((ROWS, 24)) < 0.15)
    return np.exp(logs + random.normal(size=(ROWS, 24)) * np.where(is_off, 1.5, 0.3)), labels


def signals(random: np.random.Generator) -> Labelled:
    """Stretches of a noisy oscillation. An anomaly is a little faster."""
    labels = random.random(ROWS) < SHARE
    frequencies = random.uniform(0.3, 0.5, ROWS) + 0.2 * labels
    phases = frequencies[:, None] * np.arange(32) + random.uniform(0, 2 * np.pi, (ROWS, 1))
    waves = random.uniform(0.5, 2, (ROWS, 1)) * np.sin(phases)
    return waves + random.normal(0, 0.5, (ROWS, 32)), labels


def shifted(random: np.random.Generator) -> Labelled:
    """Heavy-tailed clusters. The anomalies are one more, close beside the first."""
    labels, centres = random.random(ROWS) < SHARE, random.normal(0, 1.5, (6, 28))
    centres[5] = centres[0] + random.normal(0, 1, 28)
    groups = np.where(labels, 5, random.integers(5, size=ROWS))
    return centres[groups] + random.standard_t(5, (ROWS, 28)), labels


SETS = wine, iris, diabetes, digits, classes, curved, words, amounts, signals, shifted
