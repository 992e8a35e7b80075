"""Quotas, settings and devices that the caller has chosen."""

import threading

import jax
import pytest

from unsup_jax import parallel
from unsup_jax.parallel import quotas, schedules

VERSION_2 = {
    "own": "0::/jobs/7",
    "jobs/cpu.max": "250000 100000",
    "jobs/7/cpu.max": "max 100000",
    "jobs/7/memory.max": "1000000",
    "memory.max": "max",
}
VERSION_1 = {
    "own": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "1000000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_quota_caps_cores_and_memory(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(quotas, "CGROUPS", tmp_path)
    monkeypatch.setattr(quotas, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name in ("memory", "_cpu_quota"):
        monkeypatch.setattr(quotas, name, getattr(quotas, name).__wrapped__)
    with jax.default_device("cpu"):
        assert (parallel.core_count(), parallel.device_memory()) == (3, 1_000_000)


def test_the_callers_settings_reach_every_thread(monkeypatch):
    monkeypatch.setattr(quotas, "cores", lambda: 3)
    together = threading.Barrier(3, timeout=60)

    def settings(_):
        together.wait()
        return jax.default_matmul_precision.value, jax.debug_nans.value, schedules.override.value

    with jax.default_matmul_precision("bfloat16"), jax.debug_nans(), parallel.schedule("cpu"):
        assert parallel.map_threads(settings, range(3)) == [("bfloat16", True, "cpu")] * 3


def test_nested_calls_finish_and_pass_errors_on():
    def inner(count):
        return parallel.map_threads(lambda i: 6 // (3 - i), range(count))

    assert parallel.map_threads(inner, [1, 2, 3]) == [[2], [2, 3], [2, 3, 6]]
    with pytest.raises(ZeroDivisionError):
        parallel.map_threads(inner, [1, 2, 4])


def test_the_default_device_picks_the_schedule(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        assert parallel.on_cpu()
        with parallel.schedule("accelerator"):
            assert not parallel.on_cpu()


SLURM = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "2"}
SLURM |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


@pytest.mark.parametrize(
    ("given", "environment", "host"),
    [
        ("127.0.0.1:7000", {}, "127.0.0.1"),
        ("127.0.0.1:7000", {"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.2:7000"}, "127.0.0.2"),
        (None, {"JAX_COORDINATOR_ADDRESS": "127.0.0.3:7000"}, "127.0.0.3"),
        (None, SLURM, "localhost"),
    ],
)
def test_the_coordinator_listens_on_one_address(given, environment, host, monkeypatch):
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: asked.update(options))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    parallel.connect(given)
    assert asked["coordinator_bind_address"].rpartition(":")[0] == host
