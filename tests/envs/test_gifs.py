import jax
import pytest
from PIL import Image

import unsup_jax as uj
from unsup_jax.plot.episodes import MOST_FRAMES
from unsup_jax.plot.scenes import Moment, scene_for

pytestmark = pytest.mark.xdist_group("envs")  # one worker compiles the shared programs
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "env_id",
    ["LunarLander-v3", "Truck-v0", "Helicopter-v0", "CartPole-v1", "Acrobot-v1", "Catch-bsuite"],
)
def test_the_picture_shows_the_state(env_id):
    (env, params), (paint, _) = uj.envs.make(env_id), scene_for(env_id)
    starts = [jax.device_get(env.reset(jax.random.key(seed), params)) for seed in (0, 1)]
    first, again, other = (paint(Moment(*starts[i], 2), params).image for i in (0, 0, 1))
    assert first == again
    assert first != other


def test_one_episode_is_played_and_no_more(tmp_path):
    env, params = uj.envs.from_mdp(uj.mdp.mars_rover(), start=3)
    assert uj.plot.save_gif(tmp_path / "rover.gif", KEY, env, params, lambda observation: 0) == 100
    with Image.open(tmp_path / "rover.gif") as gif:
        assert gif.n_frames == 4


def test_a_long_episode_plays_faster(tmp_path):
    env, params = uj.envs.make("MountainCar-v0")
    params = params.replace(max_steps_in_episode=650)
    assert uj.plot.save_gif(tmp_path / "car.gif", KEY, env, params, lambda observation: 0) == -650
    with Image.open(tmp_path / "car.gif") as gif:
        assert MOST_FRAMES / 2 < gif.n_frames <= MOST_FRAMES + 1
