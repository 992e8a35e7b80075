import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import unsup_jax as uj
from unsup_jax import parallel
from unsup_jax.core.record import Record, static
from unsup_jax.sweeps.groups import Job
from unsup_jax.sweeps.planning import plan
from unsup_jax.sweeps.space import lay_out

KEY = jax.random.key(7)


def noisy(key, shift=0.0, size=3):
    return {"loss": (shift - 2) ** 2 + 0.01 * jax.random.normal(key, (size,)).mean()}


def by_hand(function, result, **fixed):
    """Each row of the table, called as the docstring of `sweep` promises."""
    return [
        function(jax.random.fold_in(KEY, row["seed"]), **{a: row[a] for a in result.axes}, **fixed)
        for row in result.table.iter_rows(named=True)
    ]


def run_programs(seen):
    return [name for name in seen if "runs" in name or "split" in name]


@pytest.fixture(params=["vmap", "loop", "narrow batches", "plain"])
def mode(request, monkeypatch):
    cache_bytes = {"loop": 0, "narrow batches": 100}.get(request.param, parallel.runs.CACHE_BYTES)
    monkeypatch.setattr(parallel.runs, "CACHE_BYTES", cache_bytes)
    monkeypatch.setattr(parallel.runs, "NARROWEST_BATCH", 2)
    return {"compiled": request.param != "plain"}


def test_a_sweep_equals_a_loop_however_it_is_chunked(mode):
    result = uj.sweep(noisy, KEY, seeds=3, shift=[0, 1.5, 2.0], size=[2, 3], static="size", **mode)
    expected = [each["loss"] for each in by_hand(noisy, result)]
    assert result.table["size"].to_list() == [2, 2, 2, 3, 3, 3] * 3
    np.testing.assert_allclose(result.table["loss"], expected, rtol=1e-5, atol=1e-8)
    np.testing.assert_array_equal([each["loss"] for each in result.outputs], result.table["loss"])
    assert result.best("loss", "min").setting["shift"] == 2


def test_plain_numbers_in_the_output_are_metrics_too(mode):
    result = uj.sweep(
        lambda key, a: {"a2": 2 * a, "count": 3, "ok": True}, KEY, a=[1, 2, 3, 4], **mode
    )
    assert result.table["a2", "count", "ok"].row(1) == (4, 3, True)


def test_one_compilation_for_each_shape_and_none_for_new_values(compilations):
    def function(key, shift, size):
        return jax.nn.relu(jax.lax.fori_loop(0, 2, lambda _, x: x + shift, jnp.ones(size))).sum()

    with compilations() as seen:
        uj.sweep(function, KEY, seeds=4, shift=[0.0, 1.0], size=[2, 3, 4], static="size")
    assert len(run_programs(seen)) == 3
    with compilations() as seen:
        again = uj.sweep(function, KEY, seeds=4, shift=[5.0, 6.0], size=[2, 3, 4], static="size")
    assert seen == [] and again.table["value"][0] == 22


def test_a_second_sweep_sees_what_has_changed_since_the_first(compilations):
    def function(key, power):
        return jax.lax.fori_loop(0, 1, lambda _, x: x * factor, combine(data**power))

    def values():
        return uj.sweep(function, KEY, power=[1.0, 2.0]).table["value"].to_list()

    data, factor, combine = np.array([1.0, 2.0]), 1.0, jnp.sum
    assert values() == [3, 5]
    data = np.array([3.0, 4.0])
    with compilations() as seen:
        assert values() == [7, 25]
    assert seen == []
    data[0] = 1
    assert values() == [5, 17]
    data[0], factor = 3, 2.0
    assert values() == [14, 50]
    combine = jnp.max
    assert values() == [8, 32]


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_data_is_an_argument_and_not_part_of_the_program(wrap):
    data = np.random.default_rng(0).normal(size=100_000)
    result = uj.sweep(wrap(lambda key, a: jnp.sum(a * data)), KEY, a=[1.0, 2.0])
    assert [constant.shape for constant in result._groups[0].constants] == [data.shape]


def test_shapes_text_and_tuples_need_not_be_declared_static(caplog):
    def function(key, size, hidden, reduce, scale):
        return getattr(jnp, reduce)(jnp.full((size, *hidden), scale))

    axes = {"size": range(1, 3), "hidden": [(2,), (2, 3)], "scale": np.array([1.0, 10.0])}
    result = uj.sweep(function, KEY, reduce="sum", **axes)
    assert result.table["value"].to_list() == [2, 20, 6, 60, 4, 40, 12, 120]
    assert result.table["hidden"][2] == "(2, 3)" and not caplog.records
    assert uj.sweep(function, KEY, size=1, hidden=(2, 3), reduce="sum", scale=1).outputs == [6]


def test_a_function_that_cannot_be_traced_runs_eagerly_and_says_so(caplog):
    with caplog.at_level(logging.WARNING):
        result = uj.sweep(lambda key, a, b: float(a) * b, KEY, a=[0.5, 1.5], b=[2, 3])
    assert result.table["value"].to_list() == [1, 1.5, 3, 4.5]
    assert caplog.text.count("runs eagerly") == 1


