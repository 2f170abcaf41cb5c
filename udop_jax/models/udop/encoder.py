"""T5's encoder, with each position's place on the page."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float32, Int

from udop_jax.layers import transformer
from udop_jax.layers.bias import LookUp, SummedBias
from udop_jax.layers.distances import BUCKETS, offsets, page_buckets, signed_buckets
from udop_jax.layers.linear import Linear, smooth
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import RMSNorm
from udop_jax.layers.patches import PATCH_VALUES
from udop_jax.layers.pattern import Pattern
from udop_jax.layers.transformer import EncoderLayer, States
from udop_jax.models.udop.batch import CELLS, Inputs
from udop_jax.models.udop.config import UdopConfig

SEQUENCE_LIMIT = 128
"""Tokens further apart than this share a bucket."""

# Beside token embeddings of deviation 1. Small, so that pretrained text weights still work.
_CELL_DEVIATION = 0.3
_PATCH_DEVIATION = 0.03


class Encoded(NamedTuple):
    """What the decoders attend to. Centres are x and y, from 0 to 1."""

    states: States
    mask: Bool[Array, "batch length"]
    centres: Float32[Array, "batch length 2"]


class CellEmbedding(nnx.Module):
    """A box's absolute place: the sum of a vector for each of its four edges."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.x, self.y = (smooth(rngs, (CELLS, width), _CELL_DEVIATION) for _ in range(2))

    def __call__(self, cells: Int[Array, "batch length 4"]) -> States:
        x, y = self.x[...], self.y[...]
        return x[cells[..., 0]] + y[cells[..., 1]] + x[cells[..., 2]] + y[cells[..., 3]]


def _locality(heads: int) -> tuple[Array, Array]:
    """Fresh 2D biases: some heads prefer their own column, some their line, some both or none."""
    distance = np.arange(BUCKETS) % (BUCKETS // 2)
    across, down = distance / 7, np.minimum(distance, 3) / 3 + distance / 15
    return (
        jnp.outer(-across, jnp.resize(jnp.array([2, 0, 0, 2, 0, 1, 1, 0]), (heads,))),
        jnp.outer(-down, jnp.resize(jnp.array([2, 0, 1, 0]), (heads,))),
    )


def _neighbours(heads: int) -> Array:
    """A fresh 1D bias: of every four heads, two look at the token before and the one before that.

    A decoder copies by finding the token that follows its last, so it needs these from the start.
    """
    steps = np.resize([1, 0, 2, 0], heads)
    return jnp.asarray(8.0 * (np.arange(BUCKETS)[:, None] == steps) * (steps > 0), jnp.float32)


class Encoder(nnx.Module):
    def __init__(self, config: UdopConfig, rngs: nnx.Rngs) -> None:
        released = not config.paper_variant
        if not config.dual:
            self.patch_embedding = Linear(
                PATCH_VALUES, config.width, rngs, biased=True, gain=_PATCH_DEVIATION
            )
        self.cell_embedding = CellEmbedding(config.width, rngs) if released else None
        self.sequence_bias = nnx.Param(_neighbours(config.heads)) if released else None
        self.horizontal_bias, self.vertical_bias = map(nnx.Param, _locality(config.heads))
        self.layers = transformer.stack(
            lambda rngs: EncoderLayer(config.layer_shape, rngs), config.encoder_layers, rngs
        )
        self.final_norm = RMSNorm(config.width)

    def bias(self, inputs: Inputs) -> SummedBias:
        """By distance across the page, down the page and along the sequence; for all layers."""
        terms = []
        for axis, table in enumerate([self.horizontal_bias, self.vertical_bias]):
            coarse, fine = (offsets(inputs.centres[:, axis, part]) for part in range(2))
            terms.append(LookUp(table[...], page_buckets(coarse + fine)))
        if self.sequence_bias is not None:
            steps = offsets(jnp.arange(inputs.mask.shape[1])[None])
            terms.append(LookUp(self.sequence_bias[...], signed_buckets(steps, SEQUENCE_LIMIT)))
        return SummedBias(terms)

    def __call__(self, x: States, inputs: Inputs, mode: Mode) -> Encoded:
        """`x` is what each position holds, without its place."""
        if self.cell_embedding is not None:
            x += self.cell_embedding(jnp.asarray(inputs.cells))
        mask = jnp.asarray(inputs.mask)
        pattern = Pattern.biased(mask[:, None], self.bias(inputs), mode)

        def apply(layer: EncoderLayer, x: States, mode: Mode) -> States:
            return layer(x, pattern, mode)

        x = transformer.scan(self.layers, apply, mode.dropout(x), mode)
        centres = jnp.asarray(inputs.centres).sum(axis=2).mT
        return Encoded(mode.dropout(self.final_norm(x)), mask, centres)
