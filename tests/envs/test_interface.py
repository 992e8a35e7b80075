import subprocess
import sys

import jax
import numpy as np
import pytest
from gymnax.environments.environment import Environment

import unsup_jax as uj

pytestmark = pytest.mark.xdist_group("envs")  # one worker compiles the shared programs
SIZES = {
    "LunarLander-v3": (8, 4),
    "Truck-v0": (6, 9),
    "Helicopter-v0": (12, 9),
    "MarsRover-v0": (6, 2),
}
KEY = jax.random.key(0)


@pytest.mark.parametrize("env_id", SIZES)
def test_it_is_a_gymnax_environment(env_id):
    env, params = uj.envs.make(env_id)
    observation, state = env.reset(KEY, params)
    assert isinstance(env, Environment)
    assert env.name == env_id
    assert (*env.observation_space(params).shape, env.action_space(params).n) == SIZES[env_id]
    assert env.observation_space(params).contains(observation)
    assert set(env.state_space(params).spaces) == set(vars(state))

    last, fresh, _, terminated, truncated, info = env.step(
        KEY, state, 1, params.replace(max_steps_in_episode=1)
    )
    assert truncated
    assert not terminated
    assert fresh.time == 0
    assert info["final_observation"].shape == last.shape


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("env_id", SIZES)
def test_it_scans_and_lowers_for_accelerators_with_traced_parameters(env_id, x64):
    env, params = uj.envs.make(env_id)

    def run(key, params):
        def step(state, _):
            return env.step(key, state, 0, params)[1:3]

        return jax.lax.scan(step, env.reset(key, params)[1], length=3)[1]

    with jax.enable_x64(x64):
        exported = jax.export.export(jax.jit(run), platforms=["cuda", "tpu"])(KEY, params)
    assert "callback" not in exported.mlir_module()


def test_a_second_make_compiles_nothing(compilations):
    env, params = uj.envs.make("CartPole-v1")
    env.reset(KEY, params)
    with compilations() as seen:
        env, params = uj.envs.make("CartPole-v1")
        env.reset(KEY, params)
    assert seen == []


def test_an_environment_first_made_under_jit_works_outside_it():
    jax.jit(lambda: uj.envs.make("Breakout-MinAtar")[0].num_actions)()
    env, _ = uj.envs.make("Breakout-MinAtar")
    assert np.asarray(env.action_set).shape == (3,)


def test_options_reach_the_constructor():
    env, params = uj.envs.make("DeepSea-bsuite", size=5)
    assert env.observation_space(params).shape == (5, 5)


@pytest.mark.parametrize(
    ("env_id", "hint"),
    [("lunarlander", "did you mean LunarLander-v3"), ("?", "try .*Truck-v0.*CartPole-v1")],
)
def test_an_unknown_id_gets_a_hint(env_id, hint):
    with pytest.raises(ValueError, match=hint):
        uj.envs.make(env_id)


def test_gymnax_is_imported_late():
    code = "import sys, unsup_jax.envs, unsup_jax.mdp; sys.exit('gymnax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
