import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest
from hypothesis import settings

# Most of the tests' time is compilation. The workers already fill the cores, so compiling in
# parallel would only add work, and the programs are too short to repay LLVM's optimiser.
FLAGS = "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=1"
if jax.__version_info__ < (0, 11):  # the older code generator takes a third less time
    FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", FLAGS)

SHORT_RUNS = ("conformance", "core", "test_estimators.py", "test_algorithm.py", "test_precision.py")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """The workers, and the commands that they start, share what they compile."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"


@pytest.fixture(autouse=True, scope="module")
def room_to_compile():
    """Each compiled kernel maps memory, and XLA aborts at Linux's limit of 65,530 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def unoptimised_where_runs_are_short(request):
    is_short = any(part in SHORT_RUNS for part in request.path.parts[-2:])
    jax.config.update("jax_disable_most_optimizations", is_short)


@pytest.fixture
def compilations():
    """`with compilations() as seen:` lists the programs that were lowered inside the block."""

    @contextmanager
    def watch():
        seen = []

        def listen(event, duration, **details):
            if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch
