"""The loop over chunks of rows inside a compiled program, which bounds its memory."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from unsup_jax.parallel.schedules import on_cpu

Carry = TypeVar("Carry")
Result = TypeVar("Result")


def fold_chunks(
    visit: Callable[..., Carry], carry: Carry, size: int, *rows: Any, count: Any = None
) -> Carry:
    """`carry = visit(carry, start, fresh, *chunks)` for `size` rows of each pytree at a time.

    Nothing is padded or copied: the last chunk slides back to fit, and `fresh` (size,) marks the
    rows that no earlier chunk held. With `count`, which may be traced, the loop ends once it has
    covered that many rows, and later ones are not fresh.
    """
    rows = jax.tree.map(jnp.asarray, rows)
    length = len(jax.tree.leaves(rows)[0])
    size, count = min(size, length), length if count is None else count

    def turn(number: Any, carry: Carry) -> Carry:
        start = jnp.minimum(number * size, length - size)
        places = start + jnp.arange(size)
        chunks = jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, start, size, allow_negative_indices=False), rows
        )
        return visit(carry, start, (places >= number * size) & (places < count), *chunks)

    if size == length:
        return visit(carry, 0, jnp.arange(size) < count, *rows)
    turns = -(-count // size)
    # An accelerator pays a kernel for each use of the counter.
    unroll = isinstance(turns, int) and turns <= 2 and not on_cpu()
    return lax.fori_loop(0, turns, turn, carry, unroll=unroll)


def map_chunks(function: Callable[..., Result], size: int, *rows: Any, count: Any = None) -> Result:
    """`function(*rows)`, whose results have an entry for each row, `size` rows at a time.

    With `count`, entries past the chunks that cover that many rows are 0.
    """
    length = len(jax.tree.leaves(rows)[0])
    if length <= size:
        return function(*rows)

    def store(results: Result, start: Array, fresh: Array, *chunks: Any) -> Result:
        def put(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(
                whole, part, start, 0, allow_negative_indices=False
            )

        return jax.tree.map(put, results, compiled(*chunks))

    compiled = jax.jit(function)  # traced once, for its shapes and for the loop
    shapes = compiled.eval_shape(*_chunk_shapes(rows, size))
    blank = jax.tree.map(lambda a: jnp.zeros((length, *a.shape[1:]), a.dtype), shapes)
    return fold_chunks(store, blank, size, *rows, count=count)


def sum_chunks(function: Callable[..., Result], size: int, weights: Array, *rows: Any) -> Result:
    """The sum of `function(weights, *rows)` over chunks. A row of weight 0 must add nothing."""
    if len(weights) <= size:
        return function(weights, *rows)

    def add(total: Result, start: Array, fresh: Array, weights: Array, *chunks: Any) -> Result:
        weights = jnp.where(fresh, weights, jnp.zeros_like(weights))
        return jax.tree.map(jnp.add, total, compiled(weights, *chunks))

    compiled = jax.jit(function)
    blank = jax.tree.map(
        jnp.zeros_like, compiled.eval_shape(*_chunk_shapes((weights, *rows), size))
    )
    return fold_chunks(add, blank, size, weights, *rows)


def _chunk_shapes(rows: tuple[Any, ...], size: int) -> tuple[Any, ...]:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct((size, *a.shape[1:]), a.dtype), rows)
