"""What is made of the encoder's states, in fine-tuning and in pretraining."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from udop_jax.layers.linear import Linear, normal
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import LayerNorm
from udop_jax.layers.transformer import BERT, States
from udop_jax.models.layoutlmv3.config import LayoutLMv3Config
from udop_jax.models.layoutlmv3.embeddings import DEVIATION

FEWEST_TAGS_FOR_TWO_LAYERS = 10
"""As in the released model, whose weights have to fit."""


class Classifier(nnx.Module):
    def __init__(self, width: int, outputs: int, rngs: nnx.Rngs, two_layers: bool = True) -> None:
        self.hidden = Linear(width, width, rngs, biased=True, gain=0.5) if two_layers else None
        self.output = Linear(width, outputs, rngs, biased=True, gain=0.2)

    def __call__(self, x: States, mode: Mode) -> Float32[Array, "batch length outputs"]:
        if self.hidden is not None:
            x = jnp.tanh(self.hidden(mode.dropout(x), mode.dtype))
        return self.output(mode.dropout(x), mode.dtype)


class _Transform(nnx.Module):
    """What RoBERTa has before its scores of tokens."""

    def __init__(self, config: LayoutLMv3Config, rngs: nnx.Rngs) -> None:
        self.hidden = Linear(config.width, config.width, rngs, biased=True, gain=0.5)
        self.norm = LayerNorm(config.width, config.epsilon)

    def transformed(self, x: States, mode: Mode) -> States:
        return self.norm(BERT.activation(self.hidden(x, mode.dtype)))


class TextHead(_Transform):
    """Its output layer is the token embedding."""

    def __init__(self, config: LayoutLMv3Config, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.bias = nnx.Param(jnp.zeros(config.vocabulary_size))


class ImageHead(_Transform):
    def __init__(self, config: LayoutLMv3Config, codes: int, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.masked_embedding = normal(rngs, (config.width,), DEVIATION)
        self.output = Linear(config.width, codes, rngs, biased=True, gain=0.2)

    def __call__(self, x: States, mode: Mode) -> Float32[Array, "batch patches codes"]:
        return self.output(self.transformed(x, mode), mode.dtype)
