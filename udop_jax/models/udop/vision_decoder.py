"""The vision decoder: MAE's, with cross-attention to the encoder and to the page's characters."""

import math

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float32

from udop_jax.documents.geometry import centres_of
from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.layers import transformer
from udop_jax.layers.bias import GridBias
from udop_jax.layers.linear import Linear, normal
from udop_jax.layers.mode import Mode
from udop_jax.layers.norms import LayerNorm
from udop_jax.layers.patches import PATCH_VALUES, normalised, sine_positions
from udop_jax.layers.pattern import Pattern
from udop_jax.layers.transformer import DecoderLayer, Memory, States
from udop_jax.models.padding import ABSENT
from udop_jax.models.udop.batch import CELLS, Characters
from udop_jax.models.udop.config import UdopConfig, VisionDecoderConfig
from udop_jax.models.udop.encoder import CellEmbedding, Encoded

_HARMONICS = np.arange(1, 5)
_PLACEMENT = 2 * 2 * len(_HARMONICS) + 2

# The cross-attention bias tells offsets apart in steps of two pixels, up to two patches each way.
_STEP = 2
_REACH = 2 * PATCH_SIZE // _STEP
_SIDE = 2 * _REACH + 1


class CharacterEmbedding(nnx.Module):
    """A character, its place on the page, and its size and exact place within a patch."""

    def __init__(self, rows: int, width: int, rngs: nnx.Rngs) -> None:
        self.table = normal(rngs, (rows, width), 1.0)
        self.cells = CellEmbedding(width, rngs)
        self.gain = Linear(_PLACEMENT, width, rngs, biased=False)
        self.shift = Linear(_PLACEMENT, width, rngs, biased=False)

    def __call__(self, characters: Characters, grid: int, mode: Mode) -> States:
        codes, boxes = jnp.asarray(characters.codes), jnp.asarray(characters.boxes)
        phases = (2 * np.pi * grid * centres_of(boxes)[..., None] * _HARMONICS).reshape(
            *codes.shape, -1
        )
        size = (boxes[..., 2:] - boxes[..., :2]) * grid
        placement = jnp.concatenate([jnp.sin(phases), jnp.cos(phases), size], axis=-1)
        glyphs = self.table[...][codes % len(self.table)]
        # Moving a glyph multiplies its spectrum by waves, which a sum alone could not express.
        placed = glyphs * (1 + self.gain(placement, mode.dtype)) + self.shift(placement, mode.dtype)
        return placed + self.cells((boxes * (CELLS - 1)).astype(jnp.int32))


def _nearby(heads: int) -> Float32[Array, "buckets heads"]:
    """A fresh bias: each head looks for a character in its own part of the patch.

    Where there is none, it falls back on the encoder's states around the patch.
    """
    down, across = (np.indices((_SIDE, _SIDE)).reshape(2, -1, 1) - _REACH) * _STEP / PATCH_SIZE
    row, column = np.arange(heads) % 2, np.arange(heads) // 2
    columns = column.max() + 1
    slot_x, slot_y = ((column + 0.5) / columns - 0.5) * 1.75, row - 0.5
    from_slot = ((across - slot_x) * min(columns, 4) / 0.75) ** 2 + ((down - slot_y) * 2) ** 2
    by_state = np.broadcast_to(4 - 2 * (across**2 + down**2), from_slot.shape)
    beyond = np.maximum(abs(across), abs(down)) == _REACH * _STEP / PATCH_SIZE
    tables = [np.where(beyond, -4, table.clip(-4)) for table in (by_state, 10 - from_slot / 2)]
    return jnp.asarray(np.vstack(tables), jnp.float32)


class VisionDecoder(nnx.Module):
    def __init__(self, config: UdopConfig, own: VisionDecoderConfig, rngs: nnx.Rngs) -> None:
        self.masked_placeholder = normal(rngs, (own.width,), 0.02)
        if config.vision_encoder is None:
            self.visible_placeholder = normal(rngs, (own.width,), 0.02)
            self.masked_embedding = normal(rngs, (config.width,), 0.3)
        else:
            self.visible_projection = Linear(
                config.vision_encoder.width, own.width, rngs, biased=True
            )
        self.state_projection = Linear(config.width, own.width, rngs, biased=True)
        self.character_embedding = CharacterEmbedding(config.vocabulary_size, own.width, rngs)
        self.offset_bias = nnx.Param(_nearby(own.heads))
        self.layers = transformer.stack(
            lambda rngs: DecoderLayer(own.layer_shape, rngs), own.layers, rngs
        )
        self.final_norm = LayerNorm(own.width)
        self.output = Linear(own.width, PATCH_VALUES, rngs, biased=True, gain=0.1)
        self.output.bias = nnx.Param(normalised(jnp.full(PATCH_VALUES, 240)))  # Blank paper.

    def _bias(self, grid: int, encoded: Encoded, characters: Characters) -> GridBias:
        """By a key's offset from the patch, with one table for states and one for characters."""
        keys = jnp.concatenate([encoded.centres, centres_of(jnp.asarray(characters.boxes))], axis=1)
        middles = (jnp.arange(grid)[:, None] + 0.5) / grid
        across, down = (
            jnp.round((keys[:, None, :, axis] - middles) * grid * PATCH_SIZE / _STEP)
            .clip(-_REACH, _REACH)
            .astype(jnp.int16)
            + _REACH
            for axis in range(2)
        )
        is_character = np.arange(keys.shape[1]) >= encoded.centres.shape[1]
        table = self.offset_bias[...].reshape(2 * _SIDE, _SIDE, -1)
        return GridBias(table, down + is_character * np.int16(_SIDE), across)

    def __call__(
        self, queries: States, encoded: Encoded, characters: Characters, mode: Mode
    ) -> Float32[Array, "batch patches 768"]:
        """Every patch's normalised pixels, from a query for each."""
        grid = math.isqrt(queries.shape[1])
        memory = jnp.concatenate(
            [
                self.state_projection(encoded.states, mode.dtype),
                self.character_embedding(characters, grid, mode),
            ],
            axis=1,
        )
        mask = jnp.concatenate([encoded.mask, characters.codes != ABSENT], axis=1)[:, None]
        pattern = Pattern.biased(mask, self._bias(grid, encoded, characters), mode)

        def apply(layer: DecoderLayer, x: States, mode: Mode) -> States:
            source = Memory(layer.cross_attention.keys_values(memory, mode), pattern)
            return layer(x, Pattern(), source, mode)[0]

        x = queries + sine_positions(grid, queries.shape[-1])
        x = transformer.scan(self.layers, apply, x, mode.without_dropout())
        return self.output(self.final_norm(x), mode.dtype)
