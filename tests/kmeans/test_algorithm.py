"""Stepping, watching, continuing and changing k-means, under both schedules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unsup_jax as uj
from tests.kmeans import reference
from unsup_jax.kmeans import points, running

pytestmark = pytest.mark.xdist_group("kmeans-algorithm")

KEY = jax.random.key(0)
X, TRUTH = reference.blobs([[0, 0], [12, 0], [0, 12]])
CLOUD = np.random.default_rng(0).normal(size=(3001, 5))


@pytest.fixture(params=["cpu", "accelerator"])
def schedule(request):
    with uj.parallel.schedule(request.param):
        yield


def test_steps_by_hand_are_the_textbooks_also_far_from_zero():
    x = CLOUD + 1.7e9
    algorithm = uj.kmeans.algorithm(7, init=x[:7])
    state = algorithm.init(KEY, x)
    for steps in (1, 2):
        state, info = algorithm.step(KEY, state, x)
        model, expected = algorithm.result(state, x), reference.lloyd(x, x[:7], steps)
        np.testing.assert_allclose(model.centroids, expected, rtol=0, atol=1e-4)
        assert info["loss"] == pytest.approx(reference.inertia(x, expected) / len(x), rel=1e-4)


def test_a_run_is_the_fit_and_its_loss_never_rises(schedule):
    algorithm = uj.kmeans.algorithm(7, init=CLOUD[:7])
    first = uj.run(algorithm, KEY, CLOUD, steps=4)
    done = uj.run(algorithm, KEY, CLOUD, steps=6, start=first)
    assert len(done.history["loss"]) == 10 and (np.diff(done.history["loss"]) < 0).all()
    np.testing.assert_allclose(
        done.model.centroids, reference.lloyd(CLOUD, CLOUD[:7], 10), atol=1e-5
    )


def test_a_run_goes_on_with_other_rows():
    algorithm, other = uj.kmeans.algorithm(7, init=CLOUD[:7]), CLOUD[::-1]
    first = uj.run(algorithm, KEY, CLOUD, steps=4)
    done = uj.run(algorithm, KEY, other, steps=6, start=first)
    expected = reference.assign(other, reference.lloyd(CLOUD, CLOUD[:7], 10))
    np.testing.assert_array_equal(done.model.labels, expected)
    np.testing.assert_array_equal(algorithm.result(done.state, CLOUD).labels, expected[::-1])


@pytest.mark.parametrize("traced", [False, True])
def test_a_function_gives_the_starts(traced):
    def fit(x):
        options = {"refine": False, "max_steps": 0, "restarts": 1}
        return uj.kmeans.fit(KEY, x, 3, init=lambda key, x, k: x[::-100][:k] + 1, **options)

    model = (jax.jit(fit) if traced else fit)(X + 1000)
    np.testing.assert_allclose(model.centroids, X[::-100] + 1001, rtol=1e-6)
    with pytest.raises(ValueError, match="init must have shape"):
        uj.kmeans.fit(KEY, X, 3, init=lambda key, x, k: x[:2])


def test_a_fit_goes_on_from_an_earlier_model():
    options = {"refine": False, "max_steps": 2}
    first = uj.kmeans.fit(KEY, X, 3, init=X[:3], **options)
    second = uj.kmeans.fit(KEY, X, 3, start=first, **options)
    np.testing.assert_allclose(second.centroids, reference.lloyd(X, X[:3], 4), atol=1e-5)


def test_rows_shared_out_among_cores_give_the_same_steps(monkeypatch):
    monkeypatch.setattr(running, "_shards", lambda *_: 3)
    starts = CLOUD[[0, 1, 2, 3, 4, 5, 6]]
    model = uj.kmeans.fit(KEY, CLOUD, 7, init=starts, refine=False, max_steps=8)
    expected = reference.lloyd(CLOUD, starts, 8)
    np.testing.assert_allclose(model.centroids, expected, atol=1e-5)
    np.testing.assert_array_equal(model.labels, reference.assign(CLOUD, expected))
    assert model.inertia == pytest.approx(reference.inertia(CLOUD, expected), rel=1e-5)
    assert (
        len(set(uj.kmeans.fit(KEY, CLOUD, 7, init=starts * 0, refine=False).labels.tolist())) == 7
    )


def test_sums_in_any_order_still_converge(monkeypatch):
    def shuffled(values, labels, k, in_order=points.add_by_cluster):
        shuffled.calls += 1
        order = jax.pure_callback(
            lambda _: generator.permutation(len(labels)).astype(np.int32), labels, labels
        )
        return in_order(values[order], labels[order], k)

    shuffled.calls, generator, x = 0, np.random.default_rng(0), CLOUD[:2000]
    monkeypatch.setattr(points, "add_by_cluster", shuffled)
    with uj.parallel.schedule("accelerator"):
        model = uj.kmeans.fit(KEY, x, 4, init=x[:4], refine=False)
    assert shuffled.calls and model.converged and model.steps < 200
    np.testing.assert_allclose(model.centroids, reference.lloyd(x, x[:4], 200), atol=1e-5)


def test_an_accelerators_labels_are_exact_and_its_arrays_stay_there():
    x, _ = reference.blobs([[0, 0], [0.01, 0], [1000, 0]], spread=4e-3)
    x = jnp.asarray(x)
    with uj.parallel.schedule("accelerator"):
        model = uj.kmeans.fit(KEY, x, 3, init=np.array(x)[::100], refine=False)
        predicted = uj.kmeans.predict(model, x)
    assert isinstance(predicted, jax.Array)
    np.testing.assert_array_equal(
        [model.labels, predicted], [reference.assign(x, model.centroids)] * 2
    )


def test_gradients_are_those_of_the_clusters_means():
    def first_centroid_and_inertia(x):
        model = uj.kmeans.fit(KEY, x, 3)
        return jnp.stack([model.centroids[0, 0], model.inertia])

    centroid, inertia = jax.jacrev(first_centroid_and_inertia)(jnp.asarray(X))
    np.testing.assert_allclose(centroid, np.outer(TRUTH == 0, [0.01, 0]), atol=1e-7)
    np.testing.assert_allclose(inertia, 2 * (X - reference.lloyd(X, X[::100], 1)[TRUTH]), atol=1e-4)


def test_distances_have_a_gradient_at_a_centroid():
    model = uj.kmeans.fit(KEY, X, 3, init=X[::100], refine=False)
    row = jnp.asarray(model.centroids[:1])
    gradient = jax.grad(lambda row: uj.kmeans.distances(model, row).sum())(row)
    offsets = np.asarray(row - model.centroids[1:])
    expected = (offsets / np.linalg.norm(offsets, axis=1, keepdims=True)).sum(0)
    np.testing.assert_allclose(gradient[0], expected, rtol=1e-5)
