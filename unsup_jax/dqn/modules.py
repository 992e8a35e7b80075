"""One way to start and apply a network, be it the built-in one or the user's, linen or nnx.

Parameters are a dict of collections, of which only "params" is trained. `apply` takes a key while
training, which noisy layers draw from. Dropout is on only where `dropout` says so.
"""

import inspect
import itertools
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import chex
import flax.linen as nn
import jax
from flax import nnx
from jax import Array
from jax.tree_util import Partial, keystr

from unsup_jax.core.keys import fork
from unsup_jax.core.record import Record, static
from unsup_jax.dqn.config import Config
from unsup_jax.dqn.networks import QNetwork

Params = dict[str, chex.ArrayTree]

NO_BATCH_STATISTICS = "the network keeps batch statistics, which training does not update: use "


class BuiltInNetwork(Record):
    """It draws nothing, so a few rows can be served without compiling."""

    module: QNetwork = static()

    def init(self, key: Array, x: Array) -> Params:
        return dict(self.module.init(key, x))

    def apply(
        self, params: Params, x: Array, key: Array | None = None, dropout: bool = False
    ) -> Array:
        return cast(Array, self.module.apply(params, x))


class LinenNetwork(Record):
    module: nn.Module = static()

    def init(self, key: Array, x: Array) -> Params:
        with nn.intercept_methods(_dropout_switch(False)):
            params = dict(self.module.init(key, x))
        if "batch_stats" in params:
            raise ValueError(NO_BATCH_STATISTICS + "nn.LayerNorm")
        return params

    def apply(
        self, params: Params, x: Array, key: Array | None = None, dropout: bool = False
    ) -> Array:
        # flax draws from "params" for any stream that it was not given.
        streams = ["params"] + ["noise"] * (key is not None) + ["dropout"] * dropout
        key = jax.random.key(0) if key is None else key
        rngs = {name: fork(key, number) for number, name in enumerate(streams)}
        with nn.intercept_methods(_dropout_switch(dropout)):
            return cast(Array, self.module.apply(params, x, rngs=rngs))


class NnxNetwork(Record):
    """`source` is a module, whose weights are the initial ones, or a function of `nnx.Rngs`."""

    source: nnx.Module | Callable[[nnx.Rngs], nnx.Module]

    def init(self, key: Array, x: Array) -> Params:
        module = self._module(key)
        if jax.tree.leaves(nnx.state(module, nnx.BatchStat)):
            raise ValueError(NO_BATCH_STATISTICS + "nnx.LayerNorm")
        _, _, _, *collections = _split(module)
        return {
            name: {keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(collection)}
            for name, collection in zip(_NNX_COLLECTIONS, collections, strict=True)
        }

    def apply(
        self, params: Params, x: Array, key: Array | None = None, dropout: bool = False
    ) -> Array:
        def filled(collection: nnx.State, values: Any) -> nnx.State:
            return jax.tree.map_with_path(lambda path, _: values[keystr(path)], collection)

        key = jax.random.key(0) if key is None else key
        graph, keys, counts, *collections = _split(self._module(key))
        streams = itertools.count(1)
        keys = jax.tree.map(lambda _: fork(key, next(streams)), keys)
        collections = list(map(filled, collections, (params[name] for name in _NNX_COLLECTIONS)))
        module = nnx.merge(graph, keys, counts, *collections, copy=True)
        module.set_attributes(deterministic=not dropout, raise_if_not_found=False)
        takes_rngs = "rngs" in inspect.signature(module).parameters
        return module(x, rngs=nnx.Rngs(fork(key, 0))) if takes_rngs else module(x)

    def _module(self, key: Array) -> nnx.Module:
        module = self.source if isinstance(self.source, nnx.Module) else self.source(nnx.Rngs(key))
        if not isinstance(module, nnx.Module):
            raise ValueError(f"network must build an nnx module, not a {type(module).__name__}")
        return module


Network = BuiltInNetwork | LinenNetwork | NnxNetwork

_NNX_COLLECTIONS = "params", "constants"


def build_network(config: Config, num_actions: int) -> Network:
    """The network that `config` asks for."""
    match chosen := config.network:
        case None:
            sizes = num_actions, config.hidden, config.channels
            return BuiltInNetwork(_built_in(*sizes, config.dueling, config.layer_norm))
        case nn.Module():
            return LinenNetwork(chosen)
        case nnx.Module():
            return NnxNetwork(chosen)
    if isinstance(chosen, type) and issubclass(chosen, nn.Module):
        raise ValueError(f"network must be a flax module, not its class: {chosen.__name__}(...)")
    if not callable(chosen):
        raise ValueError(f"network must be a flax module, but is a {type(chosen).__name__}")
    return NnxNetwork(Partial(chosen))


_built_in = cache(QNetwork)  # making a flax module takes longer than one observation's Q-values


def _split(module: nnx.Module) -> list[Any]:
    """Its graph, its random streams' keys and counts, and then the collections."""
    return list(nnx.split(module, nnx.RngKey, nnx.RngCount, nnx.Param, ...))


def _dropout_switch(on: bool) -> Callable[..., Any]:
    """Makes every `nn.Dropout` follow `on`, so that a module needs no flag for training."""

    def intercept(method: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
        if not (isinstance(context.module, nn.Dropout) and context.method_name == "__call__"):
            return method(*args, **options)
        if not on:
            return args[0]
        undecided = context.module.deterministic is None
        return method(args[0], **options | ({"deterministic": False} if undecided else {}))

    return intercept