class Physics(Record):
    gravity: float = 9.8
    steps: int = 3
    wind: bool = False


def test_only_the_fields_that_differ_are_traced(compilations):
    def fall(key, params):
        return jnp.full(params.steps, 0.0 if params.wind else params.gravity).sum()

    with compilations() as seen:
        result = uj.sweep(fall, KEY, params=[Physics(1.0), Physics(2.0)])
    assert len(run_programs(seen)) == 1
    assert result.table["params", "value"].rows() == [("gravity=1.0", 3), ("gravity=2.0", 6)]
    assert uj.sweep(fall, KEY, params=[Physics(1.0, 2), Physics(2.0, 4)]).outputs == [2, 8]


class Model(Record):
    weights: jax.Array
    loss: jax.Array
    name: str = static(default="model")

    @property
    def failed(self):
        return self.loss < 0


def test_failed_runs_are_marked_and_never_chosen(mode):
    def function(key, loss, size):
        if size == 0:
            raise ValueError("size is 0")
        return {"loss": 1 / jnp.float32(loss), "model": Model(jnp.ones(size), loss)}

    result = uj.sweep(function, KEY, size=[0, 1], loss=[-1.0, -0.0, np.nan, 2.0, 4.0], **mode)
    assert result.table["failure"].to_list() == [
        *["ValueError: size is 0"] * 5,
        *["its status is failed", "loss is -inf", "loss is nan", None, None],
    ]
    best = result.best("loss", "min")
    assert (best.setting, best.score) == ({"size": 1, "loss": 4.0}, 0.25)
    assert best.output["model"].weights.tolist() == [1]
    assert result.table["loss_result", "model.loss"].row(-1) == (0.25, 4)


def test_a_setting_that_diverges_on_one_seed_does_not_win_on_the_others():
    first = jax.random.uniform(jax.random.fold_in(KEY, 0))

    def function(key, rate):
        return jnp.where((rate > 1) & (jax.random.uniform(key) == first), jnp.nan, rate)

    result = uj.sweep(function, KEY, seeds=3, rate=[1.0, 2.0])
    assert result.best("value", "max").setting == {"rate": 1.0}
    assert result.summary("value")["failed", "mean"].rows() == [(0, 1), (1, 2)]


def test_when_every_run_fails_the_cause_is_shown():
    with pytest.raises(TypeError, match="unexpected keyword argument 'shiftt'"):
        uj.sweep(noisy, KEY, shiftt=[1.0, 2.0])
    with pytest.raises(ValueError, match="every run failed; the first: loss is nan"):
        uj.sweep(noisy, KEY, shift=[np.nan]).best("loss", "min")


@pytest.mark.parametrize("key", [jax.random.PRNGKey(0), jax.random.key(0, impl="rbg")])
def test_every_kind_of_key_gives_the_numbers_of_a_plain_call(key):
    def function(key):
        return {"draw": jax.random.normal(key), "key": key}

    result = uj.sweep(function, key, seeds=16)
    expected = [function(jax.random.fold_in(key, seed)) for seed in range(16)]
    np.testing.assert_allclose(result.table["draw"], [each["draw"] for each in expected], 1e-6)
    assert np.all(result.output(-1)["key"] == expected[-1]["key"])


def test_a_callback_that_cannot_be_batched_is_looped():
    def function(key, a):
        return jax.pure_callback(np.square, jax.ShapeDtypeStruct((), np.float32), a)

    assert uj.sweep(function, KEY, a=np.arange(9.0)).outputs == [a * a for a in range(9)]


@pytest.mark.parametrize(("shape", "threads"), [((4, 4), True), ((16, 64, 64), False)])
def test_batched_lapack_calls_never_overlap(shape, threads):
    def function(key, a):
        return jnp.linalg.cholesky(jnp.broadcast_to(a * jnp.eye(shape[-1]), shape)).max()

    result = uj.sweep(function, KEY, a=np.arange(1.0, 17) ** 2)
    assert result.outputs == list(range(1, 17))
    assert (result._groups[0].width, result._groups[0].is_thread_safe) == (1, threads)


def test_the_width_suits_the_work_and_the_device(monkeypatch):
    def width(function):
        job = Job(function, KEY, lay_out(KEY, {}, None, 1024), range(1024))
        return plan(job)[0].width

    def large(key):
        return jax.random.normal(key, (2**18,)).sum()

    monkeypatch.setattr(
        parallel.runs, "core_count", lambda: parallel.by_schedule(cpu=2, accelerator=1)
    )
    data = np.ones(2**22)
    assert width(noisy) == 512 and width(large) == 1
    assert width(jax.custom_batching.sequential_vmap(large)) == 1
    assert width(lambda key: large(key) + jnp.cumsum(jnp.sort(jnp.sin(data)))[-1]) == 64
    monkeypatch.setattr(parallel.runs, "device_memory", lambda: 2**32)
    with parallel.schedule("accelerator"):
        assert width(large) == 256 and width(noisy) == 1024


