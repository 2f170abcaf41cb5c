"""The arithmetic in a training step, for utilisation figures.

Only matrix products count, two operations for each multiply-add. Padding and recomputation do not.
"""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float32

from udop_jax.layers.patches import PATCH_VALUES
from udop_jax.layers.transformer import LayerShape
from udop_jax.models.padding import ABSENT
from udop_jax.models.udop.batch import Batch
from udop_jax.models.udop.config import UdopConfig

_Counts = Float32[Array, " batch"]

_PASSES = 3  # Each product has two more in the backward pass.


def training_flops(config: UdopConfig, batch: Batch) -> Float32[Array, ""]:
    inputs = batch.inputs
    encoded = _count(inputs.mask)
    total = config.encoder_layers * _layer(config.layer_shape, encoded)
    total += _count(inputs.patches != ABSENT) * PATCH_VALUES * config.width
    if vision := config.vision_encoder:
        visible = _count(inputs.visible_patches != ABSENT)
        seen = visible + (visible > 0)  # With the class token.
        total += vision.layers * _layer(vision.layer_shape, seen)
        total += vision.width * (visible * PATCH_VALUES + seen * config.width)
        encoded += seen
    if batch.draws and (decoder := config.vision_decoder):
        patches = jnp.full_like(encoded, inputs.masked_patches.shape[1])
        memory = encoded + _count(batch.characters.codes != ABSENT)
        total += decoder.layers * _layer(decoder.layer_shape, patches, memory)
        total += decoder.width * (encoded * config.width + patches * PATCH_VALUES)
        total += decoder.width * visible * vision.width if vision else 0
    else:
        targets = _count(batch.target_mask)
        total += config.decoder_layers * _layer(config.layer_shape, targets, encoded)
        total += targets * config.width * config.vocabulary_size
    return 2 * _PASSES * total.sum()


def _count(real: ArrayLike) -> _Counts:
    return jnp.sum(real, axis=1, dtype=jnp.float32)


def _layer(shape: LayerShape, length: _Counts, memory: _Counts | None = None) -> _Counts:
    """Multiply-adds, with cross-attention if there is a `memory`."""

    def attention(keys: _Counts) -> _Counts:
        return 2 * shape.heads * shape.head_size * (shape.width * (length + keys) + length * keys)

    own = attention(length) + 2 * length * shape.width * shape.feed_forward
    return own if memory is None else own + attention(memory)
