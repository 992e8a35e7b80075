import jax
import numpy as np
import pytest

import unsup_jax as uj

pytestmark = pytest.mark.xdist_group("envs")  # one worker compiles the shared programs
KEY = jax.random.key(0)


def test_a_terminal_state_pays_on_one_last_step():
    env, params = uj.envs.from_mdp(uj.mdp.mars_rover(), start=4)
    _, state = env.reset(KEY, params)
    observation, state, reward, terminated, *_ = env.step(KEY, state, 1, params)
    assert (observation.argmax(), reward, terminated) == (5, 0, False)
    observation, state, reward, terminated, *_ = env.step(KEY, state, 0, params)
    assert (observation.argmax(), reward, terminated) == (4, 40, True)


def test_missteps_happen_as_often_as_the_parameters_say():
    env, params = uj.envs.from_mdp(uj.mdp.mars_rover(), start=2)
    state, keys = env.reset(KEY, params)[1], jax.random.split(KEY, 4000)

    def arrivals(misstep):
        swept = params.replace(mdp=uj.mdp.mars_rover(misstep))
        return jax.vmap(lambda key: env.step(key, state, 0, swept)[0])(keys).mean(axis=0)

    shares = jax.jit(jax.vmap(arrivals))(np.array([0.1, 0.4]))
    np.testing.assert_allclose(shares, [[0, 0.9, 0, 0.1, 0, 0], [0, 0.6, 0, 0.4, 0, 0]], atol=0.03)


def test_an_unavailable_action_is_refused():
    rover = uj.mdp.mars_rover()
    rewards = np.broadcast_to(np.reshape(rover.rewards, (6, -1)), (6, 2)).copy()
    rewards[2, 1] = -np.inf
    with pytest.raises(ValueError, match="no unavailable actions"):
        uj.envs.from_mdp(rover.replace(rewards=rewards))
