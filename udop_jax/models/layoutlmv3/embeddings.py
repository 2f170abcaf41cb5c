"""What the encoder starts from: the paper's section 2.1."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float32, Int

from udop_jax.documents.patches import patch_count
from udop_jax.layers.bias import LookUp, SummedBias
from udop_jax.layers.distances import BUCKETS, offsets, signed_buckets
from udop_jax.layers.linear import Linear, normal, smooth
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import LayerNorm
from udop_jax.layers.patches import PATCH_VALUES, patchify
from udop_jax.layers.transformer import States
from udop_jax.models.layoutlmv3.batch import Batch
from udop_jax.models.layoutlmv3.config import IMAGE_SIZE, LAYOUT_ROWS, LayoutLMv3Config

DEVIATION = 0.02
SEQUENCE_LIMIT, PAGE_LIMIT, PAGE_BUCKETS = 128, 256, 64


class Text(nnx.Module):
    """All that RoBERTa adds to a word's embedding. Only the first token type is ever used."""

    def __init__(self, config: LayoutLMv3Config, rngs: nnx.Rngs) -> None:
        self.first_position = config.first_position
        self.position_embedding = normal(rngs, (config.positions, config.width), DEVIATION)
        self.type_embedding = nnx.Param(jnp.zeros((1, config.width)))
        self.norm = LayerNorm(config.width, config.epsilon)

    def __call__(self, words: States) -> States:
        table = self.position_embedding[...]
        places = np.minimum(self.first_position + np.arange(words.shape[1]), len(table) - 1)
        return self.norm(words + self.type_embedding[...] + table[places])


def _locality(heads: int, strengths: list[float]) -> Float32[Array, "buckets heads"]:
    """A fresh 2D bias: each head, by its strength, prefers its own segment and those near it."""
    distance = np.arange(PAGE_BUCKETS) % (PAGE_BUCKETS // 2)
    cost = (distance > 0) / 2 + distance / distance.max() / 2
    return jnp.outer(-cost, jnp.resize(jnp.array(strengths), (heads,)))


class Layout(nnx.Module):
    def __init__(self, config: LayoutLMv3Config, rngs: nnx.Rngs) -> None:
        self.scale = (config.width // config.heads) ** -0.5
        self.x, self.y = (
            smooth(rngs, (LAYOUT_ROWS, config.coordinate_size), DEVIATION) for _ in range(2)
        )
        self.height, self.width = (
            smooth(rngs, (LAYOUT_ROWS, config.shape_size), DEVIATION) for _ in range(2)
        )
        self.sequence_bias = nnx.Param(jnp.zeros((BUCKETS, config.heads)))
        self.horizontal_bias = nnx.Param(_locality(config.heads, [3, 0, 2, 0, 1, 1]) / self.scale)
        self.vertical_bias = nnx.Param(_locality(config.heads, [3, 0, 0, 2, 1, 1]) / self.scale)

    def __call__(self, boxes: Int[Array, "batch length 4"]) -> States:
        x0, y0, x1, y1 = jnp.unstack(boxes, axis=-1)
        x, y = self.x[...], self.y[...]
        sizes = self.height[...][(y1 - y0).clip(0)], self.width[...][(x1 - x0).clip(0)]
        return jnp.concatenate([x[x0], y[y0], x[x1], y[y1], *sizes], axis=-1)

    def bias(
        self, places: Int[np.ndarray, " length"], boxes: Int[Array, "batch length 4"]
    ) -> SummedBias:
        """By distance along the sequence, between left edges, and between bottom edges."""
        across, down = (
            signed_buckets(offsets(boxes[..., edge]), PAGE_LIMIT, PAGE_BUCKETS) for edge in (0, 3)
        )
        along = signed_buckets(offsets(places[None]), SEQUENCE_LIMIT)
        tables = self.sequence_bias, self.horizontal_bias, self.vertical_bias
        pairs = zip(tables, (along, across, down), strict=True)
        return SummedBias([LookUp(table[...] * self.scale, buckets) for table, buckets in pairs])


class Image(nnx.Module):
    def __init__(self, config: LayoutLMv3Config, rngs: nnx.Rngs) -> None:
        width = config.width
        self.patch_embedding = Linear(PATCH_VALUES, width, rngs, biased=True, gain=0.5)
        # Blank paper starts as nothing, so that a patch's place is not drowned.
        self.patch_embedding.bias = nnx.Param(-self.patch_embedding.kernel[...].sum(axis=0))
        self.class_token = normal(rngs, (width,), DEVIATION)
        self.position_embedding = normal(rngs, (1 + patch_count(IMAGE_SIZE), width), 0.1)
        self.norm = LayerNorm(width)
        self.joint_norm = LayerNorm(width, config.epsilon)

    def __call__(self, batch: Batch, masked: Float32[Array, " width"] | None, mode: Mode) -> States:
        """`masked` takes the place of the masked patches."""
        x = self.patch_embedding(patchify(jnp.asarray(batch.pixels)) / 127.5 - 1, mode.dtype)
        if masked is not None:
            x = jnp.where(batch.masked_patches[..., None], masked, x)
        x = jnp.concatenate([jnp.tile(self.class_token[...], (len(x), 1, 1)), x], axis=1)
        return self.norm(x + self.position_embedding[...])
