"""The driver, on gradient descent in a bowl, whose every step has a closed form."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import unsup_jax as uj

pytestmark = pytest.mark.xdist_group("core")

KEY, TARGET = jax.random.key(0), np.float32([1, -2])


def init(key, target):
    return jax.random.normal(key, target.shape)


def step(rate, key, place, target):
    place = place + rate * (target - place)
    return place, {"loss": ((place - target) ** 2).sum(), "draw": jax.random.uniform(key)}


def result(place, target):
    return place


def descent(rate=0.1, **options):
    return uj.Algorithm(init, Partial(step, rate), result, **options)


def small(info):
    return info["loss"] < 0.01


@pytest.fixture(params=["cpu", "accelerator", "host"])
def algorithm(request):
    with uj.parallel.schedule("accelerator" if request.param == "accelerator" else "cpu"):
        yield descent(stepping="host" if request.param == "host" else "compiled")


def test_the_history_has_the_closed_form(algorithm):
    done = uj.run(algorithm, KEY, TARGET, steps=30)
    first = ((init(KEY, TARGET) - TARGET) ** 2).sum()
    np.testing.assert_allclose(done.history["loss"], first * 0.81 ** np.arange(1, 31), rtol=1e-4)
    assert len(set(done.history["draw"])) == 30 == done.steps


@pytest.mark.parametrize("restarts", [1, 5])
def test_a_continued_run_is_an_unbroken_one(algorithm, restarts):
    first = uj.run(algorithm, KEY, TARGET, steps=30, restarts=restarts)
    whole = uj.run(algorithm, KEY, TARGET, steps=60, restarts=restarts)
    for _ in range(2):  # continuing leaves the first as it was
        second = uj.run(algorithm, KEY, TARGET, steps=30, start=first)
        jax.tree.map(np.testing.assert_array_equal, second.history, whole.history)
        np.testing.assert_array_equal(second.losses, whole.losses)


@pytest.mark.parametrize("keep_all", [True, False])
def test_restarts_are_the_same_however_they_run(algorithm, keep_all):
    with uj.parallel.schedule("cpu"):
        expected = uj.run(descent(), KEY, TARGET, steps=30, restarts=5)
    done = uj.run(algorithm, KEY, TARGET, steps=30, restarts=5, keep_all=keep_all)
    np.testing.assert_allclose(done.losses, expected.losses, rtol=1e-4)
    np.testing.assert_array_equal(done.history["draw"], expected.history["draw"])
    assert done.loss == done.history["loss"][-1] == min(done.losses) < max(done.losses)


def test_every_restarts_state_and_history_is_kept(algorithm):
    done = uj.run(algorithm, KEY, TARGET, steps=30, restarts=5)
    losses = ((done.states - TARGET) ** 2).sum(1)
    np.testing.assert_allclose(done.histories["loss"][:, 29], losses, rtol=1e-4)
    assert done.histories["loss"].shape == (5, 30)


def test_restarts_that_stop_apart_have_histories_of_one_length(algorithm):
    done = uj.run(algorithm, KEY, TARGET, restarts=5, until=small, progress=lambda *_: None)
    lengths = (done.histories["loss"] > 0).sum(1)
    assert lengths.min() < lengths.max() == done.histories["loss"].shape[1]


def test_until_stops_after_the_first_step_that_meets_it(algorithm):
    seen, progress = [], []
    watch = {"callback": lambda *a: seen.append(a), "progress": lambda *a: progress.append(a)}
    done = uj.run(algorithm, KEY, TARGET, steps=100, until=small, **watch)
    losses = done.history["loss"]
    assert losses[-2] >= 0.01 > losses[-1]
    assert [number for number, _ in seen] == [*range(5, len(losses), 5), len(losses)]
    assert all(info["loss"] == losses[number - 1] for number, info in seen)
    assert progress[-1] == (100, 100)
    assert uj.run(algorithm, KEY, TARGET, steps=5, until=small, start=done).steps == done.steps


def test_a_traced_run_is_one_program_and_pads_its_history():
    def run(key):
        return uj.run(descent(), key, TARGET, steps=50, restarts=3, until=small)

    eager, traced = run(KEY), jax.jit(run)(KEY)
    expected = np.pad(eager.history["loss"], (0, 50 - eager.steps), constant_values=np.nan)
    np.testing.assert_allclose(traced.history["loss"], expected, rtol=1e-4)
    assert not re.search("callback", jax.jit(run).lower(KEY).as_text())


def test_a_closure_over_a_traced_number_can_be_vmapped_and_differentiated():
    def loss(rate):
        own = uj.Algorithm(lambda *_: 0, lambda key, *a: step(rate, key, *a), result)
        return uj.run(own, KEY, np.float32(1), steps=3).loss

    rates = jnp.array([0.1, 0.5])
    np.testing.assert_allclose(jax.vmap(jax.grad(loss))(rates), -6 * (1 - rates) ** 5, rtol=1e-5)


@pytest.mark.parametrize("keep_all", [True, False])
def test_a_nan_never_wins(keep_all):
    def spoil(key, place, target):
        return place, {"loss": jnp.sqrt(place[0])}

    spoilt = uj.Algorithm(init, spoil, result)
    done = uj.run(spoilt, KEY, TARGET, steps=1, restarts=8, keep_all=keep_all)
    assert np.isinf(done.losses).any() and done.loss == np.sqrt(done.model[0]) and not done.failed


def test_new_numbers_compile_nothing(compilations):
    uj.run(descent(), KEY, TARGET, steps=30)
    with compilations() as seen:
        uj.run(descent(0.3), KEY, TARGET + 1, steps=77)
    assert seen == []


def test_an_accelerator_runs_each_restart_once_and_side_by_side():
    with uj.parallel.schedule("accelerator"):
        run = jax.jit(lambda: uj.run(descent(), KEY, TARGET, restarts=100, keep_all=False).model)
        assert "100x2xf32" in run.lower().as_text()
    assert "100x2xf32" not in run.lower().as_text()  # the schedule is part of jit's cache key


def test_a_checkpoint_or_a_bare_state_goes_on_to_the_same_end(algorithm):
    kept = []
    whole = uj.run(algorithm, KEY, TARGET, steps=60, checkpoint=kept.append, every=30)
    for start in (kept[0], uj.Run.at(KEY, kept[0].state, 30)):
        resumed = uj.run(algorithm, KEY, TARGET, steps=30, start=start)
        np.testing.assert_array_equal(resumed.history["draw"][-30:], whole.history["draw"][30:])
        assert (resumed.steps, resumed.loss) == (60, whole.loss)


def test_a_run_nests_in_a_step_with_a_traced_count_and_no_key():
    halving = uj.Algorithm(lambda *_: 1, lambda _, x, __: (x / 2, {"loss": x}), result)

    def outer(_, x, count):
        inner = uj.run(halving, None, None, steps=count, start=uj.Run.at(None, x), history=False)
        return inner.state, inner.info

    assert uj.run(halving.replace(step=outer), None, 3, steps=2).model == 2**-6


def test_an_old_style_key_gives_the_same_run(algorithm):
    runs = [
        uj.run(algorithm, key, TARGET, steps=30, restarts=5) for key in (KEY, jax.random.PRNGKey(0))
    ]
    np.testing.assert_array_equal(runs[0].losses, runs[1].losses)


def test_an_eager_run_goes_on_under_jit():
    first, whole = (uj.run(descent(), KEY, TARGET, steps=steps) for steps in (3, 5))
    second = jax.jit(lambda first: uj.run(descent(), KEY, TARGET, steps=2, start=first))(first)
    np.testing.assert_array_equal(second.history["draw"], whole.history["draw"])


def test_a_saved_run_goes_on(tmp_path):
    uj.save(tmp_path / "run.uj", uj.run(descent(), KEY, TARGET, steps=30))
    resumed = uj.run(descent(), KEY, TARGET, steps=30, start=uj.load(tmp_path / "run.uj"))
    np.testing.assert_array_equal(resumed.model, uj.run(descent(), KEY, TARGET, steps=60).model)


@pytest.mark.parametrize(
    ("own_step", "message"),
    [
        (lambda key, state, data: (state, {"cost": 1.0}), 'scalar "loss"'),
        (lambda key, state, data: (state, {"loss": state}), 'scalar "loss"'),
        (lambda key, state, data: ((state, 1), {"loss": 1.0}), "a state like init's"),
    ],
)
def test_a_faulty_step_is_named(own_step, message):
    with pytest.raises(ValueError, match=message):
        uj.run(descent().replace(step=own_step), KEY, TARGET)


def test_a_callback_is_refused_under_jit():
    with pytest.raises(ValueError, match="needs an eager call"):
        jax.jit(lambda: uj.run(descent(), KEY, TARGET, callback=print).model)()
