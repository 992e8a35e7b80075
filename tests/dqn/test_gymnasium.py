"""The same learner in environments that step on the host."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import unsup_jax as uj
from tests.dqn.test_exact import KEY, PLAIN, exact
from unsup_jax import cli
from unsup_jax.dqn import host_policy, modules
from unsup_jax.dqn.agent import ActionValues

pytestmark = pytest.mark.xdist_group("gymnasium")


class Rover(gymnasium.Env):
    """The Mars rover, whose actions are −1 and 0, and whose every episode is cut after a step."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2, start=-1)

    def reset(self, seed=None):
        super().reset(seed=seed)
        self.state = self.np_random.integers(6)
        return self.state, {}

    def step(self, action):
        reached = np.clip(self.state + 2 * action + 1, 0, 5)
        return reached, [100, 0, 0, 0, 0, 40][self.state], self.state % 5 == 0, True, {}


def test_the_q_table_is_learnt_and_a_run_resumes_to_the_same_bits():
    kept = []
    agent = uj.dqn.train(KEY, [Rover(), Rover()], None, PLAIN, checkpoint=kept.append)
    np.testing.assert_allclose(uj.dqn.q_values(agent.final, range(6)), exact(), atol=0.1)
    assert uj.dqn.act(agent.final, [1, 4]).tolist() == [-1, 0]
    assert set(uj.dqn.evaluate(agent, KEY, [Rover(), Rover()], None, 51)) == {0, 40, 100}
    resumed = uj.dqn.train(KEY, [Rover(), Rover()], None, PLAIN, resume=kept[1])
    jax.tree.map(np.testing.assert_array_equal, resumed, agent)


@pytest.mark.parametrize(("shape", "categories"), [((2, 3), 0), ((), 5)])
def test_the_hosts_perceptron_chooses_as_the_compiled_one_does(shape, categories):
    random, config = np.random.default_rng(0), uj.dqn.Config(hidden=(5,)).resolved()
    seen = np.float32(random.integers(5, size=(40, *shape)))
    scales = uj.dqn.Scales.unit(shape, True, categories).including(seen / 3, 1).replace(value=7.0)
    network = modules.build_network(config, 3)
    layout = jax.eval_shape(network.init, KEY, scales.encode(seen))
    params = jax.tree.map(lambda leaf: np.float32(random.normal(size=leaf.shape)), layout)
    given = (
        ActionValues(network, params, scales),
        jax.random.split(KEY, (1, 40)),
        np.full((1, 40), 0.5),
    )
    compiled = config.replace(explore=uj.dqn.explore_epsilon_greedy)
    found, expected = (host_policy.explorer(each, *given)(0, seen) for each in (config, compiled))
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-4, atol=1e-3)


def test_the_command_trains_and_plays(tmp_path, capsys):
    model = str(tmp_path / "agent.uj")
    train = [
        "agent",
        "train",
        "Blackjack-v1",
        "--steps",
        "6000",
        "--hidden",
        "16",
        "--num-envs",
        "2",
    ]
    assert cli.run([*train, "--model", model]) == 0
    capsys.readouterr()
    assert cli.run(["agent", "play", model, "--episodes", "2000", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] > -0.25  # at random, −0.4
    assert uj.dqn.act(uj.load(model), (20, 5, 0)) == 0
    assert uj.load(model).config.num_envs == 2


def test_what_does_not_suit_is_named():
    talker = Rover()
    talker.observation_space = spaces.Dict({"line": spaces.Text(9)})
    for env, options, message in [
        (gymnasium.make("Pendulum-v1"), {}, "discrete actions, but those of Pendulum-v1 are Box"),
        (talker, {}, "Rover observes Dict.*Text"),
        (gymnasium.make_vec("CartPole-v1", 2), {}, "but is a CartPoleVectorEnv"),
        ([Rover()] * 2, {}, "one environment twice"),
        ([Rover(), gymnasium.make("CartPole-v1")], {}, "the spaces of .*CartPole.* differ"),
        (Rover(), {"every_action": True}, "every_action needs a gymnax environment"),
    ]:
        with pytest.raises(ValueError, match=message):
            uj.dqn.train(KEY, env, None, PLAIN.replace(**options))
    with pytest.raises(ValueError, match="needs an eager call"):
        jax.jit(lambda key: uj.dqn.train(key, Rover(), None, PLAIN))(KEY)
