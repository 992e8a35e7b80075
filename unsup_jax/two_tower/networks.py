"""The towers: the built-in perceptron, or the user's own flax module."""

import math

import chex
import jax
import jax.numpy as jnp
import optax
from chex import ArrayTree
from flax import linen as nn
from jax import Array
from jax.flatten_util import ravel_pytree

from unsup_jax.core.keys import fork, random_bits
from unsup_jax.two_tower.config import ITEMS, SIDES, USERS, Config, Module
from unsup_jax.two_tower.history import summarize

_BIAS_SIZE = 0.1  # at the start, so that an input of zeros has a direction too


class Tower(nn.Module):
    """A multilayer perceptron whose output has length 1."""

    hidden: tuple[int, ...]
    rank: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return unit(nn.Dense(self.rank)(x))


def unit(vectors: Array) -> Array:
    """`vectors` scaled to length 1 along their last axis."""
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-12)


def tower_input(features: Array, sums: Array | None) -> Array:
    """Scaled features (rows, columns), followed by the summary of a history if there is one."""
    return features if sums is None else jnp.hstack([features, summarize(sums)])


def encode(params: ArrayTree, x: Array, side: int, config: Config) -> Array:
    """One side's unit vectors (rows, rank) for its inputs (rows, columns)."""
    chex.assert_rank(x, 2)
    module = config.tower(side)
    if module is None:
        last = params["params"][f"Dense_{len(config.hidden)}"]  # type: ignore[index]
        return jnp.asarray(Tower(config.hidden, len(last["bias"])).apply(params, x))
    return unit(jax.vmap(lambda row: _apply(module, params, row))(x))


def initial_params(
    key: Array, inputs: list[Array], given: list[ArrayTree | None], config: Config
) -> tuple[ArrayTree, ArrayTree]:
    """Both towers' parameters. A built-in tower takes the length of an own one's vectors.

    Args:
        key: decides them.
        inputs: for each side, one row (columns,).
        given: for each side, the parameters that its module came with, as `params_in` gives them.
        config: holds the modules.
    """
    params, ranks = list(given), set()
    for side, name in zip(SIDES, ("user_tower", "item_tower"), strict=True):
        if (module := config.tower(side)) is not None:
            if isinstance(module, nn.Module):
                params[side] = module.init(fork(key, side), inputs[side])
            ranks.add(_rank_of(module, params[side], inputs[side], name))
    if len(ranks) > 1:
        raise ValueError(f"the towers must give vectors of one length, not {sorted(ranks)}")
    tower = Tower(config.hidden, ranks.pop() if ranks else config.rank)
    shapes = [
        jax.eval_shape(tower.init, key, x) if own is None else own
        for own, x in zip(params, inputs, strict=True)
    ]
    # One draw for all: flax's one for each array compiles slowly.
    flat, unflatten = ravel_pytree(optax.tree.zeros_like(shapes))
    noise = unflatten(uniform(fork(key, len(SIDES)), flat.shape).astype(flat.dtype))

    def drawn(side: int) -> ArrayTree:
        if params[side] is None:
            return jax.tree.map(_lecun_uniform, noise[side])
        return jax.tree.map(_with_bias, params[side], noise[side])

    return drawn(USERS), drawn(ITEMS)


def params_in(module: "Module | None") -> ArrayTree | None:
    """The parameters that an nnx module holds. A linen module holds none."""
    if module is None or isinstance(module, nn.Module):
        return None
    from flax import nnx  # slow to import

    if not isinstance(module, nnx.Module):
        raise ValueError(f"a tower must be a flax module, not a {type(module).__name__}")
    return nnx.to_pure_dict(nnx.state(module, nnx.Param))


def uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Noise between −1 and 1."""
    return random_bits(key, shape) / 2.0**31 - 1


def _apply(module: Module, params: ArrayTree, row: Array) -> Array:
    if isinstance(module, nn.Module):
        return jnp.asarray(module.apply(params, row))  # type: ignore[arg-type]
    from flax import nnx

    graph, state, rest = nnx.split(module, nnx.Param, ...)  # type: ignore[misc]
    state = nnx.clone(state)
    nnx.replace_by_pure_dict(state, params)  # type: ignore[arg-type]
    return nnx.merge(graph, state, rest, copy=True)(row)


def _rank_of(module: Module, params: ArrayTree, row: Array, name: str) -> int:
    try:
        vector = jax.eval_shape(lambda params, row: _apply(module, params, row), params, row)
    except TypeError as error:
        raise ValueError(
            f"{name} must take a row of {len(row)} numbers, which are the features and, unless "
            f"use_history=False, a summary of the ratings: {error}"
        ) from error
    if vector.ndim != 1:
        raise ValueError(f"{name} must map one row to one vector, but gives shape {vector.shape}")
    return len(vector)


def _lecun_uniform(noise: Array) -> Array:
    return noise * (math.sqrt(3 / len(noise)) if noise.ndim == 2 else _BIAS_SIZE)


def _with_bias(param: Array, noise: Array) -> Array:
    return jnp.where(param.ndim == 1 and (param == 0).all(), _BIAS_SIZE * noise, param)
