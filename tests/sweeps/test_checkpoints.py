import importlib
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unsup_jax as uj
from unsup_jax.sweeps import groups

KEY = jax.random.key(0)


def scaled(data):
    def function(key, scale):
        curve = scale * data + jax.random.normal(key, data.shape)
        return {"loss": curve.sum(), "curve": curve}

    return function


@pytest.fixture(params=[True, False], ids=["compiled", "eager"])
def sweep(request, tmp_path, monkeypatch):
    """Sweeps with a checkpoint, and also says how many runs it computed."""
    monkeypatch.setattr(uj.parallel.runs, "CACHE_BYTES", 0)
    kind, computed = groups.CompiledGroup if request.param else groups.EagerGroup, []
    execute = kind.execute
    monkeypatch.setattr(kind, "execute", lambda g, runs: computed.extend(runs) or execute(g, runs))

    def run(function, key=KEY, folder=tmp_path / "runs", **options):
        computed.clear()
        result = uj.sweep(function, key, compiled=request.param, checkpoint=folder, **options)
        return result, len(computed)

    return run


def test_an_interrupted_sweep_resumes_to_the_same_bits(sweep):
    def interrupt(done, total):
        if done >= 3:
            raise KeyboardInterrupt

    function, options = scaled(np.ones(3)), {"seeds": 20, "scale": [1.0, 2.0, np.nan]}
    with pytest.raises(KeyboardInterrupt):
        sweep(function, progress=interrupt, **options)
    resumed, computed = sweep(function, **options)
    whole, _ = sweep(function, folder=None, **options)
    assert computed <= 57 and resumed.table.equals(whole.table)
    np.testing.assert_array_equal(resumed.output(0)["curve"], whole.output(0)["curve"])
    assert sweep(function, **options)[1] == 0


def test_a_grid_that_has_grown_runs_only_what_is_new(sweep):
    sweep(scaled(np.ones(3)), seeds=2, scale=[1.0, 2.0])
    result, computed = sweep(scaled(np.ones(3)), seeds=3, scale=[0.5, 2.0, 1.0])
    assert computed == 5
    assert result.table.equals(
        sweep(scaled(np.ones(3)), folder=None, seeds=3, scale=[0.5, 2.0, 1.0])[0].table
    )


def test_other_data_code_or_key_is_never_taken_for_a_finished_run(sweep):
    for function, key in [
        (scaled(np.ones(3)), KEY),
        (scaled(np.ones(3)), jax.random.key(1)),
        (scaled(np.arange(3.0)), KEY),
        (lambda key, scale: jnp.sin(scale), KEY),
        (lambda key, scale: jnp.cos(scale), KEY),
    ]:
        assert sweep(function, key, scale=[1.0, 2.0])[1] == 2


def test_a_damaged_file_costs_only_its_runs(sweep, tmp_path):
    before, _ = sweep(scaled(np.ones(3)), scale=[1.0, 2.0, 3.0])
    damaged = next((tmp_path / "runs").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-9])
    after, computed = sweep(scaled(np.ones(3)), scale=[1.0, 2.0, 3.0])
    assert computed == 1 and after.table.equals(before.table)


STUDY = """
import dataclasses, enum, functools, logging, pathlib
import flax.linen as nn, jax, numpy as np, optax, polars as pl
import study_helpers
from study_helpers import imported_by_name

DATA = np.array([1.0, 2.0])
FOLDER = pathlib.Path(__file__).parent
TABLE, LOG = str(FOLDER / "table.csv"), FOLDER / "calls.txt"
OPTIMIZER, log = optax.adam(1e-3), logging.getLogger("study")

class Kind(enum.Enum):
    ONE = 3.0

class Network(nn.Module):
    def __call__(self):
        return 4.0

@dataclasses.dataclass
class Scorer:
    weight: float = 5.0
    @property
    def doubled(self):
        return self.weight * 2.0

@functools.lru_cache
def cached(default=6.0):
    return default

@jax.jit
def jitted():
    return 7.0

def on_host(scale):
    from study_late import LATE
    with LOG.open("a") as file:
        file.write("." if "a" in {"a", "b", "c"} else OPTIMIZER and log)
    files = float((FOLDER / "number.txt").read_text()) + pl.read_csv(TABLE).item()
    helpers = study_helpers.through_module() + imported_by_name() + LATE
    objects = Kind.ONE.value + Network().apply({}) + Scorer().doubled + cached()
    return np.float32(scale * DATA.sum() + files + helpers + objects + 8.0)

def eager(key, scale):
    return float(on_host(scale) + jitted())

def compiled(key, scale):
    return jax.pure_callback(on_host, jax.ShapeDtypeStruct((), np.float32), scale) + jitted()
"""
FILES = {
    "study.py": STUDY,
    "study_helpers.py": "through_module = lambda: 9.0\nimported_by_name = lambda: 10.0",
    "study_late.py": "LATE = 11.0",
    "number.txt": "12.0",
    "table.csv": "a\n13.0",
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Writes a researcher's files, with one number edited or none, and imports them anew."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(edited="nothing"):
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(edited, "100.0"))
            monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("study")

    return load


@pytest.mark.parametrize("name", ["eager", "compiled"])
def test_an_edit_anywhere_that_an_imported_function_leads_is_run_afresh(name, study, tmp_path):
    def value_and_calls(edited):
        (tmp_path / "calls.txt").write_text("")
        function, options = getattr(study(edited), name), {"compiled": name == "compiled"}
        result = uj.sweep(function, KEY, scale=1.0, checkpoint=tmp_path / "runs", **options)
        return result.table["value"].item(), len((tmp_path / "calls.txt").read_text())

    first, _ = value_and_calls("nothing")
    assert value_and_calls("nothing") == (first, 0)
    for number in range(2, 14) if name == "eager" else (2, 9, 12):
        value, calls = value_and_calls(f"{number}.0")
        assert calls == 1 and value > first, number


def test_another_process_recognises_the_same_function(study, tmp_path):
    uj.sweep(study().eager, KEY, scale=1.0, compiled=False, checkpoint=tmp_path / "runs")
    call = "uj.sweep(study.eager, jax.random.key(0), scale=1.0, compiled=False, checkpoint='runs')"
    code = f"import sys; sys.path[:0] = {sys.path}; import jax, study, unsup_jax as uj; {call}"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "calls.txt").read_text() == "."


@pytest.mark.parametrize("opaque", [threading.Lock(), lambda: globals()["KEY"]])
def test_what_cannot_be_shown_unchanged_is_not_kept(opaque, tmp_path, caplog):
    uj.sweep(lambda key: float(bool(opaque)), KEY, compiled=False, checkpoint=tmp_path)
    assert "its runs are not kept" in caplog.text and not any(tmp_path.iterdir())
