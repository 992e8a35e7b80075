"""Whole runs. They share CartPole's preset, so that one program serves them all."""

import re

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from gymnax.environments.classic_control import CartPole

import unsup_jax as uj
from unsup_jax.dqn import training

pytestmark = pytest.mark.xdist_group("cartpole")  # one worker compiles the shared programs
KEY = jax.random.key(0)
ENV, PARAMS = uj.envs.make("CartPole-v1")
CONFIG = uj.dqn.preset("CartPole-v1")


class Stop(Exception):
    pass


def first_checkpoint(key, params=PARAMS):
    def stop(checkpoint):
        raise Stop(checkpoint)

    with pytest.raises(Stop) as stopped:
        uj.dqn.train(key, ENV, params, CONFIG, checkpoint=stop)
    return stopped.value.args[0]


def first_state(key, params=PARAMS):
    run = training.describe(key, ENV, params, CONFIG)
    layout = jax.tree.structure(training._start.eval_shape(run))
    return layout.unflatten(first_checkpoint(key, params).arrays)


@pytest.fixture(scope="module")
def agent():
    return uj.dqn.train(KEY, ENV, PARAMS, CONFIG)


def test_cartpole_is_solved_by_the_best_evaluated_network(agent):
    assert np.mean(uj.dqn.evaluate(agent, jax.random.key(1), ENV, PARAMS)) >= 475
    assert agent.score == np.max(agent.history.evaluation_return)
    assert not agent.diverged


def test_an_agent_holds_no_buffer(agent):
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(agent)) < 25_000


def test_a_stopped_run_resumes_to_the_same_bits(agent, tmp_path, compilations):
    uj.save(tmp_path / "run.uj", first_checkpoint(KEY))
    checkpoint, told = uj.load(tmp_path / "run.uj"), []
    with compilations() as seen:
        resumed = uj.dqn.train(
            KEY, ENV, PARAMS, CONFIG, resume=checkpoint, progress=lambda *now: told.append(now)
        )
    assert not any("segment" in name for name in seen)
    assert told == [(steps, 100_096) for steps in agent.history.steps.tolist()[1:]]
    jax.tree.map(np.testing.assert_array_equal, resumed, agent)

    for other, name in [
        ((jax.random.key(1), ENV, PARAMS, CONFIG), "key"),
        ((KEY, ENV, PARAMS.replace(gravity=1.0), CONFIG), "params.gravity"),
        ((KEY, ENV, PARAMS, CONFIG.replace(gamma=0.9)), "gamma"),
    ]:
        with pytest.raises(ValueError, match=f"another run: its {name}"):
            uj.dqn.train(*other, resume=checkpoint)


def test_seeds_differ_in_weights_exploration_and_replay():
    runs = [training.describe(jax.random.key(seed), ENV, PARAMS, CONFIG) for seed in (0, 1)]
    one, other = (jax.tree.leaves(training._start(run).learner.weights)[1] for run in runs)
    assert not np.allclose(one, other)
    one, other = (first_state(run.key) for run in runs)
    # Early actions are nearly all random, and the carried key also draws the mini-batches.
    assert np.mean(np.equal(one.buffer.action, other.buffer.action)[:500]) < 0.6
    assert one.key != other.key


def test_no_return_is_reported_before_an_episode_ends():
    endless = PARAMS.replace(x_threshold=1e9, theta_threshold_radians=1e9, max_steps_in_episode=700)
    history = first_state(KEY, endless).best.history
    assert np.isnan(history.training_return[0])
    assert history.evaluation_return[0] == 700  # with the physics that training was given


def test_evaluation_counts_whole_episodes_and_not_the_first_to_end(agent):
    """In these physics some starts are lost at once, while the others last."""
    narrow = PARAMS.replace(theta_threshold_radians=0.04)
    returns = np.asarray(uj.dqn.evaluate(agent, KEY, ENV, narrow))
    assert returns.shape == (100,)
    assert returns.min() <= 1 and returns.max() > 100


