"""Learnt Q-values against the exact ones of small MDPs."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import unsup_jax as uj
from tests.conformance.cases_dqn import CONFIG

pytestmark = pytest.mark.xdist_group("dqn")  # one worker compiles the shared programs
KEY, STATES = jax.random.key(0), np.eye(6)
ENV, ROVER = uj.envs.make("MarsRover-v0")


class Table(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, kernel_init=nn.initializers.zeros)(x)


SHARED = ("steps", "round_steps", "warmup_steps", "evaluations", "evaluation_episodes", "tau")
PLAIN = uj.dqn.textbook().replace(
    **{name: getattr(CONFIG, name) for name in SHARED},
    network=Table(),
    optimizer=optax.sgd,
    buffer_size=4000,
    learning_rate=0.3,
    learning_rate_decay=1.0,
    epsilon_end=1.0,
    gamma=0.5,
)
REFINED = CONFIG.replace(
    num_envs=16, every_action=True, n_step=1, prioritized=True, huber=True, gamma=0.5
)


def rover(misstep=0.0, **changes):
    return ROVER.replace(mdp=uj.envs.from_mdp(uj.mdp.mars_rover(misstep))[1].mdp, **changes)


def exact(misstep=0.0):
    return uj.mdp.solve(uj.mdp.mars_rover(misstep), gamma=0.5).q


@pytest.mark.parametrize(("misstep", "tolerance"), [(0.0, 0.1), (0.4, 2.0)])
def test_the_textbook_form_learns_the_rovers_q_table(misstep, tolerance):
    agent = uj.dqn.train(KEY, ENV, rover(misstep), PLAIN)
    np.testing.assert_allclose(uj.dqn.q_values(agent, STATES), exact(misstep), atol=tolerance)


def test_a_time_limit_bootstraps_from_the_final_observation():
    """Every episode is cut after one step. Stopping there, or at the next start, gives other Q."""
    start = np.full(6, 1 / 6, np.float32)
    agent = uj.dqn.train(KEY, ENV, rover(max_steps_in_episode=1, start=start), PLAIN)
    np.testing.assert_allclose(uj.dqn.q_values(agent, STATES), exact(), atol=0.1)


def test_every_action_is_learnt_without_exploring():
    start = np.full(6, 1 / 6, np.float32)
    config = REFINED.replace(epsilon_start=0, epsilon_end=0)
    agent = uj.dqn.train(KEY, ENV, rover(start=start), config)
    np.testing.assert_allclose(uj.dqn.q_values(agent, STATES), exact(), atol=0.5)


def test_the_size_of_the_rewards_does_not_matter():
    config, mdp = CONFIG.replace(gamma=0.5), uj.mdp.mars_rover()
    q = uj.dqn.q_values(uj.dqn.train(KEY, ENV, ROVER, config), STATES)
    for factor in (2.0**-20, 2.0**20):
        _, params = uj.envs.from_mdp(mdp.replace(rewards=mdp.rewards * factor))
        agent = uj.dqn.train(KEY, ENV, params, config)
        np.testing.assert_allclose(uj.dqn.q_values(agent, STATES) / factor, q, rtol=1e-3)


def test_1_4_and_16_environments_make_the_same_updates_with_the_same_epsilon():
    configs = [PLAIN.replace(epsilon_end=0.01), CONFIG, REFINED]
    assert [config.num_envs for config in configs] == [1, 4, 16]
    for config in configs:
        history = uj.dqn.train(KEY, ENV, ROVER, config.replace(epsilon_fraction=1)).history
        steps = np.array([2000, 4000, 6000, 8000])
        np.testing.assert_array_equal(history.steps, steps)
        np.testing.assert_array_equal(history.updates, (steps - 160) / 4)
        np.testing.assert_allclose(history.epsilon, 1 - 0.99 * steps / 8000, atol=1e-6)


def test_a_users_network_is_given_again_on_loading(tmp_path):
    agent = uj.dqn.train(KEY, ENV, ROVER, PLAIN)
    uj.save(tmp_path / "agent.uj", agent)
    with pytest.raises(ValueError, match="network="):
        uj.load(tmp_path / "agent.uj")
    loaded = uj.load(tmp_path / "agent.uj", network=Table())
    np.testing.assert_array_equal(uj.dqn.q_values(loaded, STATES), uj.dqn.q_values(agent, STATES))
