import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import unsup_jax as uj
from experiments.vehicles import RANDOM, VEHICLES, blind_goal_rate
from unsup_jax.envs.helicopter import mast

pytestmark = pytest.mark.xdist_group("envs")  # one worker compiles the shared programs
KEY = jax.random.key(0)


def hold(env, state, action, params, steps):
    def step(state, key):
        observation, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return state, (observation, reward, terminated)

    return jax.lax.scan(step, state, jax.random.split(KEY, steps))[1]


def at_rest(env, **fields):
    return jax.tree.map(np.zeros_like, env.reset(KEY)[1]).replace(**fields)


@pytest.mark.parametrize("env_id", VEHICLES)
def test_random_and_constant_policies_rarely_reach_the_goal(env_id):
    env, _ = uj.envs.make(env_id)
    assert max(blind_goal_rate(env, action) for action in [RANDOM, *range(env.num_actions)]) < 0.05


def test_the_truck_settles_to_its_top_speed_and_turning_circle():
    env, params = uj.envs.make("Truck-v0")
    ahead, ahead_left = 7, 8
    straight, *_ = hold(env, at_rest(env), ahead, params, 150)
    np.testing.assert_allclose(straight[-1, 1:], [0, 0, 1.5 / 0.3, 0, 0], atol=1e-3)
    turning, *_ = hold(env, at_rest(env), ahead_left, params.replace(acceleration=0.15), 150)
    radius = np.hypot(*turning[-1, 3:5]) / turning[-1, 5]
    assert radius == pytest.approx(params.wheelbase / np.tan(params.steering_lock), rel=0.01)


@pytest.mark.parametrize(
    ("pose", "speed", "ending"),
    [
        ([0.5, 0.5, 0.1], 0.2, 100),
        ([0.0, 0.0, 0.5], 0.0, None),
        ([0.0, 0.0, 0.0], 2.0, None),
        ([24.9, 0.0, 0.0], 2.0, -100),
    ],
    ids=["parked", "askew", "too fast", "fence"],
)
def test_the_trucks_endings(pose, speed, ending):
    env, params = uj.envs.make("Truck-v0")
    state = at_rest(env, pose=np.float32(pose), velocity=np.float32([speed, 0, 0]))
    _, _, reward, terminated, *_ = env.step(KEY, state, 4, params)
    assert (reward if terminated else None) == ending


@given(st.tuples(*[st.floats(-3, 3)] * 3))
def test_the_mast_is_the_rotated_vertical(attitude):
    expected = Rotation.from_euler("xyz", attitude).apply([0, 0, 1])
    np.testing.assert_allclose(mast(np.array(attitude)), expected, atol=1e-6)


def test_the_helicopter_must_stay_at_the_point():
    env, params = uj.envs.make("Helicopter-v0")
    _, rewards, terminated = hold(env, at_rest(env), 0, params.replace(gust=0.0), 10)
    assert terminated.tolist() == [False] * 9 + [True]
    assert rewards[-1] == 100


def test_the_helicopter_sinks_to_the_ground_on_low_collective():
    env, params = uj.envs.make("Helicopter-v0")
    observations, rewards, terminated = hold(env, at_rest(env), 2, params.replace(gust=0.0), 25)
    end = terminated.argmax()
    assert observations[end, 2] < -params.altitude < observations[end - 1, 2]
    assert rewards[end] == -100
