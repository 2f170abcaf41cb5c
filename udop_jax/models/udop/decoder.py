"""The text-layout decoder: T5's, over a vocabulary that has location tokens."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from udop_jax.layers import transformer
from udop_jax.layers.bias import LookUp, SummedBias
from udop_jax.layers.distances import BUCKETS, causal_buckets
from udop_jax.layers.linear import normal
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import RMSNorm
from udop_jax.layers.pattern import Pattern
from udop_jax.layers.transformer import Cache, DecoderLayer, KeysValues, Memory, States
from udop_jax.models.udop.config import UdopConfig
from udop_jax.models.udop.encoder import SEQUENCE_LIMIT, Encoded

Past = list[KeysValues]
Step = Callable[[States, Int[Array, "rows stride"], Past], tuple[States, Past]]


class Decoder(nnx.Module):
    """Its output is scaled for a product with the token embedding."""

    def __init__(self, config: UdopConfig, rngs: nnx.Rngs) -> None:
        self.shape = config.layer_shape
        self.sequence_bias = normal(rngs, (BUCKETS, config.heads), config.width**-0.5)
        self.layers = transformer.stack(
            lambda rngs: DecoderLayer(config.layer_shape, rngs), config.decoder_layers, rngs
        )
        self.final_norm = RMSNorm(config.width)
        # What it attends to starts out passed on as it is, so copying needs only to look well.
        cross = self.layers.cross_attention
        cross.output.kernel = nnx.Param(cross.value.kernel[...].mT)

    def _causal(self, places: Int[Array, "#batch queries"], length: int, mode: Mode) -> Pattern:
        offsets = jnp.arange(length) - places[..., None]
        bias = LookUp(self.sequence_bias[...], causal_buckets(offsets, SEQUENCE_LIMIT))
        return Pattern.biased(offsets <= 0, SummedBias([bias]), mode)

    def _output(self, x: States) -> States:
        return self.final_norm(x) * self.shape.width**-0.5

    def __call__(self, x: States, encoded: Encoded, mode: Mode) -> States:
        """All positions at once."""
        causal = self._causal(jnp.arange(x.shape[1])[None], x.shape[1], mode)

        def apply(layer: DecoderLayer, x: States, mode: Mode) -> States:
            source = layer.cross_attention.keys_values(encoded.states, mode)
            return layer(x, causal, Memory(source, Pattern(encoded.mask[:, None])), mode)[0]

        x = transformer.scan(self.layers, apply, mode.dropout(x), mode)
        return mode.dropout(self._output(x))

    def stepwise(
        self, layers: list[DecoderLayer], encoded: Encoded, rows: int, length: int, mode: Mode
    ) -> tuple[Step, Past]:
        """A function that takes a few places at a time, and the empty cache that it starts from."""
        sources = [layer.cross_attention.keys_values(encoded.states, mode) for layer in layers]
        sources = jax.tree.map(lambda x: x.astype(mode.dtype), sources)

        def step(x: States, places: Array, past: Past) -> tuple[States, Past]:
            causal = self._causal(places, length, mode)
            present = []
            for layer, source, own in zip(layers, sources, past, strict=True):
                memory = Memory(source, Pattern(encoded.mask[:, None]))
                x, own = layer(x, causal, memory, mode, Cache(own, places))
                present.append(own)
            return self._output(x), present

        empty = jnp.zeros((rows, self.shape.heads, length, self.shape.head_size), mode.dtype)
        return step, [KeysValues(empty, empty) for _ in layers]
