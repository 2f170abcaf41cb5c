"""UDOP-Dual: text and layout in one encoder, the image in MAE's, and their states end to end."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from udop_jax.documents.geometry import centres_of
from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.layers import transformer
from udop_jax.layers.bias import LookUp, SummedBias
from udop_jax.layers.distances import BUCKETS, offsets, page_buckets
from udop_jax.layers.linear import Linear, normal
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import LayerNorm, RMSNorm
from udop_jax.layers.patches import PATCH_VALUES, normalised, patchify, sine_positions
from udop_jax.layers.pattern import Pattern
from udop_jax.layers.transformer import EncoderLayer, States
from udop_jax.models.padding import ABSENT
from udop_jax.models.udop.batch import Inputs, patch_boxes
from udop_jax.models.udop.config import UdopConfig, VisionEncoderConfig
from udop_jax.models.udop.encoder import Encoded
from udop_jax.models.udop.model import Udop


class VisionEncoder(nnx.Module):
    """MAE's encoder, which takes the visible patches only, with UDOP's 2D biases added."""

    def __init__(self, own: VisionEncoderConfig, text_width: int, rngs: nnx.Rngs) -> None:
        self.patch_embedding = Linear(PATCH_VALUES, own.width, rngs, biased=True, gain=0.3)
        self.class_token = normal(rngs, (own.width,), 0.02)
        self.horizontal_bias = nnx.Param(jnp.zeros((BUCKETS, own.heads)))
        self.vertical_bias = nnx.Param(jnp.zeros((BUCKETS, own.heads)))
        self.layers = transformer.stack(
            lambda rngs: EncoderLayer(own.layer_shape, rngs), own.layers, rngs
        )
        self.final_norm = LayerNorm(own.width)
        self.projection = Linear(own.width, text_width, rngs, biased=True)
        self.projection_norm = RMSNorm(text_width)

    def __call__(self, inputs: Inputs, mode: Mode) -> Encoded:
        """The class token and then the visible patches, in this encoder's own width."""
        visible, grid = jnp.asarray(inputs.visible_patches), inputs.pixels.shape[1] // PATCH_SIZE
        real = visible != ABSENT
        own = jnp.take_along_axis(patchify(jnp.asarray(inputs.pixels)), visible[..., None], axis=1)
        x = self.patch_embedding(normalised(jnp.where(real[..., None], own, 0)), mode.dtype)
        x += jnp.asarray(sine_positions(grid, x.shape[-1]))[visible]
        x = jnp.concatenate([jnp.tile(self.class_token[...], (len(x), 1, 1)), x], axis=1)
        mask = jnp.concatenate([real[:, :1], real], axis=1)  # No image, no class token.
        boxes = jnp.pad(jnp.asarray(patch_boxes(grid))[visible], [(0, 0), (1, 0), (0, 0)])
        centres = centres_of(boxes)
        tables = enumerate([self.horizontal_bias, self.vertical_bias])
        terms = [
            LookUp(own[...], page_buckets(offsets(centres[..., axis]))) for axis, own in tables
        ]
        pattern = Pattern.biased(mask[:, None], SummedBias(terms), mode)

        def apply(layer: EncoderLayer, x: States, mode: Mode) -> States:
            return layer(x, pattern, mode)

        x = transformer.scan(self.layers, apply, x, mode.without_dropout())
        return Encoded(self.final_norm(x), mask, centres)

    def for_decoders(self, vision: Encoded, mode: Mode) -> Encoded:
        projected = self.projection_norm(self.projection(vision.states, mode.dtype))
        return vision._replace(states=mode.dropout(projected))


class Dual(Udop):
    def __init__(self, config: UdopConfig, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        assert config.vision_encoder
        self.vision_encoder = VisionEncoder(config.vision_encoder, config.width, rngs)

    def encode(self, inputs: Inputs, mode: Mode) -> Encoded:
        vision = self.vision_encoder(inputs, mode) if inputs.pixels.size else None
        return self._after_text(vision, inputs, mode)

    def _after_text(self, vision: Encoded | None, inputs: Inputs, mode: Mode) -> Encoded:
        parts = [self.encoder(self._embed_tokens(inputs), inputs, mode)]
        if vision:
            parts.append(self.vision_encoder.for_decoders(vision, mode))
        return jax.tree.map(lambda *own: jnp.concatenate(own, axis=1), *parts)

    def _encode_for_drawing(
        self, inputs: Inputs, mode: Mode
    ) -> tuple[Encoded, Float32[Array, "..."]]:
        vision = self.vision_encoder(inputs, mode)
        projected = self.vision_decoder.visible_projection(vision.states[:, 1:], mode.dtype)
        ranks = jnp.cumsum(~inputs.masked_patches, axis=1) - 1
        queries = jnp.take_along_axis(projected, ranks[..., None], axis=1)
        return self._after_text(vision, inputs, mode), queries
