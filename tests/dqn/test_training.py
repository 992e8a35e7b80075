"""Whole runs. They share CartPole's preset, so that one program serves them all."""

import re

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from gymnax.environments.classic_control import CartPole

import unsup_jax as uj
from unsup_jax.core import restarts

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


def by_hand(key, rounds, params=PARAMS):
    segments = {"every": 256, "callback": lambda *_: None}  # so that any length is one program
    return uj.run(uj.dqn.algorithm(ENV, CONFIG), key, params, steps=rounds, **segments)


@pytest.fixture(scope="module")
def reported():
    return {}


@pytest.fixture(scope="module")
def agent(reported):
    return uj.dqn.train(KEY, ENV, PARAMS, CONFIG, callback=reported.__setitem__)


def test_cartpole_is_solved_by_the_best_evaluated_network(agent):
    assert np.mean(uj.dqn.evaluate(agent, jax.random.key(1), ENV, PARAMS)) >= 475
    assert agent.score >= 475
    assert not agent.diverged


def test_an_agent_holds_no_buffer(agent):
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(agent)) < 2 * 25_000  # two networks


def test_a_stopped_run_resumes_to_the_same_bits(agent, tmp_path, compilations):
    uj.save(tmp_path / "run.uj", first_checkpoint(KEY))
    checkpoint, told = uj.load(tmp_path / "run.uj"), []
    with compilations() as seen:
        resumed = uj.dqn.train(
            KEY, ENV, PARAMS, CONFIG, resume=checkpoint, progress=lambda *now: told.append(now)
        )
    assert not any("advance" in name for name in seen)
    assert told == [(steps, 100_096) for steps in agent.history.steps.tolist()[1:]]
    jax.tree.map(np.testing.assert_array_equal, resumed, agent)

    for other, name in [
        ((jax.random.key(1), ENV, PARAMS, CONFIG), "key"),
        ((KEY, ENV, PARAMS.replace(gravity=1.0), CONFIG), "params.gravity"),
        ((KEY, ENV, PARAMS, CONFIG.replace(gamma=0.9)), "gamma"),
        ((KEY, Unusual(), PARAMS, CONFIG), "network"),
        ((KEY, ENV, PARAMS, CONFIG.replace(loss=abs)), "loss"),
    ]:
        with pytest.raises(ValueError, match=f"another run: its {name}"):
            uj.dqn.train(*other, resume=checkpoint)


def test_train_is_the_public_algorithm_under_run(agent):
    run = by_hand(KEY, CONFIG.rounds)
    jax.tree.map(np.testing.assert_array_equal, run.model.weights, agent.final.weights)
    assert run.model.score == agent.final_score == agent.final.score
    assert run.history["updates"].sum() == agent.history.updates[-1]
    assert np.isfinite(run.history["loss"]).all()


def test_a_callback_sees_each_evaluation_as_it_happens(agent, reported):
    assert list(reported) == agent.history.steps.tolist()
    for name, values in vars(agent.history).items():
        np.testing.assert_array_equal([metrics[name] for metrics in reported.values()], values)


def test_seeds_differ_in_weights_exploration_and_replay():
    one, other = (by_hand(jax.random.key(seed), 4).state for seed in (0, 1))
    assert not np.allclose(*(jax.tree.leaves(each.learner.params)[1] for each in (one, other)))
    # Early actions are nearly all random, and the same key also draws the mini-batches.
    assert np.mean(np.equal(one.buffer.action, other.buffer.action)[:500]) < 0.6


def test_no_return_is_reported_before_an_episode_ends():
    endless = PARAMS.replace(x_threshold=1e9, theta_threshold_radians=1e9, max_steps_in_episode=700)
    history = by_hand(KEY, 50, endless).model.history
    assert np.isnan(history.training_return[0])
    assert history.evaluation_return[0] == 700  # with the physics that training was given


def test_evaluation_counts_whole_episodes_and_not_the_first_to_end(agent):
    """In these physics some starts are lost at once, while the others last."""
    narrow = PARAMS.replace(theta_threshold_radians=0.04)
    returns = np.asarray(uj.dqn.evaluate(agent, KEY, ENV, narrow))
    assert returns.shape == (100,)
    assert returns.min() <= 1 and returns.max() > 100


def test_the_buffer_is_never_copied_in_a_round(agent, monkeypatch):
    advance, programs = restarts._advance_alone, []

    def spy(*arguments):
        programs.append(advance.lower(*arguments).compile())
        raise Stop

    monkeypatch.setattr(restarts, "_advance_alone", spy)
    with pytest.raises(Stop):
        uj.dqn.train(KEY, ENV, PARAMS, CONFIG)
    capacity = CONFIG.resolved().capacity
    operations = re.findall(rf"= \w+\[{capacity}\b\S* ([\w-]+)\(", programs[0].as_text())
    assert "dynamic-update-slice" in operations and "copy" not in operations
    assert programs[0].memory_analysis().temp_size_in_bytes < 4 * 4 * capacity


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Breakout-MinAtar", "Asterix-MinAtar"])
def test_an_accelerators_round_has_no_branch_and_no_loop_of_unknown_length(env_id):
    env, params = uj.envs.make(env_id)
    algorithm = uj.dqn.algorithm(env)
    with uj.parallel.schedule("accelerator"):
        state = jax.eval_shape(algorithm.init, KEY, params)
        program = str(jax.make_jaxpr(algorithm.step)(KEY, state, params))
    assert set(re.findall(r"\b(scan|cond|while)\[", program)) == {"scan"}


@pytest.mark.parametrize("env_id", ["Freeway-MinAtar", "Catch-bsuite", "Pong-misc"])
def test_environments_that_mix_float_types_train_with_x64_on(env_id):
    with jax.enable_x64(True):
        env, params = uj.envs.make(env_id)
        train = jax.jit(lambda key, params: uj.dqn.train(key, env, params, CONFIG).score)
        assert train.lower(KEY, params).out_info.dtype == np.float32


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
    with pytest.raises(ValueError, match="params come before the config"):
        uj.dqn.train(KEY, ENV, CONFIG)
    with pytest.raises(ValueError, match="config must be a dqn"):
        uj.dqn.train(KEY, ENV, PARAMS, {"steps": 10})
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
