"""Several processes that run the same script, joined by `jax.distributed`.

With one process, each of these functions but `connect` does nothing and costs nothing.
"""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src.clusters import ClusterEnv
from jax.experimental.multihost_utils import process_allgather

Item = TypeVar("Item")


def connect(
    coordinator: str | None = None,
    processes: int | None = None,
    index: int | None = None,
    *,
    patience: int = 30,
) -> None:
    """Join the other processes. Call it before anything else that uses JAX.

    Under Slurm, Open MPI or on a TPU it needs no arguments. Otherwise `coordinator` is the
    "host:port" of process 0. That listens on the cluster's address alone, or on
    JAX_COORDINATOR_BIND_ADDRESS if it is set.

    Args:
        coordinator: "host:port", or None for the address that the cluster gives.
        processes: how many there are.
        index: this one's number, from 0.
        patience: when a process has been silent for so many seconds, the others end with an error.
    """
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    if coordinator is None:  # JAX would work it out too, but then listen on every interface
        coordinator = ClusterEnv.auto_detect_unset_distributed_params(
            None, processes, index, None, None, 300
        )[0]
    jax.distributed.initialize(
        coordinator,
        processes,
        index,
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        cluster_detection_method=None if None in (coordinator, processes, index) else "deactivate",
        heartbeat_timeout_seconds=patience,
    )
    gather(np.False_)  # The first exchange has a short deadline, so make it while all are in step.


def share(items: Sequence[Item]) -> Sequence[Item]:
    """This process's part of a sequence that all processes hold."""
    index, count = jax.process_index(), jax.process_count()
    return items[len(items) * index // count : len(items) * (index + 1) // count]


def gather(tree: Any) -> list[Any]:
    """Every process's `tree`, as NumPy arrays. Shapes may differ, and float64 stays exact."""
    if jax.process_count() == 1:
        return [jax.tree.map(np.asarray, tree)]
    leaves, structure = jax.tree.flatten(tree)
    outgoing = io.BytesIO()
    for leaf in leaves:
        np.save(outgoing, leaf, allow_pickle=False)
    incoming = [io.BytesIO(message) for message in _exchange(outgoing.getvalue())]
    return [jax.tree.unflatten(structure, [np.load(each) for _ in leaves]) for each in incoming]


def total(tree: Any) -> Any:
    """The float64 sum of every process's `tree`, the same to the last bit on each."""
    return jax.tree.map(lambda *parts: np.sum(parts, axis=0, dtype=np.float64), *gather(tree))


@contextmanager
def failing_together() -> Iterator[None]:
    """Pass an error in one process on to the others, which would otherwise wait for it."""
    try:
        yield
    except Exception as error:
        gather(f"{type(error).__name__}: {error}")
        raise
    for index, message in enumerate(gather("")):
        if message.item():
            raise RuntimeError(f"process {index} failed with {message}")


def _exchange(message: bytes, size: int = 2**14) -> list[bytes]:
    """Every process's message. Sizes are powers of two, so that few shapes ever compile."""
    framed = (len(message).to_bytes(8) + message[: size - 8]).ljust(size, b"\0")
    frames = [row.tobytes() for row in process_allgather(np.frombuffer(framed, np.uint8))]
    needed = 8 + max(int.from_bytes(frame[:8]) for frame in frames)
    if needed > size:
        return _exchange(message, 1 << needed.bit_length())
    return [frame[8:] for frame in frames]
