"""Between a model as a module, and its weights as plain nested arrays."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from udop_jax.models.architectures import Architecture, module
from udop_jax.models.protocol import Sharder, Weights


@functools.cache
def _abstract(config: Architecture) -> tuple[nnx.GraphDef[Any], Any]:
    return nnx.split(nnx.eval_shape(lambda: module(config, nnx.Rngs(0))))


def weight_shapes(config: Architecture) -> Weights:
    """The weights' shapes and types, without allocating them."""
    return nnx.to_pure_dict(_abstract(config)[1])


def _drawn(config: Architecture, seed: int) -> Weights:
    return nnx.to_pure_dict(nnx.state(module(config, nnx.Rngs(jax.random.key(seed)))))


def initial_weights(config: Architecture, seed: int, sharder: Sharder | None = None) -> Weights:
    """Each device draws only its own part, and the values do not depend on the mesh."""
    shardings = sharder and sharder(weight_shapes(config))
    return jax.jit(_drawn, static_argnums=0, out_shardings=shardings)(config, seed)


def bind(config: Architecture, weights: Weights) -> Any:
    """The model with these weights. Cheap, and meant to be called inside `jax.jit`."""
    graph, shapes = _abstract(config)
    state = jax.tree.map(lambda leaf: leaf, shapes)
    nnx.replace_by_pure_dict(state, jax.tree.map(jnp.asarray, weights))
    return nnx.merge(graph, state)
