"""What an H100 would be asked to do, from XLA's NVIDIA compiler and no card. These are not speeds.

It needs `pip install ".[cuda]"`, and `without_a_card` must come before JAX starts a backend.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental.topologies import get_topology_desc

import unsup_jax as uj

CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
NO_KERNEL = re.compile(r"parameter|constant|(get-)?tuple(-element)?|bitcast|after-all|opt-barrier")


@dataclass(frozen=True)
class Cost:
    """One turn of a loop whose length is unknown counts once, as does the longest branch."""

    kernels: int = 0
    waits: int = 0  # for the host to read a condition

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.kernels + other.kernels, self.waits + other.waits)


def without_a_card() -> Any:
    """A device to compile for. Nothing can be autotuned, so products go to cuBLAS."""
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_enable_triton_gemm=false"
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    versions = "dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 }"
    names = 'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"'
    target = f"gpu_device_info {{ {fields} }} {names} {versions}"
    return get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices[0]


def report(card: Any, name: str, function: Callable[..., Any], *arguments: Any) -> None:
    """Print the cost of the whole program, and of a turn of its heaviest outermost loop."""
    sharding = jax.sharding.SingleDeviceSharding(card)
    with uj.parallel.schedule("accelerator"):
        shapes = jax.eval_shape(lambda *each: each, *arguments)
        placed = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), shapes
        )
        program = jax.jit(function).lower(*placed).compile()
    computations = re.findall(
        r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", program.as_text(), re.M | re.S
    )
    bodies = {entry or name: body.splitlines() for entry, name, body in computations}
    loops = re.findall(r" body=%([\w.-]+)", "\n".join(bodies["ENTRY "]))
    step = max((_cost(bodies, loop) for loop in loops), key=lambda c: c.kernels, default=Cost())
    whole, scratch = _cost(bodies, "ENTRY "), program.memory_analysis().temp_size_in_bytes / 2**30
    print(f"{name:44}{step.kernels:8}{step.waits:7}{whole.kernels:9}{whole.waits:7}{scratch:9.2f}")


def heading() -> None:
    print(f"{'':44}{'a turn':>15}{'in all':>16}\n{'':44} kernels  waits  kernels  waits      GiB")


def _cost(bodies: dict[str, list[str]], name: str) -> Cost:
    total = Cost()
    for line in bodies[name]:
        operation = re.search(r"[\])}] ([a-z-]+)\(", line)[1]
        if operation == "while":
            turn = _cost(bodies, re.search(r" body=%([\w.-]+)", line)[1])
            turns = re.search(r'known_trip_count":\{"n":"(\d+)', line)
            total += sum([turn] * int(turns[1]), Cost()) if turns else turn + Cost(waits=1)
        elif operation in ("conditional", "call"):
            called = [each for each in re.findall(r"%([\w.-]+)", line)[1:] if each in bodies]
            longest = max((_cost(bodies, each) for each in called), key=lambda c: c.kernels)
            total += longest + Cost(waits=operation == "conditional")
        elif not NO_KERNEL.fullmatch(operation):
            total += Cost(kernels=1)
    return total
