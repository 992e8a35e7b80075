"""Stepping two towers, going on from a model, id vectors, and a user's own towers and loss."""

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx

import unsup_jax as uj
from tests.two_tower.test_fit import (
    CONFIG,
    EVERY_ITEM,
    EVERY_USER,
    ITEM_FEATURES,
    ITEMS,
    KEY,
    TRUTH,
    USER_FEATURES,
    USERS,
    VALUES,
    WARM_ITEMS,
    error,
    fit,
)
from unsup_jax import two_tower

pytestmark = pytest.mark.xdist_group("two-tower")

DATA = uj.Ratings.from_arrays(USERS, ITEMS, VALUES), USER_FEATURES, ITEM_FEATURES


def everything(model):
    return two_tower.predict(model, EVERY_USER, EVERY_ITEM)


def test_fit_is_the_algorithm_that_one_runs_or_steps_by_hand():
    algorithm = two_tower.algorithm(CONFIG)
    first = uj.run(algorithm, KEY, DATA, steps=5)
    run = uj.run(algorithm, KEY, DATA, steps=CONFIG.horizon(len(USERS)) - 5, start=first)
    fitted = fit(steps=int(run.steps))
    np.testing.assert_allclose(everything(run.model), everything(fitted), atol=1e-3)
    assert run.loss == pytest.approx(fitted.metrics["validation_loss"], 1e-3)

    state, losses = algorithm.init(KEY, DATA), []
    for key in jax.random.split(KEY, 60):
        state, info = algorithm.step(key, state, DATA)
        losses.append(info["loss"])
    assert losses[-1] < losses[0] / 4
    assert error(everything(algorithm.result(state, DATA)), TRUTH) < 0.5 * TRUTH.std()


def test_a_fit_goes_on_from_an_earlier_model_with_its_scaling():
    earlier = fit()
    later = fit(start=earlier, learning_rate=0.0, item_features=ITEM_FEATURES * [1, 1, 5])
    np.testing.assert_allclose(everything(later), everything(earlier), atol=1e-4)
    with pytest.raises(ValueError, match="start has rank 8"):
        fit(start=earlier, rank=4)


def test_id_vectors_learn_a_taste_that_no_feature_describes_and_cost_new_items_nothing():
    random = np.random.default_rng(1)
    truth = TRUTH + 0.4 * random.normal(size=(200, 3)) @ random.normal(size=(3, 100))
    values = truth[USERS, ITEMS] + VALUES - TRUTH[USERS, ITEMS]
    unrated = np.ones(truth.shape, bool)
    unrated[USERS, ITEMS] = False
    plain, with_ids = fit(values), fit(values, id_rank=4)
    warm, cold = np.s_[:160, :40], np.s_[:, WARM_ITEMS:]
    errors = [(everything(model) - truth) for model in (plain, with_ids)]
    without, with_them = (error(each[warm][unrated[warm]], 0) for each in errors)
    assert with_them < without / 2
    assert error(errors[1][cold], 0) < error(errors[0][cold], 0) + 0.02

    grown = two_tower.add_items(with_ids, ITEM_FEATURES[-1:])
    np.testing.assert_allclose(grown.items.vectors[100], grown.items.vectors[99], atol=1e-5)
    assert two_tower.similar(grown, 100, 1).scores == pytest.approx(1, abs=1e-5)
    again = fit(values, id_rank=4, start=with_ids, steps=20, learning_rate=0.0)
    assert error((everything(again) - truth)[warm][unrated[warm]], 0) < 0.4


def test_own_towers_loss_and_optimiser_train_and_are_saved(tmp_path):
    """A pinball loss finds a quantile, in the ratings' own units."""
    towers = {
        "user_tower": nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(6)]),
        "item_tower": nnx.Linear(3, 6, rngs=nnx.Rngs(0)),
    }

    def pinball(prediction, value):
        return jax.numpy.maximum(0.9 * (value - prediction), 0.1 * (prediction - value))

    model = fit(**towers, loss=pinball, use_history=False, members=1, optimizer=optax.adam)
    assert model.items.vectors.shape == (100, 6)
    assert np.mean(two_tower.predict(model, USERS, ITEMS) > VALUES) == pytest.approx(0.9, abs=0.05)
    assert everything(model).std() > 0.7 * TRUTH.std()

    uj.save(tmp_path / "model.uj", model)
    grown = two_tower.add_items(uj.load(tmp_path / "model.uj", network=towers), ITEM_FEATURES[:1])
    np.testing.assert_allclose(two_tower.predict(grown, 0, 100), everything(model)[0, 0], 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"user_tower": nn.Dense(3), "item_tower": nn.Dense(4)}, "one length"),
        ({"user_tower": nnx.Linear(2, 3, rngs=nnx.Rngs(0))}, "user_tower must take a row of 14"),
        ({"item_tower": np.tanh}, "flax module"),
        ({"loss": lambda prediction, value: prediction[None]}, "one number"),
    ],
)
def test_a_part_that_does_not_fit_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


def test_the_default_steps_and_rounds_grow_with_the_ratings():
    config = two_tower.Config()
    assert config.most_steps(1000) == 5000
    assert config.most_steps(10**7) * config.batch_size == pytest.approx(50 * 10**7, 0.01)
    assert config.patience * config.rounds(10**7)[1] * config.batch_size > 0.8 * 10**7
