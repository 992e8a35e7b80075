import pickle
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import unsup_jax as uj
from unsup_jax.core.record import Record, static
from unsup_jax.io import saved


class Example(Record, saved_as="tests.Example"):
    data: Any
    shape: tuple = static(default=(2, "a", None))
    network: Any = static(default=None)
    optimizer: Any = static(default=None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.uj"


@pytest.mark.parametrize(
    "leaf",
    [
        np.array([1.7e9 + 0.125, np.nan]),
        np.arange(6).reshape(2, 3).T,
        np.zeros((0, 3), np.float32),
        np.array(True),
        np.float64(0.1),
        np.array(["007", "7", "ü"]),
        np.array(["007", ""], np.dtypes.StringDType()),
        np.array(["a", "b"], object),
        jax.device_put(np.float32(2)),
        jax.device_put(np.ones(2, jnp.bfloat16)),
        float("inf"),
        2**70,
        "text",
    ],
    ids=repr,
)
def test_a_leaf_comes_back_with_its_type_and_value(path, leaf):
    model = Example({"nested": (leaf, [None]), 3: Example(None)})
    uj.save(path, model)
    loaded = uj.load(path)
    assert loaded.shape == model.shape
    assert loaded.data[3] == Example(None)
    restored, rest = loaded.data["nested"]
    assert (type(restored), rest) == (type(leaf), [None])
    np.testing.assert_array_equal(restored, leaf, strict=True)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_key_draws_the_same_numbers(path, impl):
    key = jax.random.key(3, impl=impl)
    uj.save(path, key)
    assert jax.random.bits(uj.load(path)) == jax.random.bits(key)


def test_float64_from_an_x64_process_is_not_narrowed(path):
    with jax.enable_x64(True):
        uj.save(path, jax.device_put(np.array([1.7e9 + 0.125])))
    assert uj.load(path)[0] == 1.7e9 + 0.125


def test_a_users_network_has_to_be_passed_again(path):
    network = nn.Dense(3)
    uj.save(path, Example(1, network=network))
    with pytest.raises(ValueError, match=r"Dense.*network="):
        uj.load(path)
    assert uj.load(path, network=network).network is network
    assert uj.load(path, network={"network": network}).network is network


def test_no_default_takes_the_place_of_a_users_optimizer(path):
    optimizer = optax.sgd(0.1)
    uj.save(path, Example(1, optimizer=optimizer))
    with pytest.raises(ValueError, match=r"model\.optimizer is your own code"):
        uj.load(path).optimizer.init({})
    assert uj.load(path, optimizer=optimizer).optimizer is optimizer


def test_what_cannot_be_saved_is_named_and_replaces_nothing(path):
    uj.save(path, 1)
    with pytest.raises(ValueError, match=r"model\.data\['a'\].* set"):
        uj.save(path, Example({"a": {1}}))
    assert uj.load(path) == 1


def test_any_cut_and_any_changed_byte_is_noticed(path):
    uj.save(path, Example(np.arange(4.0)))
    whole = path.read_bytes()
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"corrupt|format"):
                uj.load(path)


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved, "FORMAT", 2)
        uj.save(path, 1)
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        uj.load(path)


def test_an_unknown_record_a_pickle_and_a_missing_file_are_refused(path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"model\.uj"):
        uj.load(path)
    uj.save(path, Example(1))
    monkeypatch.delitem(Record.saveable, "tests.Example")
    with pytest.raises(ValueError, match=r"tests\.Example"):
        uj.load(path)
    path.write_bytes(pickle.dumps(np.arange(9)))
    with pytest.raises(ValueError, match="not a saved model"):
        uj.load(path)
