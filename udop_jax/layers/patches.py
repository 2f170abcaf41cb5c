"""Page pixels as 16 x 16 patches."""

import numpy as np
from jaxtyping import Array, Float32, UInt8

PATCH_SIZE = 16
PATCH_VALUES = PATCH_SIZE * PATCH_SIZE * 3
IMAGE_MEAN = (0.485, 0.456, 0.406)
IMAGE_DEVIATION = (0.229, 0.224, 0.225)


def patchify(pixels: UInt8[Array, "batch size size 3"]) -> UInt8[Array, "batch patches 768"]:
    """Patches row by row, each ordered by row, column and channel."""
    batch, grid = len(pixels), pixels.shape[1] // PATCH_SIZE
    blocks = pixels.reshape(batch, grid, PATCH_SIZE, grid, PATCH_SIZE * 3)
    return blocks.swapaxes(2, 3).reshape(batch, grid * grid, PATCH_VALUES)


def normalised(patches: UInt8[Array, "*batch 768"]) -> Float32[Array, "*batch 768"]:
    """By ImageNet's mean and deviation."""
    mean, deviation = (np.tile(x, PATCH_SIZE**2) for x in (IMAGE_MEAN, IMAGE_DEVIATION))
    return (patches / 255 - mean) / deviation
