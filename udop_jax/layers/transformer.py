"""The layers of T5, of the vision transformer and of BERT."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32, Int

from udop_jax.layers import blockwise
from udop_jax.layers.attention import attend
from udop_jax.layers.linear import Frozen, Linear, together
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import LayerNorm, RMSNorm
from udop_jax.layers.pattern import Keys, Pattern, Queries

States = Float32[Array, "batch length width"]

_KEPT_BY_POLICY = {"keep_attention": [blockwise.RESULT], "full": []}


@dataclasses.dataclass(frozen=True)
class Family:
    """What sets one kind of transformer apart from another."""

    norm: type[RMSNorm]
    activation: Callable[[Array], Array]
    biased: bool
    scales_scores: bool
    drops_hidden_units: bool = False


@jax.checkpoint
def _gelu(x: Array) -> Array:
    """The exact one. `jax.nn.gelu` takes the dearer erfc, and keeps three arrays of this size."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


T5 = Family(RMSNorm, jax.nn.relu, biased=False, scales_scores=False, drops_hidden_units=True)
VIT = Family(LayerNorm, _gelu, biased=True, scales_scores=True)
BERT = VIT
"""It differs only in where its norms are."""


@dataclasses.dataclass(frozen=True)
class LayerShape:
    width: int
    heads: int
    head_size: int
    feed_forward: int
    family: Family = T5


class KeysValues(NamedTuple):
    keys: Keys
    values: Keys


class Memory(NamedTuple):
    """What a decoder layer cross-attends to."""

    source: KeysValues
    pattern: Pattern


class Cache(NamedTuple):
    """A layer's keys and values so far, and the places at which the next ones go."""

    past: KeysValues
    places: Int[Array, "batch stride"]

    def extended(self, past: Keys, new: Keys) -> Keys:
        def of_head(past: Array, new: Array, places: Array) -> Array:
            return past.at[places].set(new.astype(past.dtype), mode="drop", unique_indices=True)

        return jax.vmap(jax.vmap(of_head, (0, 0, None)))(past, new, self.places)


