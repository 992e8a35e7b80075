"""Making again the environment that an agent was trained in."""

from types import SimpleNamespace

import gymnasium
import gymnax
import pytest
from gymnax.environments.classic_control import CartPole

import unsup_jax as uj
from unsup_jax.envs.descriptions import describe


@pytest.fixture
def remade(tmp_path):
    def through_a_file(env, params):
        uj.save(tmp_path / "env.uj", describe(env, params))
        saved = uj.load(tmp_path / "env.uj")
        return uj.envs.remake(SimpleNamespace(environment="it", trained_in=saved))

    return through_a_file


@pytest.mark.parametrize("make", [uj.envs.make, gymnax.make])
def test_options_and_parameters_come_back(remade, make):
    env, params = make("Catch-bsuite", rows=7)
    env, params = remade(env, params.replace(max_steps_in_episode=3))
    assert (env.rows, params.max_steps_in_episode) == (7, 3)


def test_gymnasiums_options_come_back(remade):
    lake = gymnasium.make("FrozenLake-v1", desc=["SF", "FG"], max_episode_steps=9)
    env, params = remade(lake, None)
    assert (env.observation_space.n, env.spec.max_episode_steps, params) == (4, 9, None)


def test_an_environment_that_its_id_does_not_make_is_refused(remade):
    class Windy(CartPole):
        pass

    for env, params in [
        (Windy(), Windy().default_params),
        gymnax.make("FrozenLake-misc", map_name="8x8"),
        (gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5), None),
    ]:
        with pytest.raises(ValueError, match="altered"):
            remade(env, params)
