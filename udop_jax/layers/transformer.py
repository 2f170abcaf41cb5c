"""T5's encoder and decoder layers: pre-norm, no biases, ReLU."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32, Int

from udop_jax.layers.attention import Keys, Mask, attend
from udop_jax.layers.linear import RMSNorm, normal, project
from udop_jax.layers.mode import Mode
from udop_jax.layers.relative_bias import RelativeBias

States = Float32[Array, "batch length width"]
Layer = TypeVar("Layer", bound=nnx.Module)


@dataclasses.dataclass(frozen=True)
class LayerShape:
    width: int
    heads: int
    head_size: int
    feed_forward: int


class KeysValues(NamedTuple):
    keys: Keys
    values: Keys


class Cache(NamedTuple):
    """A layer's keys and values so far, and the position at which the next ones go."""

    past: KeysValues
    position: Int[Array, ""]


class Attention(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        width, inner = shape.width, shape.heads * shape.head_size
        self.head_size = shape.head_size
        # T5 leaves scores unscaled, and starts with smaller queries instead.
        self.query = normal(rngs, (width, inner), (width * shape.head_size) ** -0.5)
        self.key = normal(rngs, (width, inner), width**-0.5)
        self.value = normal(rngs, (width, inner), width**-0.5)
        self.output = normal(rngs, (inner, width), inner**-0.5)

    def _heads(self, x: States, kernel: nnx.Param, mode: Mode) -> Keys:
        projected = project(x, kernel[...], mode.dtype)
        return projected.reshape(*x.shape[:2], -1, self.head_size).swapaxes(1, 2)

    def keys_values(self, x: States, mode: Mode) -> KeysValues:
        return KeysValues(self._heads(x, self.key, mode), self._heads(x, self.value, mode))

    def __call__(
        self, x: States, source: KeysValues, mask: Mask, bias: RelativeBias | None, mode: Mode
    ) -> States:
        # As in T5X, all queries share one dropout mask, which is the same as dropping values.
        values = mode.dropout(source.values, mask_shape=(*source.values.shape[:-1], 1))
        queries = self._heads(x, self.query, mode)
        mixed = attend(
            queries, source.keys, values, mask, bias, dtype=mode.dtype, back_end=mode.attention
        )
        return project(mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1), self.output[...], mode.dtype)


class FeedForward(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        self.expand = normal(rngs, (shape.width, shape.feed_forward), shape.width**-0.5)
        self.reduce = normal(rngs, (shape.feed_forward, shape.width), shape.feed_forward**-0.5)

    def __call__(self, x: States, mode: Mode) -> States:
        hidden = jax.nn.relu(mode.dropout(project(x, self.expand[...], mode.dtype)))
        return project(hidden, self.reduce[...], mode.dtype)


class EncoderLayer(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        self.attention_norm = RMSNorm(shape.width)
        self.attention = Attention(shape, rngs)
        self.feed_forward_norm = RMSNorm(shape.width)
        self.feed_forward = FeedForward(shape, rngs)

    def __call__(self, x: States, mask: Mask, bias: RelativeBias, mode: Mode) -> States:
        normed = self.attention_norm(x)
        source = self.attention.keys_values(normed, mode)
        x += mode.dropout(self.attention(normed, source, mask, bias, mode))
        return x + mode.dropout(self.feed_forward(self.feed_forward_norm(x), mode))


class DecoderLayer(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        self.attention_norm = RMSNorm(shape.width)
        self.attention = Attention(shape, rngs)
        self.cross_attention_norm = RMSNorm(shape.width)
        self.cross_attention = Attention(shape, rngs)
        self.feed_forward_norm = RMSNorm(shape.width)
        self.feed_forward = FeedForward(shape, rngs)

    def __call__(
        self,
        x: States,
        mask: Mask,
        bias: RelativeBias,
        memory: KeysValues,
        memory_mask: Mask,
        mode: Mode,
        cache: Cache | None = None,
    ) -> tuple[States, KeysValues]:
        """Also returns its own keys and values. Consecutive rows (beams) may share a memory."""
        normed = self.attention_norm(x)
        source = self.attention.keys_values(normed, mode)
        if cache is not None:
            source = jax.tree.map(
                lambda past, new: jax.lax.dynamic_update_slice_in_dim(
                    past, new.astype(past.dtype), cache.position, axis=2
                ),
                cache.past,
                source,
            )
        x += mode.dropout(self.attention(normed, source, mask, bias, mode))
        normed = self.cross_attention_norm(x).reshape(len(memory.keys), -1, x.shape[-1])
        recalled = self.cross_attention(normed, memory, memory_mask, None, mode)
        x += mode.dropout(recalled.reshape(x.shape))
        return x + mode.dropout(self.feed_forward(self.feed_forward_norm(x), mode)), source


def stack(build: Callable[[nnx.Rngs], Layer], depth: int, rngs: nnx.Rngs) -> Layer:
    """`depth` layers as one module, whose weights have a leading axis of that size."""
    keys = jax.random.split(rngs.params(), depth)
    return nnx.vmap(lambda key: build(nnx.Rngs(key)))(keys)


def _depth(weights: nnx.State) -> int:
    return len(jax.tree.leaves(weights)[0])


def scan(
    layers: Layer, apply: Callable[[Layer, States, Mode], States], x: States, mode: Mode
) -> States:
    """Applies a stack layer by layer, compiling one layer only."""
    graph, weights = nnx.split(layers)

    def step(x: States, layer: tuple[nnx.State, Array]) -> tuple[States, None]:
        return apply(nnx.merge(graph, layer[0]), x, mode.for_layer(layer[1])), None

    return jax.lax.scan(step, x, (weights, jnp.arange(_depth(weights))))[0]


def unstack(layers: Layer, dtype: str) -> list[Layer]:
    """Separate layers with kernels in `dtype`, for loops that must not slice and cast each time."""
    graph, weights = nnx.split(layers)
    weights = jax.tree.map(lambda w: w.astype(dtype) if w.ndim == 3 else w, weights)
    return [
        nnx.merge(graph, jax.tree.map(lambda w, number=number: w[number], weights))
        for number in range(_depth(weights))
    ]
