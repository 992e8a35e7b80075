"""What every method promises: the same answer through every interface, under every schedule."""

import re
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unsup_jax as uj

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for case in import_module(f"tests.conformance.{path.stem}").CASES
]
KEY, OTHER_KEY = jax.random.key(0), jax.random.key(1)


class Method:
    """A case with the fits that several tests share."""

    def __init__(self, case):
        self.case = case
        self.value, self.other_value = case.values
        self.jitted = jax.jit(case.fit)

    @cached_property
    def model(self):
        return self.case.fit(KEY, self.value)

    @cached_property
    def lowered(self):
        export = jax.export.export(self.jitted, platforms=["cuda", "tpu"])
        return export(KEY, self.value).mlir_module()

    def assert_predicts_alike(self, model, expected):
        predict, tolerance = self.case.predict, self.case.tolerance
        assert np.isfinite(predict(expected)).all()
        np.testing.assert_allclose(predict(model), predict(expected), tolerance, tolerance)


@cache
def method_for(case, schedule):
    return Method(case)


@pytest.fixture(
    params=[
        pytest.param(
            (case, schedule),
            id=f"{case.name}-{schedule}",
            marks=pytest.mark.xdist_group(case.name.split("-")[0]),
        )
        for case in CASES
        for schedule in ("cpu", "accelerator")
    ],
)
def method(request):
    with uj.parallel.schedule(request.param[1]):
        yield method_for(*request.param)


def identical(model, other):
    pairs = zip(jax.tree.leaves(model), jax.tree.leaves(other), strict=True)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def test_the_schedule_changes_only_the_rounding(method):
    with uj.parallel.schedule("cpu"):
        expected = method_for(method.case, "cpu").model
    method.assert_predicts_alike(method.model, expected)


def test_an_eager_call_equals_jit(method):
    method.assert_predicts_alike(method.jitted(KEY, method.value), method.model)


def test_vmap_equals_a_loop(method):
    keys, values = jnp.stack([KEY, OTHER_KEY]), method.case.values
    lowered = jax.jit(jax.vmap(method.case.fit)).lower(keys, jnp.array(values))
    assert not re.search(r'num_batch_dims = "[1-9]', lowered.as_text())  # LAPACK could deadlock
    batch = lowered.compile()(keys, jnp.array(values))
    for run, (key, value) in enumerate(zip(keys, values, strict=True)):
        model = jax.tree.map(lambda leaf, run=run: leaf[run], batch)
        method.assert_predicts_alike(model, method.jitted(key, value))


def test_a_new_hyperparameter_value_compiles_nothing(method, compilations):
    jax.block_until_ready((method.model, method.jitted(KEY, method.value)))
    with compilations() as seen:
        method.case.fit(KEY, method.other_value)
        method.jitted(KEY, method.other_value)
    assert seen == []


def test_seeds_repeat_and_differ(method):
    assert identical(method.case.fit(KEY, method.value), method.model)
    differs = not identical(method.case.fit(OTHER_KEY, method.value), method.model)
    assert differs == method.case.random


def test_lowers_for_cuda_and_tpu_without_host_callbacks(method):
    assert not re.search(r"custom_call @\w*callback", method.lowered)


def test_products_ask_for_full_precision(method):
    if not method.case.full_precision:
        pytest.skip("a neural network may use the accelerator's fast products")
    products = re.findall(r"stablehlo\.dot_general.*", method.lowered)
    assert [line for line in products if "HIGHEST" not in line] == []


def test_a_loaded_model_predicts_the_same(method, tmp_path):
    uj.save(tmp_path / "model.uj", method.model)
    loaded = uj.load(tmp_path / "model.uj")
    np.testing.assert_array_equal(method.case.predict(loaded), method.case.predict(method.model))
