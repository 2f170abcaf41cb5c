"""Between a page's pixels and its patches, and the patches' fixed positions."""

import math

import numpy as np
from jaxtyping import Array, Float, Float32, Shaped, UInt8

from udop_jax.documents.patches import PATCH_SIZE

PATCH_VALUES = PATCH_SIZE * PATCH_SIZE * 3
IMAGE_MEAN = (0.485, 0.456, 0.406)
IMAGE_DEVIATION = (0.229, 0.224, 0.225)

_MEAN, _DEVIATION = (np.tile(x, PATCH_SIZE**2) * 255 for x in (IMAGE_MEAN, IMAGE_DEVIATION))


def patchify(pixels: Shaped[Array, "batch size size 3"]) -> Shaped[Array, "batch patches 768"]:
    """Patches row by row, each ordered by row, column and channel."""
    batch, grid = len(pixels), pixels.shape[1] // PATCH_SIZE
    blocks = pixels.reshape(batch, grid, PATCH_SIZE, grid, PATCH_SIZE * 3)
    return blocks.swapaxes(2, 3).reshape(batch, grid * grid, PATCH_VALUES)


def unpatchify(patches: Shaped[Array, "batch patches 768"]) -> Shaped[Array, "batch size size 3"]:
    batch, grid = len(patches), math.isqrt(patches.shape[1])
    blocks = patches.reshape(batch, grid, grid, PATCH_SIZE, PATCH_SIZE * 3)
    return blocks.swapaxes(2, 3).reshape(batch, grid * PATCH_SIZE, grid * PATCH_SIZE, 3)


def normalised(patches: Shaped[Array, "*batch 768"]) -> Float32[Array, "*batch 768"]:
    """From the scale of 0 to 255, by ImageNet's mean and deviation."""
    return (patches - _MEAN) / _DEVIATION


def denormalised(patches: Float[Array, "*batch 768"]) -> UInt8[Array, "*batch 768"]:
    return (patches * _DEVIATION + _MEAN).round().clip(0, 255).astype(np.uint8)


def sine_positions(grid: int, width: int) -> Float32[np.ndarray, "patches width"]:
    """MAE's: sines and cosines of the column, and then of the row."""
    rates = 10_000.0 ** -np.linspace(0, 1, width // 4, endpoint=False)
    rows, columns = np.divmod(np.arange(grid * grid), grid)
    waves = [wave(np.outer(axis, rates)) for axis in (columns, rows) for wave in (np.sin, np.cos)]
    return np.hstack(waves, dtype=np.float32)
