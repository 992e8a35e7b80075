"""Learnt Q-values against the exact ones of small MDPs."""

from functools import partial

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


def test_a_time_limit_that_the_observation_shows_ends_the_return():
    """Both actions go right, so the state tells the time. Each of three steps pays 1."""
    ahead = np.tile(np.minimum(np.arange(1, 7), 5)[:, None, None], (1, 2, 2))
    mdp = uj.mdp.sparse(ahead, np.full(ahead.shape, 0.5), np.ones(6))
    params = uj.envs.from_mdp(mdp, start=1)[1].replace(max_steps_in_episode=3)
    agent = uj.dqn.train(KEY, ENV, params, CONFIG.replace(gamma=0.99))
    q = uj.dqn.q_values(agent, STATES[1:4]).max(1)
    np.testing.assert_allclose(q, [1 + 0.99 + 0.99**2, 1.99, 1], atol=0.01)


def test_the_score_is_not_the_luckiest_evaluation():
    """A network that does not learn is evaluated alike each time, and then in other episodes."""
    params = uj.envs.from_mdp(uj.mdp.mars_rover(0.5, np.sqrt(np.arange(6))))[1]
    agent = uj.dqn.train(KEY, ENV, params, CONFIG.replace(learning_rate=0))
    assert agent.metrics["score"] == agent.score
    assert agent.score not in agent.history.evaluation_return


def test_a_run_that_diverges_says_so_even_if_its_numbers_stay_finite():
    agent = uj.dqn.train(KEY, ENV, ROVER, CONFIG.replace(learning_rate=300))
    assert np.isfinite(agent.history.loss).all()
    assert agent.diverged and agent.failed and np.isnan(agent.score)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(agent.weights))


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


@pytest.mark.parametrize("limit", [1, 100])
def test_pqn_without_traces_learns_the_q_table_whatever_the_time_limit(limit, tmp_path):
    params = rover(max_steps_in_episode=limit, start=np.full(6, 1 / 6, np.float32))
    config = PLAIN.replace(method="pqn", num_envs=4, trace_decay=0, warmup_steps=0)
    save = partial(uj.save, tmp_path / "run.uj")
    uj.dqn.train(KEY, ENV, params, config, checkpoint=save)
    agent = uj.dqn.train(KEY, ENV, params, config, resume=uj.load(tmp_path / "run.uj")).final
    np.testing.assert_allclose(uj.dqn.q_values(agent, STATES), exact(), atol=0.1)
    # With λ = 1 and whole episodes, Q is near that of the random policy, which is lower.
    sampled = uj.dqn.train(KEY, ENV, params, config.replace(trace_decay=1)).final
    assert (uj.dqn.q_values(sampled, STATES)[2, 0] < 22) == (limit > 1)


def recordings(misstep=0.0, count=4000):
    random = np.random.default_rng(0)
    state, action = random.integers(6, size=count), random.integers(2, size=count)
    move = np.where(random.random(count) < misstep, -1, 1) * (2 * action - 1)
    return {
        "observation": state,
        "action": action,
        "reward": np.array([100, 0, 0, 0, 0, 40])[state],
        "next_observation": np.clip(state + move, 0, 5),
        "terminated": state % 5 == 0,
    }


OFFLINE = CONFIG.replace(gamma=0.5, learning_rate_decay=1)


@pytest.mark.parametrize(("misstep", "tolerance"), [(0.0, 0.1), (0.4, 2.5)])
def test_recorded_transitions_give_the_q_table(misstep, tolerance):
    agent = uj.dqn.fit(KEY, recordings(misstep), OFFLINE)
    np.testing.assert_allclose(uj.dqn.q_values(agent, range(6)), exact(misstep), atol=tolerance)
    assert not agent.failed and np.isfinite(agent.metrics["loss"])


def test_a_start_is_continued_and_not_replaced():
    first = uj.dqn.fit(KEY, recordings(), OFFLINE)
    kept = uj.dqn.fit(KEY, recordings(0.4), OFFLINE.replace(learning_rate=0), start=first)
    np.testing.assert_array_equal(*(uj.dqn.q_values(each, range(6)) for each in (kept, first)))
    tuned = uj.dqn.fit(KEY, recordings(0.4), start=first)
    np.testing.assert_allclose(uj.dqn.q_values(tuned, range(6)), exact(0.4), atol=2.5)
    traced = jax.eval_shape(lambda key: uj.dqn.fit(key, recordings(), start=first), KEY)
    assert traced.config.hidden == OFFLINE.hidden
    with pytest.raises(ValueError, match="start has another network"):
        uj.dqn.fit(KEY, recordings(), OFFLINE.replace(hidden=(3,)), start=first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.zeros((4000, 1))}, r"reward must have shape \(4000,\)"),
        ({"reward": np.full(4000, np.nan)}, "reward holds NaN at row 0"),
        ({"action": np.full(4000, 0.5)}, "not a whole-number index"),
        ({"terminated": np.full(4000, 0.99)}, "terminated holds"),
    ],
)
def test_faulty_recordings_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        uj.dqn.fit(KEY, recordings() | change)
    with pytest.raises(ValueError, match="it lacks observation"):
        uj.dqn.fit(KEY, change)


def test_a_users_network_is_given_again_on_loading(tmp_path):
    agent = uj.dqn.train(KEY, ENV, ROVER, PLAIN)
    uj.save(tmp_path / "agent.uj", agent)
    with pytest.raises(ValueError, match="network="):
        uj.load(tmp_path / "agent.uj")
    loaded = uj.load(tmp_path / "agent.uj", network=Table())
    np.testing.assert_array_equal(uj.dqn.q_values(loaded, STATES), uj.dqn.q_values(agent, STATES))
