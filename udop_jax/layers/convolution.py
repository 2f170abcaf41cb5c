"""Convolutions over images whose channels come last."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float32

from udop_jax.layers.linear import Linear

Maps = Float32[Array, "batch height width channels"]


class Convolution(Linear):
    """Keeps the size. It is one matrix product, whose gradient a CPU is far quicker at."""

    def __init__(
        self, inputs: int, outputs: int, side: int, rngs: nnx.Rngs, gain: float = 1.0
    ) -> None:
        super().__init__(side * side * inputs, outputs, rngs, biased=True, gain=gain)
        self.side = side

    def __call__(self, x: Maps, dtype: jax.typing.DTypeLike) -> Maps:
        (height, width), reach = x.shape[1:3], self.side // 2
        x = jnp.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
        places = [(row, column) for row in range(self.side) for column in range(self.side)]
        shifted = [x[:, row : row + height, column : column + width] for row, column in places]
        return super().__call__(jnp.concatenate(shifted, axis=-1), dtype)


def in_blocks(x: Maps) -> Float32[Array, "batch height/2 width/2 4 channels"]:
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // 2, 2, width // 2, 2, channels).swapaxes(2, 3)
    return blocks.reshape(batch, height // 2, width // 2, 4, channels)


def out_of_blocks(x: Float32[Array, "batch height width 4*channels"]) -> Maps:
    batch, height, width, _ = x.shape
    blocks = x.reshape(batch, height, width, 2, 2, -1).swapaxes(2, 3)
    return blocks.reshape(batch, 2 * height, 2 * width, -1)
