"""The small functions, each against an answer worked out another way."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from unsup_jax.parallel import on_host
from unsup_jax.two_tower import contrastive_loss, history, rating_loss
from unsup_jax.two_tower.batches import Validation
from unsup_jax.two_tower.scaling import FeatureScale, RatingScale

contrastive_loss = jax.jit(contrastive_loss)


def unit_vectors(seed, rows):
    vectors = np.random.default_rng(seed).normal(size=(rows, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_rating_loss_is_the_squared_error_of_cosines():
    users, items = np.array([[1.0, 0], [0, 1]]), np.array([[0.6, 0.8], [0, -1]])
    assert jax.jit(rating_loss)(users, items, np.array([1.0, -1])) == pytest.approx(0.4**2 / 2)


@given(st.lists(st.integers(0, 3), min_size=6, max_size=6))
def test_a_batch_with_every_items_share_gives_the_full_softmax(ids):
    """So a copy of an item is not its negative, and a popular item weighs no more than another."""
    ids = np.array(ids)
    users, items, shares = unit_vectors(0, 6), unit_vectors(1, 4), np.bincount(ids)[ids] / 6
    logits = users @ items.T / 0.1
    expected = logsumexp(logits[:, np.unique(ids)], axis=1) - logits[np.arange(6), ids]
    loss = contrastive_loss(users, items[ids], ids, shares, 0.1)
    assert loss == pytest.approx(expected.mean(), abs=1e-4)


@jax.jit
def without_own_rating(users, items, deviations, features):
    descriptions = history.describe(features, items, deviations)
    sums = history.add_up(4, users, items, deviations, descriptions, 32)
    return history.summarize(sums[users] - history.terms(deviations, descriptions[items]))


@given(st.integers(0, 11), st.floats(-3, 3))
def test_a_history_says_nothing_of_the_rating_that_it_leaves_out(row, value):
    users, items = np.divmod(np.arange(12), 3)
    deviations, features = np.random.default_rng(0).normal(size=12), unit_vectors(0, 3)
    before = np.array(without_own_rating(users, items, deviations, features))
    deviations[row] = value
    after = np.array(without_own_rating(users, items, deviations, features))
    np.testing.assert_allclose(after[row], before[row], atol=1e-5)


def test_a_history_holds_the_count_and_the_shrunk_mean_of_the_others():
    users, items = np.divmod(np.arange(12), 3)
    features = unit_vectors(0, 3)
    summary = np.array(without_own_rating(users, items, np.zeros(12), features))[0]
    assert summary[0] == pytest.approx(np.log(3) / 4)
    np.testing.assert_allclose(summary[4:7], features[1:].sum(0) / 6, atol=1e-6)


@given(st.lists(st.integers(0, 4), min_size=4, max_size=4))
def test_training_rows_are_exactly_those_not_held_out(offsets):
    held = 5 * np.arange(4) + offsets
    rows = jax.jit(Validation.training_rows, static_argnums=2)(
        Validation(held.reshape(2, 2), None), np.arange(19, dtype=np.uint32), 23
    )
    np.testing.assert_array_equal(rows, np.setdiff1d(np.arange(23), held))


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e6))
def test_scaled_features_do_not_depend_on_units(offset, unit):
    x, rated = np.array([[20.0], [35], [61], [18]]), np.ones(4, bool)
    converted = x * unit + offset
    expected = np.arcsinh((x - x.mean()) / x.std())
    with jax.enable_x64(True):
        scaled = on_host(FeatureScale.apply, on_host(FeatureScale.of, converted, rated), converted)
    np.testing.assert_allclose(scaled, expected, atol=1e-3)


def test_flags_keep_their_size_and_a_category_without_ratings_is_ignored():
    x = np.array([[1.0, 0], [0, 0], [0, 0], [0, 1]])
    np.testing.assert_array_equal(on_host(FeatureScale.of, x, np.arange(4) < 3).gain, [1, 0])


def test_the_rating_scale_maps_to_the_range_of_a_cosine_and_back():
    ratings = np.array([0.0, 2.5, 10])
    scale = on_host(RatingScale.of, ratings)
    np.testing.assert_allclose(scale.to_cosine(ratings), [-1, -0.5, 1])
    np.testing.assert_allclose(scale.to_rating(scale.to_cosine(ratings)), ratings)
