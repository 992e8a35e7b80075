"""NumPy's twins give what XLA gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from unsup_jax import parallel

pytestmark = pytest.mark.xdist_group("core")


def arithmetic(x, i):
    smooth = jax.nn.sigmoid(x) + jnp.tanh(x) ** 3 + jnp.log1p(abs(x)) * lax.rsqrt(1 + x * x)
    return smooth, i // 3, i % 4, -i // -2, jnp.clip(x, -1, 1), jax.nn.logsumexp(x, 1), x.var(0)


def products(x, i):
    cube = x[:, :, None] * x[:, None]
    return x @ x.T, x[0] @ x[1], jnp.einsum("nij,nj->in", cube, x), jnp.einsum("nij,mj", cube, x)


def gathers(x, i):
    windows = jax.vmap(lambda start: lax.dynamic_slice(x, (start, 1), (2, 3)))(i)
    filled = x.at[i].get(mode="fill"), jnp.take_along_axis(x, i[:6, None], 1), x.T.take(i, 1)
    return x[i], x[:, i], x[i, i], x[i[0]], windows, filled, jax.vmap(jnp.take)(x, i[:6])


def scatters(x, i):
    each = jax.vmap(lambda row, place: row.at[place].set(7))(x, i[:6])
    added = x.at[i].add(1), x.at[:, i].max(x[:, :1]), x.at[i, i].min(-1, mode="clip")
    return each, added, x.at[i[0]].set(0), x.at[1:3].set(0), jnp.bincount(i, length=5)


def orders(x, i):
    ranked = lax.top_k(i, 4), lax.top_k(x, 2), jnp.argsort(i), jnp.sort(x, 0), x.argmin(0)
    return ranked, x.cumsum(1), lax.cummax(x, 0, reverse=True), jnp.flip(x, 1), (x > 0).all(1)


def shapes(x, i):
    padded = jnp.pad(x, ((1, 2), (0, 1))), lax.pad(x, 9.0, [(-1, 2, 1), (1, -2, 0)])
    return padded, jnp.stack([x, -x], 1), jnp.split(x, 2), jnp.tile(i, 2), x[::2, 1:], [*x.T]


def loops(x, i):
    doubled = lax.while_loop(lambda a: a < 50, lambda a: 2 * a, 1 + abs(i[0]))
    scanned = lax.scan(lambda c, row: (c + row, c), x[0], x, reverse=True)
    return doubled, scanned, lax.cond(i[0] > 2, jnp.sin, jnp.cos, x)


def reuses(x, i):
    """Values that may be written over, beside views of them and arguments that may not."""
    y, z, rows = x + 1, x * 2, jnp.broadcast_to(x[:, :1], x.shape)
    view, zeros = y.reshape(-1), jnp.zeros_like(x)
    kept = jnp.where(x < 9, x, 0) * 3, jnp.where(x[:, :1] < 9, 1.0, x), jnp.exp(rows) + 1
    return kept, y + 2, view, -z.T, z.at[0].set(1), (x @ x.T).at[1].add(1), zeros.at[i].add(1), x


def ties(x, i):
    long = jnp.tile(jnp.floor(x).at[0, :3].set(jnp.array([jnp.nan, jnp.inf, -jnp.inf])), 9)
    return lax.top_k(long, 2), lax.top_k(long, 40), lax.top_k(long.T > 0, 3), lax.top_k(x, 0)


FUNCTIONS = [arithmetic, products, gathers, scatters, orders, shapes, loops, reuses, ties]


@pytest.mark.parametrize("function", FUNCTIONS)
@given(seed=st.integers(0, 2**16))
def test_the_host_agrees_with_xla(function, seed):
    generator = np.random.default_rng(seed)
    x, i = generator.normal(size=(6, 5)).astype(np.float32), generator.integers(-8, 9, 7)
    found, expected = parallel.on_host(function, x, i), jax.jit(function)(x, i)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_nothing_is_compiled(function, compilations):
    with compilations() as seen:
        parallel.on_host(function, np.ones((6, 7)), np.arange(8))
    assert seen == []


def test_an_operation_without_a_twin_is_compiled():
    assert parallel.on_host(lax.lgamma, 5.0) == pytest.approx(np.log(24))


def scaled(factor, x):
    return factor * x.sum(1)


@pytest.mark.parametrize("schedule", ["cpu", "accelerator"])
@pytest.mark.parametrize("count", [0, 3, 37, 200])
def test_any_number_of_rows_is_served(schedule, count):
    x = np.arange(2.0 * count).reshape(-1, 2)

    def serve(x):
        return parallel.serve(scaled, (2.0,), (x,), 16)

    with parallel.schedule(schedule):
        for found in (serve(x), serve(jnp.asarray(x)), jax.jit(serve)(x)):
            np.testing.assert_allclose(found, 2 * x.sum(1))


def test_chunks_that_overlap_count_each_row_once():
    x = np.arange(37.0)
    assert parallel.sum_chunks(jnp.dot, 16, np.ones(37), x) == x.sum()
