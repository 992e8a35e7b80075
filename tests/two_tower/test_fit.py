import jax
import numpy as np
import optax
import pytest

import unsup_jax as uj
from unsup_jax import two_tower

pytestmark = pytest.mark.xdist_group("two-tower")  # so that its fits compile in one worker

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
WARM_USERS, WARM_ITEMS = 160, 80

# Older users like later films, and members like action. The last item column is a category that
# only the last, unrated item has.
AGE, MEMBER = RANDOM.uniform(15, 75, 200), RANDOM.random(200) < 0.5
YEAR, ACTION = RANDOM.uniform(1950, 2020, 100), RANDOM.random(100) < 0.5
USER_FEATURES = np.column_stack([AGE, MEMBER])
ITEM_FEATURES = np.column_stack([YEAR, ACTION, np.arange(100) == 99])
TRUTH = 3 + np.outer((AGE - 45) / 30, (YEAR - 1985) / 35) + np.outer(MEMBER - 0.5, 2 * ACTION - 1)
SHARES = np.linspace(0.7, 0.05, WARM_ITEMS)
USERS, ITEMS = np.nonzero(RANDOM.random((WARM_USERS, WARM_ITEMS)) < SHARES)
VALUES = TRUTH[USERS, ITEMS] + 0.2 * RANDOM.normal(size=len(USERS))
CONFIG = two_tower.Config(hidden=(16,), rank=8, steps=1500, batch_size=128, learning_rate=0.01)
EVERY_USER, EVERY_ITEM = np.arange(200)[:, None], np.arange(100)


def fit(values=VALUES, user_features=USER_FEATURES, item_features=ITEM_FEATURES, **options):
    ratings = uj.Ratings.from_arrays(USERS, ITEMS, values)
    return two_tower.fit(KEY, ratings, user_features, item_features, CONFIG, **options)


