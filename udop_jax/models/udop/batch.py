"""Examples to arrays of static shape. All arithmetic on boxes happens here, on the host.

The encoder's sequence is the text, then the patches that no token lies on, then padding. Nothing
follows the padding, so its amount changes no position and no result.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float32, Int32, UInt8

from udop_jax.documents.images import square_pixels
from udop_jax.errors import UdopError
from udop_jax.layers.patches import PATCH_SIZE
from udop_jax.objectives.example import Example

ABSENT = -1
CELLS = 1024
DEFAULT_IMAGE_SIZE = 224
MAX_IMAGE_SIZE = 2048

_Array = np.ndarray | Array
_COARSE_STEPS = 4096


class Inputs(NamedTuple):
    """What the encoder has at each position.

    Attributes:
        tokens: `ABSENT` at a patch's position, and in padding.
        patches: The patch to add, or `ABSENT`.
        cells: The box's rows in the cell embedding.
        centres: The box's x and y, each as a coarse part and a remainder. Subtracting the parts
            separately gives the reference's float64 distances in float32.
        pixels: Empty when no example has an image.
    """

    tokens: Int32[_Array, "batch length"]
    patches: Int32[_Array, "batch length"]
    cells: Int32[_Array, "batch length 4"]
    centres: Float32[_Array, "batch axis=2 part=2 length"]
    mask: Bool[_Array, "batch length"]
    pixels: UInt8[_Array, "batch size size 3"]


class Batch(NamedTuple):
    inputs: Inputs
    targets: Int32[_Array, "batch targets"]
    target_mask: Bool[_Array, "batch targets"]


def check_image_size(size: int | None) -> None:
    if size is not None and size not in range(PATCH_SIZE, MAX_IMAGE_SIZE + 1, PATCH_SIZE):
        raise UdopError(
            f"the image size must be a multiple of {PATCH_SIZE} up to {MAX_IMAGE_SIZE}, not {size}"
        )


def patch_count(image_size: int | None) -> int:
    return ((image_size or 0) // PATCH_SIZE) ** 2


@functools.cache
def _patch_boxes(grid: int) -> Float32[np.ndarray, "patches 4"]:
    rows, columns = np.divmod(np.arange(grid * grid), grid)
    return np.stack([columns, rows, columns + 1, rows + 1], axis=1).astype(np.float32) / grid


def _lay_out(example: Example, image_size: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each position's patch and box: the paper's layout-induced pairing of text and vision."""
    boxes = example.boxes
    if example.image is None or image_size is None:
        return np.full(len(boxes), ABSENT), boxes
    grid = image_size // PATCH_SIZE
    columns, rows = np.floor((boxes[:, :2] + boxes[:, 2:]) / 2 * grid).clip(0, grid - 1).T
    picked = (rows * grid + columns).astype(int)
    unpicked = np.setdiff1d(np.arange(grid * grid), picked)
    # The released model drops the corner patches that prompts and EOS point at, without adding
    # them to anything, and works in float64 from here on only when it has an image.
    boxes = boxes.astype(np.float64)
    on_page = ~np.isin(boxes.mean(axis=1), (0, 1))
    patches = np.concatenate([np.where(on_page, picked, ABSENT), unpicked])
    return patches, np.vstack([boxes, _patch_boxes(grid)[unpicked]])


def encoder_length(example: Example, image_size: int | None) -> int:
    """The positions that an example takes, without padding."""
    return len(_lay_out(example, image_size)[0])


def collate(
    examples: Sequence[Example], image_size: int | None, length: int, target_length: int
) -> Batch:
    """Pads to `length` encoder positions. An `image_size` of None leaves images out."""
    count = len(examples)
    size = image_size if image_size and any(e.image is not None for e in examples) else 0
    inputs = Inputs(
        tokens=(tokens := np.full((count, length), ABSENT, np.int32)),
        patches=(patches := np.full((count, length), ABSENT, np.int32)),
        cells=(cells := np.zeros((count, length, 4), np.int32)),
        centres=(centres := np.zeros((count, 2, 2, length), np.float32)),
        mask=(mask := np.zeros((count, length), bool)),
        pixels=(pixels := np.zeros((count, size, size, 3), np.uint8)),
    )
    targets = np.zeros((count, target_length), np.int32)
    target_mask = np.zeros((count, target_length), bool)
    for row, example in enumerate(examples):
        own_patches, boxes = _lay_out(example, image_size)
        used = len(boxes)
        centre = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
        coarse = np.round(centre * _COARSE_STEPS) / _COARSE_STEPS
        tokens[row, : len(example.inputs)] = example.inputs
        patches[row, :used] = own_patches
        cells[row, :used] = boxes.clip(0, 1) * (CELLS - 1)
        centres[row, :, :, :used] = np.stack([coarse, centre - coarse], axis=1)
        mask[row, :used] = True
        if size and example.image is not None:
            pixels[row] = square_pixels(example.image, size)
        targets[row, : len(example.targets)] = example.targets
        target_mask[row, : len(example.targets)] = True
    return Batch(inputs, targets, target_mask)
