"""A user's own exploration, target, loss, optimiser and network."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import unsup_jax as uj
from tests.dqn.test_exact import ENV, KEY, OFFLINE, PLAIN, ROVER, STATES, recordings
from unsup_jax.dqn import checkpoints, modules

pytestmark = pytest.mark.xdist_group("dqn")


class Table(nnx.Module):
    def __init__(self, rngs, rate=0.0):
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        self.linear = nnx.Linear(6, 2, rngs=rngs)

    def __call__(self, x):
        return self.linear(self.dropout(x))


def test_parts_work_in_the_users_units(tmp_path):
    """Going only left, with Q fitted to 3 above the value of going left."""

    def value_of_left(transition, online, target):
        return transition.reward + transition.discount * (
            target(transition.next_observation)[0] - 3
        )

    config = PLAIN.replace(
        explore=lambda key, q, epsilon: 0,
        target=value_of_left,
        loss=lambda error: (error - 3) ** 2,
        network=Table,
        optimizer=optax.adam(optax.linear_schedule(0.01, 0, 1960)),
        normalize=True,
    )
    agent = uj.dqn.train(KEY, ENV, ROVER, config).final
    q = uj.dqn.q_values(agent, STATES[:5])
    np.testing.assert_allclose(q[:, 0], 3 + np.array([100, 50, 25, 12.5, 6.25]), atol=0.2)
    uj.save(tmp_path / "agent.uj", agent)
    loaded = uj.load(tmp_path / "agent.uj", network=Table(nnx.Rngs(1)))
    np.testing.assert_array_equal(uj.dqn.q_values(loaded, STATES[:5]), q)


def test_a_ready_made_optimizer_is_used_as_given_with_its_extra_arguments():
    def count_up(updates, state, params, *, value, grad, value_fn):
        ones = optax.tree.ones_like(updates)
        return optax.tree.scale(jnp.isclose(value, value_fn(params)), ones), state

    counter = optax.GradientTransformationExtraArgs(lambda params: (), count_up)
    network = nn.Sequential([nn.Dense(2, kernel_init=nn.initializers.zeros)])
    agent = uj.dqn.fit(KEY, recordings(), OFFLINE.replace(optimizer=counter, network=network))
    for leaf in jax.tree.leaves(agent.final_weights):
        np.testing.assert_array_equal(leaf, 8000 / 4)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"explore": lambda key, q, epsilon: q}, r"explore must return one action.*shape \(2,\)"),
        ({"explore": lambda key, q, epsilon: q.max()}, "explore must return a whole-number"),
        ({"target": lambda t, online, _: online(t.observation)}, r"target must.*shape \(2,\)"),
        ({"loss": lambda error: (error, error)}, "loss must return one number.*a tuple"),
        ({"network": nn.BatchNorm(False)}, "batch statistics"),
        ({"network": nnx.BatchNorm(6, rngs=nnx.Rngs(0))}, "batch statistics"),
        ({"loss": lambda q, target: q - target}, r"loss must be a function of \(error\)"),
        ({"network": lambda rngs: nnx.Sequential(lambda x: (x, x))}, r"gives shape \(\(1, 6\), "),
        ({"network": nn.Dense}, "not its class"),
        ({"network": "mlp"}, "network must be a flax module"),
    ],
)
def test_a_faulty_part_is_named(part, message):
    with pytest.raises(ValueError, match=message):
        uj.dqn.train(KEY, ENV, ROVER, PLAIN.replace(**part))


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x) + jax.random.normal(self.make_rng("noise"))


@pytest.mark.parametrize(
    ("module", "acts_at_random"),
    [
        (nn.Sequential([nn.Dropout(0.5), nn.Dense(2)]), False),
        (nn.Sequential([nn.Dropout(0.5, deterministic=False), nn.Dense(2)]), False),
        (Table(nnx.Rngs(0), 0.5), False),
        (Noisy(), True),
    ],
)
def test_noise_is_fresh_in_training_and_dropout_is_only_for_updates(module, acts_at_random):
    network = modules.build_network(PLAIN.replace(network=module), 2)

    @jax.jit
    def differences(key, other):
        params = network.init(key, STATES)
        return [
            jnp.any(
                network.apply(params, STATES, key, on) != network.apply(params, STATES, other, on)
            )
            for on in (True, False)
        ]

    assert differences(KEY, jax.random.key(1)) == [True, acts_at_random]


def test_a_checkpoint_knows_code_by_what_it_computes(monkeypatch):
    class Found(Exception):
        pass

    def stop(*arguments, settings_of=checkpoints.settings_of):
        raise Found(settings_of(*arguments))

    def settings(rate=0.1, activation=nn.relu, kind=optax.adam):
        network = nn.Sequential([nn.Dense(2), lambda x: activation(x)])
        with pytest.raises(Found) as found:
            config = PLAIN.replace(network=network, optimizer=kind(rate))
            uj.dqn.train(KEY, ENV, ROVER, config, checkpoint=print)
        return found.value.args[0]

    monkeypatch.setattr(checkpoints, "settings_of", stop)
    first = settings()
    assert settings() == first
    other = settings(rate=0.2, activation=nn.tanh)
    assert {name for name in first if first[name] != other[name]} == {
        "network",
        "optimizer",
        "explore",
        "target",
    }
    assert settings(kind=optax.rmsprop)["optimizer"] != first["optimizer"]