def error(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


@pytest.fixture(scope="module")
def model():
    return fit()


def test_users_and_items_without_ratings_are_scored_from_their_features(model):
    predicted = two_tower.predict(model, EVERY_USER, EVERY_ITEM)
    for cold in (np.s_[WARM_USERS:], np.s_[:, WARM_ITEMS:], np.s_[WARM_USERS:, WARM_ITEMS:]):
        assert error(predicted[cold], TRUTH[cold]) < 0.25 * TRUTH.std()


def test_a_prediction_is_a_cosine_of_unit_vectors_mapped_to_the_scale(model):
    users, items = np.array(model.users.vectors), np.array(model.items.vectors)
    np.testing.assert_allclose(np.linalg.norm(np.vstack([users, items]), axis=1), 1, atol=1e-5)
    expected = np.interp(users @ items.T, [-1, 1], [VALUES.min(), VALUES.max()])
    np.testing.assert_allclose(
        two_tower.predict(model, EVERY_USER, EVERY_ITEM), expected, atol=1e-4
    )


def test_rows_added_after_loading_are_scaled_as_in_training(model, tmp_path):
    uj.save(tmp_path / "model.uj", model)
    loaded = uj.load(tmp_path / "model.uj")
    users = two_tower.add_users(loaded, [USER_FEATURES[-1], [0, 0], [1e30, 1]]).users.vectors
    np.testing.assert_allclose(users[200], users[199], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(users[200:], axis=1), 1, atol=1e-5)
    items = two_tower.add_items(loaded, [[YEAR[99], ACTION[99], 0]]).items.vectors
    np.testing.assert_allclose(items[100], items[99], atol=1e-5)


def test_a_far_origin_changes_nothing(model):
    shifted = fit(item_features=ITEM_FEATURES + np.array([1.7e9, 0, 0]))
    predictions = [two_tower.predict(m, EVERY_USER, EVERY_ITEM) for m in (model, shifted)]
    assert error(*predictions) < 0.05


@pytest.mark.parametrize(("column", "value"), [(0, 999_999), (1, -1e30)])
def test_a_gross_value_in_a_feature_spoils_no_other_item(model, column, value):
    features = ITEM_FEATURES.copy()
    features[3, column] = value
    cold = [
        error(two_tower.predict(m, EVERY_USER, EVERY_ITEM[WARM_ITEMS:]), TRUTH[:, WARM_ITEMS:])
        for m in (model, fit(item_features=features))
    ]
    assert cold[1] < cold[0] + 0.03


def test_history_stands_in_for_features_that_say_nothing():
    model = fit(user_features=np.zeros((200, 2)))
    warm = two_tower.predict(model, EVERY_USER[:WARM_USERS], EVERY_ITEM[WARM_ITEMS:])
    assert error(warm, TRUTH[:WARM_USERS, WARM_ITEMS:]) < 0.45 * TRUTH.std()
    newcomers = [two_tower.fold_in(model, np.arange(20), TRUTH[u, :20]) for u in range(180, 200)]
    predicted = np.array([two_tower.predict(new, 0, EVERY_ITEM[20:]) for new in newcomers])
    assert error(predicted, TRUTH[180:, 20:]) < 0.5 * TRUTH.std()
    assert two_tower.recommend(newcomers[0], 0, 100).items.min() == 20


def test_on_pure_noise_training_stops_early_and_learns_nothing():
    noise = np.random.default_rng(1).normal(size=len(USERS))
    model = fit(noise)
    assert model.converged and np.isnan(model.history[:, -1]).all()
    assert two_tower.predict(model, USERS, ITEMS).std() < 0.2


def test_lists_are_the_best_unseen_items_and_run_short(model):
    scores = two_tower.predict(model, 3, EVERY_ITEM)
    unseen = [item for item in np.argsort(-scores) if item not in ITEMS[USERS == 3]]
    assert two_tower.recommend(model, 3, 500, popularity=0).items.tolist() == unseen


def test_default_lists_lean_to_items_that_many_rated(model):
    default, plain = (
        two_tower.recommend(model, np.arange(200), 100, popularity=p) for p in (None, 0)
    )
    counts = model.items.counts
    assert counts[default.items[:, :5]].mean() > 1.1 * counts[plain.items[:, :5]].mean()


def test_similar_items_share_features(model):
    neighbours = two_tower.similar(model, EVERY_ITEM, 100).items[:, 0]
    assert (neighbours != EVERY_ITEM).all() and (ACTION[neighbours] == ACTION).all()
    assert np.abs(YEAR[neighbours] - YEAR).mean() < 4


def test_an_index_out_of_range_never_gets_another_row(model):
    with pytest.raises(ValueError, match="index 200"):
        two_tower.predict(model, 200, 0)
    strangers = np.array([200, -1])
    assert np.isnan(jax.jit(two_tower.predict)(model, strangers, 0)).all()
    average = two_tower.add_users(model, USER_FEATURES[:WARM_USERS].mean(0, keepdims=True))
    cosine = average.users.vectors[200] @ np.array(model.items.vectors)[0]
    predicted = two_tower.predict(model, strangers, 0, fallback=True)
    np.testing.assert_allclose(predicted, model.rating_scale.to_rating(cosine), atol=1e-4)


def test_new_numbers_of_rows_and_ratings_compile_nothing(model, compilations):
    def serve(count):
        grown = two_tower.add_users(model, USER_FEATURES[:count])
        grown, indices = two_tower.add_items(grown, ITEM_FEATURES[:count]), np.arange(count)
        two_tower.predict(grown, indices, indices), two_tower.similar(grown, indices, count)
        two_tower.recommend(grown, indices, count)
        two_tower.recommend(two_tower.fold_in(grown, indices), 0)
        return two_tower.predict(model, np.arange(140_000 + count) % 200, 0)[:200]

    large = serve(3)
    with compilations() as seen:
        serve(1), serve(77)
    assert seen == []
    np.testing.assert_allclose(large, two_tower.predict(model, np.arange(200), 0), 1e-5)


def test_contrastive_training_learns_popularity_instead_of_penalising_it():
    ones, optimizer = np.ones(len(USERS)), optax.flatten(optax.rmsprop(3e-3))
    model = fit(ones, loss="contrastive", learning_rate=None, optimizer=optimizer)
    logits = two_tower.predict(model, EVERY_USER[WARM_USERS:], EVERY_ITEM[:WARM_ITEMS]) / 0.1
    slope = np.polyfit(np.log(SHARES), logits.mean(0), 1)[0]
    assert 0.7 < slope < 1.3


def test_progress_counts_up_to_the_end():
    calls = []
    fit(patience=1, progress=lambda done, total: calls.append((done, total)))
    assert calls == sorted(calls) and calls[-1][0] == calls[-1][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": np.ones(len(USERS))}, "every rating is 1.*contrastive"),
        ({"user_features": USER_FEATURES[:10]}, "user_features has 10 rows.*160 users"),
        ({"item_features": ITEM_FEATURES * np.nan}, "item_features holds NaN at row 0"),
        ({"user_features": None, "use_history": False}, "user_features must be given"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"hidden": (0,)}, "hidden must be"),
        ({"optimizer": optax.adam(1e-3)}, "learning_rate has no effect"),
        ({"learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**arguments)


def test_a_job_too_large_is_refused_at_once():
    with pytest.raises(MemoryError, match="GB"):
        fit(hidden=(10**10,))
