"""The encoder of DALL-E's discrete autoencoder (Ramesh et al., 2021), which BEiT uses."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32, Int

from udop_jax.layers.convolution import Convolution, Maps, in_blocks
from udop_jax.layers.mode import Mode
from udop_jax.models.dimensions import Dimensions
from udop_jax.models.image_tokenizer.batch import Batch

GROUPS = 4
RESIDUAL_SIDES = (3, 3, 3, 1)


@dataclasses.dataclass(frozen=True)
class DalleConfig(Dimensions):
    width: int = 256
    blocks_in_a_group: int = 2
    image_codes: int = 8192


class Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        widths = [inputs, *[outputs // 4] * 3, outputs]
        self.shortcut = Convolution(inputs, outputs, 1, rngs) if inputs != outputs else None
        self.residual = nnx.Dict(
            {
                f"conv_{n + 1}": Convolution(widths[n], widths[n + 1], side, rngs)
                for n, side in enumerate(RESIDUAL_SIDES)
            }
        )

    def __call__(self, x: Maps, gain: float, mode: Mode) -> Maps:
        y = x
        for number in range(len(RESIDUAL_SIDES)):
            y = self.residual[f"conv_{number + 1}"](jax.nn.relu(y), mode.dtype)
        return (x if self.shortcut is None else self.shortcut(x, mode.dtype)) + gain * y


class Dalle(nnx.Module):
    def __init__(self, config: DalleConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.input = Convolution(3, config.width, 7, rngs)
        blocks, width = {}, config.width
        for group in range(GROUPS):
            for block in range(config.blocks_in_a_group):
                blocks[f"block_{group + 1}_{block + 1}"] = Block(width, config.width << group, rngs)
                width = config.width << group
        self.blocks = nnx.Dict(blocks)
        self.output = Convolution(width, config.image_codes, 1, rngs)

    def logits(self, batch: Batch, mode: Mode) -> Float32[Array, "batch 14 14 codes"]:
        count = self.config.blocks_in_a_group
        x = self.input(jnp.asarray(batch.pixels) / 255 * 0.8 + 0.1, mode.dtype)
        for group in range(GROUPS):
            x = in_blocks(x).max(axis=3) if group else x
            for block in range(count):
                x = self.blocks[f"block_{group + 1}_{block + 1}"](x, (GROUPS * count) ** -2, mode)
        return self.output(jax.nn.relu(x), mode.dtype)

    def predict(self, batch: Batch, mode: Mode) -> Int[Array, "batch patches"]:
        return self.logits(batch, mode).argmax(axis=-1).reshape(len(batch.pixels), -1)
