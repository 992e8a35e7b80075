"""The formulas, the buffer and the network, against answers worked out another way."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsup_jax import dqn, envs
from unsup_jax.dqn import buffer, clocks, networks, pqn, schedule, state

KEY = jax.random.key(0)


def test_epsilon_falls_in_a_line_and_stays():
    epsilon = jax.jit(dqn.epsilon_at)(np.array([0, 50, 100, 500]), 1.0, 0.01, 100)
    np.testing.assert_allclose(epsilon, [1, 0.505, 0.01, 0.01], rtol=1e-5)


@pytest.mark.parametrize("epsilon", [0.0, 0.3, 1.0])
def test_epsilon_greedy_spreads_epsilon_over_all_actions(epsilon):
    q, draws = np.tile([0.0, 2.0, 1.0], (3000, 1)), np.arange(3000) / 3000
    shares = np.bincount(jax.jit(dqn.epsilon_greedy)(q, epsilon, draws), minlength=3) / 3000
    np.testing.assert_allclose(shares, epsilon / 3 + np.array([0, 1 - epsilon, 0]), atol=1e-3)


def test_targets_on_paper():
    reward, discount = np.array([1.0, 1.0]), np.array([0.5, 0.0])
    next_q, online = np.array([[2.0, 6.0], [2.0, 6.0]]), np.array([[9.0, 3.0], [9.0, 3.0]])
    td_target = jax.jit(dqn.td_target)
    np.testing.assert_array_equal(td_target(reward, discount, next_q), [4, 1])
    np.testing.assert_array_equal(td_target(reward, discount, next_q, online), [2, 1])


def test_lambda_returns_are_weighted_n_step_returns():
    targets, reward = np.random.default_rng(0).normal(size=(2, 6))
    ended = np.arange(6) == 2
    found = jax.jit(dqn.lambda_returns)(targets, reward, ended, 0.9, 0.6)
    for first, last in [(0, 2), (1, 2), (2, 2), (3, 5), (4, 5), (5, 5)]:
        ahead = np.arange(last - first + 1)
        earned = np.r_[0, np.cumsum(0.9**ahead * reward[first + ahead])[:-1]]
        shares = 0.6**ahead * np.where(ahead < ahead[-1], 0.4, 1)
        expected = shares @ (earned + 0.9**ahead * targets[first + ahead])
        np.testing.assert_allclose(found[first], expected, rtol=1e-5)


@pytest.mark.parametrize("columns", [4, 64])
def test_the_cpus_product_has_the_gradient_of_a_product(columns):
    random = np.random.default_rng(0)
    kernel, x, cotangent = (random.normal(size=s) for s in [(2, 3), (3, columns), (2, columns)])
    gradient = jax.grad(lambda *both: (schedule.product(*both) * cotangent).sum(), (0, 1))
    of_kernel, of_x = jax.jit(gradient)(kernel, x)
    np.testing.assert_allclose(of_kernel, cotangent @ x.T, atol=1e-5)
    np.testing.assert_allclose(of_x, kernel.T @ cotangent, atol=1e-5)


def test_losses_and_soft_update_on_paper():
    errors = np.array([-3.0, 0.5])
    np.testing.assert_array_equal(dqn.td_loss(errors), [9, 0.25])
    np.testing.assert_array_equal(dqn.td_loss(errors, huber=True), [5, 0.25])
    assert dqn.soft_update({"w": 8.0}, {"w": 0.0}, 0.25) == {"w": 6.0}


RING = dqn.Config(num_envs=2, round_steps=4, buffer_size=12, n_step=3, gamma=0.5).resolved()
n_step_transitions = jax.jit(buffer.n_step_transitions)


@given(seed=st.integers(0, 1000), rounds=st.integers(1, 8))
def test_n_step_returns_stop_at_endings_and_at_the_newest_step(seed, rounds):
    random, done = np.random.default_rng(seed), 4 * rounds
    reward, ended = random.normal(size=done), random.random(done) < 0.3
    terminated = ended & (random.random(done) < 0.5)
    kept = np.arange(max(0, done - 12), done)
    step_at = np.zeros(12, int)
    step_at[kept % 12] = kept
    columns = reward[step_at, None], step_at[:, None], terminated[step_at, None]
    ring = state.Steps(step_at, step_at, ended[step_at], *columns)

    got = np.hstack(n_step_transitions(ring, np.arange(12), done, RING)[2:])
    for first in kept:
        path = [first]
        while len(path) < 3 and not ended[path[-1]] and path[-1] + 2 < done:
            path.append(path[-1] + 2)
        total = sum(0.5**i * reward[step] for i, step in enumerate(path))
        discount = 0 if terminated[path[-1]] else 0.5 ** len(path)
        np.testing.assert_allclose(got[first % 12], [total, discount, path[-1]], atol=1e-5)


def test_rows_are_drawn_by_priority_and_weighted_against_it():
    config = dqn.Config(buffer_size=128, batch_size=4096, importance_exponent=1).resolved()
    priorities = np.r_[np.arange(1, 65) % 7 + 1, np.zeros(64)].astype(np.float32)
    rows, importance = jax.jit(buffer.sample)(KEY, priorities, 64, 0.0, config)
    shares = np.bincount(rows, minlength=128) / len(rows)
    np.testing.assert_allclose(shares, priorities / priorities.sum(), rtol=0.2)
    np.testing.assert_allclose(np.bincount(rows, importance) / len(rows), 1 / 64, rtol=0.2)


def fitted_scales(batches):
    scales = dqn.Scales.unit(batches.shape[2:], normalize=True, categories=0)
    for number, batch in enumerate(batches):
        scales = including(scales, batch, 1 / (number + 1))
    return scales


including, encode = jax.jit(dqn.Scales.including), jax.jit(dqn.Scales.encode)


def test_scales_follow_all_observations_and_keep_the_unit_unless_it_is_outgrown():
    rows = np.random.default_rng(0).normal([5, 0, 7], [1e-3, 100, 0], (3, 8, 3))
    scales = fitted_scales(rows)
    encoded = np.asarray(encode(scales, rows.reshape(-1, 3)))
    np.testing.assert_allclose(encoded.mean(0), 0, atol=0.02)
    np.testing.assert_allclose(encoded.std(0), [1, 1, 0], atol=0.06)
    for largest, learning in [(2.0, False), (-5.0, False), (9.0, True)]:
        scales = jax.jit(dqn.Scales.including_returns)(scales, largest, learning)
    assert (scales.value, scales.largest_return) == (5, 9)
    assert jax.jit(dqn.Scales.including_returns)(scales, 1e4, True).value == 1e4


@given(rare=st.integers(1, 30), unit=st.sampled_from([1e-3, -1.0, 1e4]), usual=st.integers(0, 3))
def test_rare_readings_stay_apart_however_rare(rare, unit, usual):
    readings = np.zeros(30_000)
    readings[np.random.default_rng(rare).choice(30_000, (2, rare), replace=False)] = [[1], [2]]
    scales = fitted_scales(unit * (usual + readings.reshape(3, -1, 1)))
    encoded = encode(scales, unit * (usual + np.arange(3.0)[:, None]))[:, 0]
    np.testing.assert_allclose(np.abs(encoded), [0, 2.5, 5], atol=0.05)


@pytest.mark.parametrize(
    ("second", "terminates"),
    [([1, 2, 3], True), ([-1, -2, -3], True), ([1, 2, 2], False), ([1, 0, 1], False)],
    ids=["time", "time left", "beyond at one cut only", "phase"],
)
def test_a_time_limit_terminates_only_where_the_observation_shows_it(second, terminates):
    """Two episodes of three steps. The first feature is noise, and the second may be a clock."""
    first = np.sign(second[0]) * np.arange(1, 4) if second[1] else second
    seen = np.stack([np.tile([[0], [9], [4], [5]], 2), np.c_[[0, *first], [0, *second]]], -1)
    ended, never = np.tile([[False], [False], [True]], 2), np.zeros((3, 2, 1), bool)
    steps = state.Steps(seen[:-1], None, ended, None, seen[1:, :, None], never)
    scales = fitted_scales(seen[:-1])
    steps, _ = jax.jit(clocks.end_at_limits)(steps, scales, clocks.candidates(scales))
    np.testing.assert_array_equal(steps.terminated[..., 0], ended & terminates)


@pytest.mark.parametrize("shape", [(6, 4), (7, 1)])
def test_a_pass_of_pqn_takes_each_step_once(shape):
    rows = np.ravel(jax.jit(pqn._shuffled, static_argnums=1)(KEY, shape)).tolist()
    assert rows != sorted(rows) == list(range(np.prod(shape)))


def test_pixels_are_mapped_to_0_and_1_however_few_are_lit():
    lit = np.random.default_rng(0).random((2, 50, 4, 4, 3)) < [0.01, 0.5, 0]
    images = lit * np.array([1.0, 255.0, 1.0]) + [0, -20, 0]
    np.testing.assert_allclose(encode(fitted_scales(images), images), lit, atol=1e-6)


@pytest.mark.parametrize(("shape", "stride"), [((2, 5, 4, 3), 1), ((2, 22, 25, 3), 2)])
def test_the_image_network_is_a_convolution(shape, stride):
    random, network = np.random.default_rng(0), networks.QNetwork(2, (), (4,), dueling=False)
    images = random.normal(size=shape).astype(np.float32)
    layout = jax.eval_shape(network.init, KEY, images)
    weights = jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype(np.float32), layout)
    first, last = weights["params"].values()

    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (1, 2))
    kernel = first["kernel"].reshape(4, 3, 3, 3)
    maps = np.einsum("bhwcyx,oxyc->bowh", windows[:, ::stride, ::stride], kernel)
    features = np.maximum(maps + first["bias"][..., None], 0).reshape(2, -1)
    expected = features @ last["kernel"].T + last["bias"].T
    np.testing.assert_allclose(jax.jit(network.apply)(weights, images), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.0}, "gamma must be at least 0 and below 1"),
        ({"gamma": -0.1}, "gamma"),
        ({"gamma": float("nan")}, "gamma"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 10**10}, "steps must be between"),
        ({"hidden": (64, 0)}, "each width in hidden"),
        ({"tau": 2}, "tau must be between 0 and 1"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"every_action": True}, "needs n_step=1"),
        ({"method": "ppo"}, "method must be one of dqn, pqn"),
        ({"method": "pqn", "prioritized": True}, "prioritized needs replay"),
        ({"loss": "huber"}, "loss must be a function"),
        ({"optimizer": optax.adam(1), "learning_rate": 1e-3}, "learning_rate has no effect"),
        ({"optimizer": optax.adam(1), "learning_rate_decay": 0.9}, "decay has no effect"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        dqn.Config(**options).resolved()


def test_options_may_be_written_as_people_do():
    config = dqn.Config(steps=1e5, hidden=[32, 8], channels=4, tau=1).resolved()
    assert (config.steps, config.hidden, config.channels) == (100_000, (32, 8), (4,))
    assert isinstance(config.steps, int) and config.tau.dtype == np.float32


def test_a_ready_made_optimizer_displaces_a_presets_rate_and_refuses_a_swept_one():
    ready = optax.adam(1e-3)
    for config in (dqn.Config(optimizer=ready), dqn.preset("Acrobot-v1").replace(optimizer=ready)):
        assert config.resolved().learning_rate is config.resolved().learning_rate_decay is None
        assert config.replace(optimizer=None).resolved().learning_rate == np.float32(1e-3)
        for change in (
            lambda rate, base=config: base.replace(learning_rate=rate),
            lambda rate: dqn.Config(learning_rate=rate).replace(optimizer=ready),
        ):
            with pytest.raises(ValueError, match="learning_rate has no effect"):
                jax.eval_shape(lambda rate, change=change: change(rate).resolved(), 0.1)


def test_any_small_image_environment_gets_pqn():
    for env in (
        "Asterix-MinAtar",
        "Seaquest-MinAtar",
        envs.make("FourRooms-misc", use_visual_obs=True)[0],
    ):
        assert dqn.preset(env) == dqn.preset("Breakout-MinAtar")
        assert (dqn.preset(env).method, dqn.preset(env, "dqn").method) == ("pqn", "dqn")
    assert dqn.preset("no such id") == dqn.preset("Pendulum-v1") == dqn.Config()
