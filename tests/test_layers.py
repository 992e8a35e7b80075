"""Formula and algorithm files know nothing of NumPy, threads, devices or tracing."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "unsup_jax"
METHODS = ["kmeans", "anomaly", "collaborative", "two_tower", "mdp", "dqn"]
LIBRARIES = {"numpy", "scipy", "polars", "threading", "concurrent", "threadpoolctl", "os"}
MACHINERY = {
    *("xp", "namespace", "__array_namespace__", "is_traced", "Tracer", "on_host", "serve"),
    *("on_cpu", "by_schedule", "default_backend", "core_count", "map_threads", "in_float64"),
    *("device_put", "device_get", "block_until_ready", "enable_x64", "process_index"),
}


def names_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
                yield name
            case ast.alias(name=name) | ast.ImportFrom(module=name):
                yield name.partition(".")[0]


@pytest.mark.parametrize("method", METHODS)
def test_only_entry_and_schedule_files_hold_machinery(method):
    found = {}
    for path in sorted((PACKAGE / method).rglob("*.py")):
        tree = ast.parse(path.read_text())
        if not ast.get_docstring(tree).startswith(("Entry:", "Schedule:")):
            found[path.name] = set(names_in(tree)) & (LIBRARIES | MACHINERY)
    found = {name: words for name, words in found.items() if words}
    assert found == {}
