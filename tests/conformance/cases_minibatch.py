import numpy as np

import unsup_jax as uj
from tests.conformance.case import Case

_rng = np.random.default_rng(0)
X = (_rng.normal(size=(300, 2)) + 20 * np.tile(np.eye(3, 2), (100, 1))).astype(np.float32)
# From a given start, since the default one is the search that cases_kmeans.py already compiles.
START = uj.kmeans.Model(X[:3], *[None] * 8)


def fit(key, weight):
    weights = 1 + weight * (X[:, 0] > 0).astype(np.float32)
    return uj.kmeans.fit_minibatch(key, X, 3, batch_size=64, steps=4, weights=weights, start=START)


CASES = [Case("kmeans-minibatch", fit, (1.0, 2.0), lambda m: uj.kmeans.distances(m, X[:5]))]
