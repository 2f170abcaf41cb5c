"""T5's norm, and the vision transformer's."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

NORM_EPSILON = 1e-6

_Vectors = Float32[Array, "*batch width"]


@functools.partial(jax.checkpoint, static_argnums=2)  # Cheaper to redo than to keep.
def _scaled(x: _Vectors, scale: Float32[Array, " width"], epsilon: float) -> _Vectors:
    mean_square = jnp.square(x).mean(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(mean_square + epsilon) * scale


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float = NORM_EPSILON) -> None:
        self.epsilon = epsilon
        self.scale = nnx.Param(jnp.ones(width))

    def __call__(self, x: _Vectors) -> _Vectors:
        return _scaled(x, self.scale[...], self.epsilon)


class LayerNorm(RMSNorm):
    def __init__(self, width: int, epsilon: float = NORM_EPSILON) -> None:
        super().__init__(width, epsilon)
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, x: _Vectors) -> _Vectors:
        return super().__call__(x - x.mean(axis=-1, keepdims=True)) + self.bias[...]
