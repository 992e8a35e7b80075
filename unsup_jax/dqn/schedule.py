"""Schedule: the forms of a branch, a scan and a product that suit each kind of device."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from unsup_jax.parallel import by_schedule, on_cpu

Result = TypeVar("Result")
Carry = TypeVar("Carry")

LONGEST_PACKED = 4096  # numbers in a step's outputs; more are not worth the extra copy


def choose(
    condition: Array | bool, if_so: Callable[[], Result], if_not: Callable[[], Result]
) -> Result:
    """`lax.cond`. An accelerator computes both sides, since a branch makes its host wait."""
    if isinstance(condition, bool):
        return if_so() if condition else if_not()
    return lax.cond(condition, if_so, if_not) if on_cpu() else select(condition, if_so(), if_not())


@jax.jit
def select(condition: Array, if_so: Result, if_not: Result) -> Result:
    """`jnp.where` for pytrees."""
    return jax.tree.map(partial(jnp.where, condition), if_so, if_not)


def loop_lengths(count: Array, least: int, most: int) -> list[Any]:
    """Loops that add up to `count` trips. An accelerator's host waits on one of unknown length."""
    if least == most:
        return [least]
    return by_schedule(cpu=[count], accelerator=[least, count - least])


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Result]], carry: Carry, inputs: Any, output_size: int
) -> tuple[Carry, Result]:
    """`lax.scan` of a step whose outputs hold about `output_size` numbers."""
    suited = _scan_packed if output_size <= LONGEST_PACKED else lax.scan
    return by_schedule(cpu=suited, accelerator=lax.scan)(step, carry, inputs)


def product(kernel: Array, x: Array) -> Array:
    """`kernel @ x`, of matrices."""
    multiply: Any = by_schedule(cpu=_product_on_cpu, accelerator=jnp.matmul)
    return multiply(kernel, x)


def _scan_packed(step: Callable[..., Any], carry: Any, inputs: Any) -> tuple[Any, Any]:
    """Each step's outputs are written as one row.

    XLA hands many small writes at once to a second thread, which takes longer than the step.
    """
    unpackers = []

    def packed(carry: Any, inputs: Any) -> tuple[Any, Array]:
        carry, outputs = step(carry, inputs)
        row, unpack = ravel_pytree(outputs)
        unpackers.append(unpack)
        return carry, row

    carry, rows = lax.scan(packed, carry, inputs)
    return carry, jax.vmap(unpackers[-1])(rows)


@jax.custom_jvp
def _product_on_cpu(kernel: Array, x: Array) -> Array:
    return kernel @ x


@_product_on_cpu.defjvp
def _derivative(point: tuple[Array, Array], change: tuple[Array, Array]) -> tuple[Array, Array]:
    """In the gradient, XLA multiplies by a transposed copy twice as fast as by a view."""

    def via_transpose(matrix: Array) -> Array:
        return lax.optimization_barrier(matrix.T).T

    (kernel, x), (kernel_change, x_change) = point, change
    if x.shape[1] > 16 * len(x):  # a convolution's patches
        kernel_change = via_transpose(kernel_change)
    tangent = kernel_change @ x + via_transpose(kernel) @ x_change
    # A transposition that is folded into a product sends it to a slow kernel.
    return kernel @ x, lax.optimization_barrier(tangent)
