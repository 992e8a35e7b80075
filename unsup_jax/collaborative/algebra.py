"""The small algebra between row solves, which a plain call runs in NumPy."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import ThreadpoolController

from unsup_jax.parallel import Progress
from unsup_jax.parallel.arrays import namespace

_blas = cache(ThreadpoolController)
_limiting_blas = threading.Lock()


def eigh(matrix: Any) -> tuple[Any, Any]:
    """Eigenvalues, none negative, and eigenvectors with the same signs on every backend."""
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(matrix)
    leaning = xp.sin(xp.arange(1, len(matrix) + 1, dtype=matrix.dtype)) @ vectors
    return xp.maximum(values, 0), xp.where(leaning < 0, -vectors, vectors)


def orthonormal(vectors: Any) -> Any:
    """Orthonormal columns with the span of `vectors`, and zeros where their rank runs out."""
    xp = namespace(vectors)
    powers, rotation = eigh(vectors.T @ vectors)
    return vectors @ (rotation / xp.sqrt(xp.where(powers > 1e-6 * powers[-1], powers, xp.inf)))


def repeat(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    steps: int,
    progress: Progress | None = None,
) -> tuple[Any, Any]:
    """`jax.lax.scan(step, state, range(steps))`, which a plain call runs from Python."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(state)):
        return jax.lax.scan(step, state, jnp.arange(steps))
    history = []
    for number in range(steps):
        state, output = step(state, number)
        history.append(jax.block_until_ready(output))
        if progress:
            progress(number + 1, steps)
    return state, np.array(history)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep NumPy's idle BLAS threads from spinning on the cores that the row solver needs."""
    with ExitStack() as stack:
        # Of fits that run at the same time, only the first may set the limit and restore it.
        if _limiting_blas.acquire(blocking=False):
            stack.callback(_limiting_blas.release)
            stack.enter_context(_blas().limit(limits=1, user_api="blas"))
        yield
