import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unsup_jax as uj

KEY, TARGET = jax.random.key(3), np.array([1.0, -2.0], np.float32)
RATES = np.geomspace(0.002, 0.3, 16)


def descent(rate, size=1, stepping="compiled"):
    """Noisy gradient descent. Its state holds a key, and a count that starts as a Python number."""

    def init(key, target):
        if size < 1:
            raise ValueError("size is 0")
        return jnp.zeros((size, 2)), key, 0.0

    def step(key, state, target):
        x = state[0] - rate * (state[0] - target + 0.01 * jax.random.normal(key))
        return (x, key, state[2] + 1.0), {"loss": jnp.sum((x - target) ** 2), "taken": state[2] + 1}

    return uj.Algorithm(init, step, lambda state, target: state[0], stepping=stepping)


@pytest.mark.parametrize(
    ("schedule", "stepping"), [("cpu", "compiled"), ("accelerator", "compiled"), ("cpu", "host")]
)
def test_survivors_end_as_whole_runs_would(schedule, stepping):
    seen, options = [], {"rate": RATES, "stepping": stepping, "seeds": [5, 2]}
    with uj.parallel.schedule(schedule):
        search = uj.sweeps.halving(
            descent, KEY, TARGET, steps=12, progress=lambda *n: seen.append(n), **options
        )
    last = search.rungs[-1]
    assert search.steps == [4, 12] and last.settings["rate"].to_list() == list(RATES[-4:])
    assert search.best.setting == {"rate": RATES[-1]} and (last.table["taken"] == 12).all()
    whole = uj.run(descent(RATES[-1]), jax.random.fold_in(KEY, 2), TARGET, steps=12)
    np.testing.assert_allclose(last.output(-1), whole.model, rtol=1e-5)
    assert seen == sorted(seen) and seen[-1] == (2 * (16 * 4 + 4 * 8),) * 2


def test_a_second_search_of_a_method_compiles_nothing(compilations):
    def search(gammas):
        rover = uj.mdp.mars_rover(0.1)
        return uj.sweeps.halving(
            uj.mdp.algorithm, KEY, rover, steps=6, method="value", gamma=gammas
        )

    search(np.linspace(0.1, 0.9, 8))
    with compilations() as seen:
        assert search(np.linspace(0.2, 0.9, 8)).best.setting == {"gamma": 0.2}
    assert seen == []


def test_a_score_ranks_settings_of_any_shape_and_failures_drop_out(tmp_path):
    def score(key, model):
        return model[:, 0].sum()

    axes = {"rate": [0.1, 0.2, np.nan], "size": [0, 1, 2]}
    search = uj.sweeps.halving(
        descent, KEY, TARGET, steps=[2, 5], score=score, direction="max", **axes
    )
    assert search.rungs[0].table["failed"].sum() == 5
    assert search.rungs[0].table["failure"][0] == "ValueError: size is 0"
    assert not search.rungs[1].table["failed"].any()
    uj.save(tmp_path / "search.uj", search)
    best = uj.load(tmp_path / "search.uj").best
    assert best.setting == {"rate": 0.2, "size": 2}
    assert best.score == pytest.approx(2 * (1 - 0.8**5), abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": [5, 2]}, "steps must rise"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 5, "keep": 1}, "keep must be"),
        ({"steps": 5, "score": max}, "direction="),
    ],
)
def test_a_bad_search_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        uj.sweeps.halving(descent, KEY, TARGET, rate=RATES, **options)