class Attention(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        width, inner = shape.width, shape.heads * shape.head_size
        linear = functools.partial(Linear, rngs=rngs, biased=shape.family.biased)
        self.head_size = shape.head_size
        # T5 leaves scores unscaled, and starts with smaller queries instead.
        self.query_scale = shape.head_size**-0.5 if shape.family.scales_scores else 1.0
        self.query = linear(width, inner, gain=shape.head_size**-0.5 / self.query_scale)
        self.key = linear(width, inner)
        self.value = linear(width, inner)
        self.output = linear(inner, width)

    def _heads(self, x: States, linears: list[Linear], mode: Mode) -> list[Keys]:
        outputs = together(linears, x, mode.dtype)
        return [y.reshape(*x.shape[:2], -1, self.head_size).swapaxes(1, 2) for y in outputs]

    def queries(self, x: States, mode: Mode) -> Queries:
        return self._heads(x, [self.query], mode)[0]

    def keys_values(self, x: States, mode: Mode) -> KeysValues:
        return KeysValues(*self._heads(x, [self.key, self.value], mode))

    def queries_keys_values(self, x: States, mode: Mode) -> tuple[Queries, KeysValues]:
        queries, *source = self._heads(x, [self.query, self.key, self.value], mode)
        return queries, KeysValues(*source)

    def __call__(
        self, queries: Queries, source: KeysValues, pattern: Pattern, mode: Mode
    ) -> States:
        # As in T5X, all queries share one dropout mask, which is the same as dropping values.
        values = mode.dropout(source.values, mask_shape=(*source.values.shape[:-1], 1))
        heads = attend(queries * self.query_scale, source.keys, values, pattern, mode)
        output = self.output(jax.lax.collapse(heads.swapaxes(1, 2), 2), mode.dtype)
        return mode.placement.constrain(output, "batch")


class FeedForward(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        self.family = shape.family
        self.expand = Linear(shape.width, shape.feed_forward, rngs, biased=shape.family.biased)
        self.reduce = Linear(shape.feed_forward, shape.width, rngs, biased=shape.family.biased)

    def __call__(self, x: States, mode: Mode) -> States:
        hidden = mode.placement.constrain(self.expand(x, mode.dtype), "batch", None, "feed_forward")
        hidden = mode.dropout(hidden) if self.family.drops_hidden_units else hidden
        output = self.reduce(self.family.activation(hidden), mode.dtype)
        return mode.placement.constrain(output, "batch")


class EncoderLayer(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        self.attention_norm = shape.family.norm(shape.width)
        self.attention = Attention(shape, rngs)
        self.feed_forward_norm = shape.family.norm(shape.width)
        self.feed_forward = FeedForward(shape, rngs)

    def __call__(self, x: States, pattern: Pattern, mode: Mode) -> States:
        queries, source = self.attention.queries_keys_values(self.attention_norm(x), mode)
        x += mode.dropout(self.attention(queries, source, pattern, mode))
        return x + mode.dropout(self.feed_forward(self.feed_forward_norm(x), mode))


class PostNormLayer(nnx.Module):
    def __init__(self, shape: LayerShape, epsilon: float, rngs: nnx.Rngs) -> None:
        self.attention = Attention(shape, rngs)
        self.attention_norm = shape.family.norm(shape.width, epsilon)
        self.feed_forward = FeedForward(shape, rngs)
        self.feed_forward_norm = shape.family.norm(shape.width, epsilon)

    def __call__(self, x: States, pattern: Pattern, mode: Mode) -> States:
        queries, source = self.attention.queries_keys_values(x, mode)
        x = self.attention_norm(x + mode.dropout(self.attention(queries, source, pattern, mode)))
        return self.feed_forward_norm(x + mode.dropout(self.feed_forward(x, mode)))


class DecoderLayer(nnx.Module):
    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        self.attention_norm = shape.family.norm(shape.width)
        self.attention = Attention(shape, rngs)
        self.cross_attention_norm = shape.family.norm(shape.width)
        self.cross_attention = Attention(shape, rngs)
        self.feed_forward_norm = shape.family.norm(shape.width)
        self.feed_forward = FeedForward(shape, rngs)

    def __call__(
        self,
        x: States,
        pattern: Pattern,
        memory: Memory,
        mode: Mode,
        cache: Cache | None = None,
    ) -> tuple[States, KeysValues]:
        """Also returns its own keys and values. Consecutive rows (beams) may share a memory."""
        queries, source = self.attention.queries_keys_values(self.attention_norm(x), mode)
        if cache is not None:
            source = jax.tree.map(cache.extended, cache.past, source)
        x += mode.dropout(self.attention(queries, source, pattern, mode))
        normed = self.cross_attention_norm(x).reshape(len(memory.source.keys), -1, x.shape[-1])
        queries = self.cross_attention.queries(normed, mode)
        recalled = self.cross_attention(queries, *memory, mode)
        x += mode.dropout(recalled.reshape(x.shape))
        return x + mode.dropout(self.feed_forward(self.feed_forward_norm(x), mode)), source


def stack[Layer: nnx.Module](
    build: Callable[[nnx.Rngs], Layer], depth: int, rngs: nnx.Rngs
) -> Layer:
    """`depth` layers as one module, whose weights have a leading axis of that size."""
    keys = jax.random.split(rngs.params(), depth)
    return nnx.vmap(lambda key: build(nnx.Rngs(key)))(keys)


def _depth(weights: nnx.State) -> int:
    return len(jax.tree.leaves(weights)[0])


def scan[Layer: nnx.Module](
    layers: Layer, apply: Callable[[Layer, States, Mode], States], x: States, mode: Mode
) -> States:
    """Applies a stack layer by layer, compiling one layer only."""
    graph, weights = nnx.split(layers)

    def step(x: States, layer: tuple[nnx.State, Array]) -> tuple[States, None]:
        return apply(nnx.merge(graph, layer[0]), x, mode.for_layer(layer[1])), None

    if mode.remat in _KEPT_BY_POLICY:
        policy = jax.checkpoint_policies.save_only_these_names(*_KEPT_BY_POLICY[mode.remat])
        step = jax.checkpoint(step, prevent_cse=False, policy=policy)
    x = mode.placement.constrain(x, "batch")
    return jax.lax.scan(step, x, (weights, jnp.arange(_depth(weights))))[0]


def for_decoding[Layer: nnx.Module](layers: Layer, dtype: str) -> list[Layer]:
    """Separate layers of `Frozen` kernels, so that no step has to slice or cast them."""

    def frozen(_: object, part: Any) -> Any:
        is_plain = isinstance(part, Linear) and part.bias is None
        return Frozen(part.kernel[...], dtype) if is_plain else part

    graph, weights = nnx.split(layers)
    separate = (jax.tree.map(operator.itemgetter(n), weights) for n in range(_depth(weights)))
    return [nnx.recursive_map(frozen, nnx.merge(graph, own)) for own in separate]