def test_a_run_that_diverges_says_so_even_if_its_numbers_stay_finite():
    agent = uj.dqn.train(KEY, ENV, PARAMS, CONFIG.replace(learning_rate=30))
    assert np.isfinite(agent.history.loss).all()
    assert agent.diverged and agent.failed and np.isnan(agent.score)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(agent.weights))


def test_the_buffer_is_never_copied(agent):
    run = training.describe(KEY, ENV, PARAMS, CONFIG)
    program = training._run_segment.lower(run, training._start(run), np.int32(0)).compile()
    operations = re.findall(rf"= \w+\[{run.config.capacity}\b\S* ([\w-]+)\(", program.as_text())
    assert "dynamic-update-slice" in operations and "copy" not in operations
    assert program.memory_analysis().temp_size_in_bytes < 4 * 4 * run.config.capacity


def test_act_takes_one_observation_a_batch_or_a_tracer(agent, compilations):
    observations = np.random.default_rng(0).normal(0, 0.05, (2000, 4))
    actions = uj.dqn.act(agent, observations)
    assert set(actions) == {0, 1}
    assert uj.dqn.act(agent, observations[7].tolist()) == actions[7]
    np.testing.assert_array_equal(jax.vmap(uj.dqn.act, (None, 0))(agent, observations), actions)
    with compilations() as seen:
        assert uj.dqn.q_values(agent, observations[:300].reshape(3, 100, 4)).shape == (3, 100, 2)
        for count in (1, 33, 1025, 1999):
            np.testing.assert_array_equal(uj.dqn.act(agent, observations[:count]), actions[:count])
    assert seen == []
    with pytest.raises(ValueError, match=r"shape \(4,\), but has \(5,\)"):
        uj.dqn.act(agent, np.zeros(5))
    with pytest.raises(ValueError, match="NaN"):
        uj.dqn.act(agent, [0, np.nan, 0, 0])


def test_what_cannot_be_trained_is_refused(agent):
    with pytest.raises(ValueError, match="discrete actions, but those of Pendulum-v1"):
        uj.dqn.train(KEY, *uj.envs.make("Pendulum-v1"))
    with pytest.raises(ValueError, match="16 × 2 Q-values"):
        uj.dqn.train(KEY, ENV, PARAMS, CONFIG.replace(network=nn.Dense(3)))
    with pytest.raises(MemoryError, match="buffer"):
        huge = CONFIG.replace(steps=10**9, buffer_size=10**9)
        uj.dqn.train(KEY, *uj.envs.make("Breakout-MinAtar"), huge)
    with pytest.raises(ValueError, match="the agent has 2 actions"):
        uj.dqn.evaluate(agent, KEY, *uj.envs.make("Acrobot-v1"))


class Unusual(CartPole):
    """It observes a dict, and draws from a distribution that only the default generator has."""

    def get_obs(self, state, params=None, key=None):
        return {"cart": state.x, "pole": jax.numpy.array([state.theta, state.theta_dot])}

    def step_env(self, key, state, action, params):
        observation, state, _, ended, info = super().step_env(key, state, action, params)
        return observation, state, jax.random.poisson(key, 1.0), ended, info


@pytest.mark.parametrize(
    ("env", "shape", "options"),
    [
        (uj.envs.make("Breakout-MinAtar")[0], (10, 10, 4), {}),
        (uj.envs.make("FrozenLake-misc")[0], (), {"optimizer": optax.lion(1e-4)}),
        (Unusual(), (3,), {}),
    ],
    ids=["image", "index", "dict"],
)
def test_other_kinds_of_observation_trace(env, shape, options):
    config = uj.dqn.Config(**options)
    agent = jax.eval_shape(lambda key: uj.dqn.train(key, env, env.default_params, config), KEY)
    assert agent.observation_shape == shape