def test_the_schedule_reaches_every_run_and_no_program_of_the_other_is_reused(mode):
    def function(key, a):
        return a * jnp.float32(parallel.by_schedule(cpu=1, accelerator=2))

    for name, factor in ("cpu", 1), ("accelerator", 2):
        with parallel.schedule(name):
            result = uj.sweep(function, KEY, a=[1.0, 2.0], **mode)
        assert result.outputs == [factor, 2 * factor] and result.provenance["schedule"] == name


def test_random_search_repeats_and_more_trials_extend_it():
    axes = {"shift": scipy.stats.loguniform(0.1, 10), "size": scipy.stats.randint(2, 4)}
    short, long = (uj.sweep(noisy, KEY, trials=trials, **axes) for trials in (6, 12))
    assert short.table["shift", "size"].equals(long.table["shift", "size"][:6])
    assert long.table["shift"].n_unique() == 12 and len(long._groups) == 2
    expected = [each["loss"] for each in by_hand(noisy, long)]
    np.testing.assert_allclose(long.table["loss"], expected, rtol=1e-4)


def test_trials_on_a_grid_never_repeat_a_setting():
    def function(key, a, b):
        return 10 * a + b

    for trials, count in [(20, 20), (99, 25)]:
        result = uj.sweep(function, KEY, trials=trials, a=range(5), b=range(5), compiled=False)
        assert len(result) == result.table["value"].n_unique() == count


def test_progress_counts_runs(mode):
    seen = []
    uj.sweep(noisy, KEY, seeds=3, shift=[0.0, 1.0], progress=lambda *n: seen.append(n), **mode)
    assert seen == sorted(seen) and (seen[0], seen[-1]) == ((0, 6), (6, 6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift": []}, "shift must list 1 to"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "lists 1 twice"),
        ({"seeds": [0.5]}, "seeds must be whole numbers"),
        ({"seed": [1, 2]}, "cannot be named seed"),
        ({"shift": [1.0], "static": "size"}, "static names size"),
        ({"shift": scipy.stats.norm()}, "trials="),
        ({"shift": range(10**4), "size": range(10**4)}, "100,000,000 runs"),
    ],
)
def test_a_bad_sweep_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        uj.sweep(noisy, KEY, **options)


def test_outputs_that_cannot_fit_are_refused_at_once():
    with pytest.raises(MemoryError, match="keeping what every run returns"):
        uj.sweep(lambda key: jnp.zeros(10**9), KEY, seeds=10**4)


def test_float64_settings_and_results_are_never_rounded():
    x = np.array([[0.1], [0.2], [1e9]])

    def function(key, x, offset):
        total = jnp.sum(x[:2]) + (offset - 1.7e9) + 0 * jax.random.normal(key)
        return {"total": total, "last": x[-1] + 0.5}

    result = uj.sweep(function, KEY, x=[x, x + 1], offset=[1.7e9, 1.7e9 + 1])
    np.testing.assert_allclose(result.table["total"], [0.3, 1.3, 2.3, 3.3], rtol=1e-6)
    assert result.output(-1)["last"] == [1e9 + 1.5]


@pytest.mark.parametrize("origin", [[5e5, 5.4e6], [1.7e9, 0]])
@pytest.mark.parametrize("passed", [False, True])
def test_data_that_float32_cannot_resolve_gets_the_eager_answer(origin, passed):
    x = origin + np.random.default_rng(0).normal(0, 0.05, (60, 2))

    def error(key, tol, x):
        model = uj.kmeans.fit(key, x[:40], 2, tol=tol, restarts=1, refine=False)
        return uj.kmeans.distortion(x[40:], model.centroids)

    function, data = (error, {"x": x}) if passed else (lambda key, tol: error(key, tol, x), {})
    result = uj.sweep(function, KEY, tol=[0.0, 1e-3], **data)
    assert result.outputs == by_hand(error, result, x=x) and max(result.outputs) < 0.01


def test_named_seeds_get_their_own_keys(mode):
    result = uj.sweep(noisy, KEY, seeds=[1, 42, 2**32 - 1], shift=[2.0], **mode)
    assert result.table["seed"].to_list() == [1, 42, 2**32 - 1]
    expected = [each["loss"] for each in by_hand(noisy, result)]
    np.testing.assert_allclose(result.table["loss"], expected, rtol=1e-5)


def test_a_nan_in_a_side_metric_does_not_change_the_winner():
    result = uj.sweep(lambda key, a: {"loss": a, "side": jnp.log(a)}, KEY, a=[-1.0, 1.0, 2.0])
    assert result.best("loss", "min").setting == {"a": -1}
    assert result.best("side", "min").setting == {"a": 1}
    assert result.summary()["metric", "failed"].rows()[:2] == [("loss", 0), ("side", 1)]
