"""Page pixels to vectors, a 16 x 16 patch at a time."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float32, UInt8

from udop_jax.layers.linear import normal, project
from udop_jax.layers.mode import Mode

PATCH_SIZE = 16
PATCH_VALUES = PATCH_SIZE * PATCH_SIZE * 3
IMAGE_MEAN = (0.485, 0.456, 0.406)
IMAGE_DEVIATION = (0.229, 0.224, 0.225)


def patchify(pixels: UInt8[Array, "batch size size 3"]) -> UInt8[Array, "batch patches 768"]:
    """Patches row by row, each ordered by row, column and channel."""
    batch, grid = len(pixels), pixels.shape[1] // PATCH_SIZE
    blocks = pixels.reshape(batch, grid, PATCH_SIZE, grid, PATCH_SIZE * 3)
    return blocks.swapaxes(2, 3).reshape(batch, grid * grid, PATCH_VALUES)


class PatchEmbedding(nnx.Module):
    def __init__(self, width: int, deviation: float, rngs: nnx.Rngs) -> None:
        """`deviation` is that of a fresh embedding of unit-variance pixels."""
        self.kernel = normal(rngs, (PATCH_VALUES, width), deviation * PATCH_VALUES**-0.5)
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(
        self, patches: UInt8[Array, "*batch 768"], mode: Mode
    ) -> Float32[Array, "*batch width"]:
        mean, deviation = (np.tile(x, PATCH_SIZE**2) for x in (IMAGE_MEAN, IMAGE_DEVIATION))
        normalised = (patches / 255 - mean) / deviation
        return project(normalised, self.kernel[...], mode.dtype) + self.bias[...]
