"""The grid of 16 x 16 patches in which a model sees a page. They are numbered row by row."""

import numpy as np
from jaxtyping import Bool, Float

from udop_jax.errors import UdopError

PATCH_SIZE = 16
DEFAULT_IMAGE_SIZE = 224
MAX_IMAGE_SIZE = 2048


def check_image_size(size: int | None) -> None:
    if size is not None and size not in range(PATCH_SIZE, MAX_IMAGE_SIZE + 1, PATCH_SIZE):
        raise UdopError(
            f"the image size must be a multiple of {PATCH_SIZE} up to {MAX_IMAGE_SIZE}, not {size}"
        )


def patch_count(image_size: int | None) -> int:
    return ((image_size or 0) // PATCH_SIZE) ** 2


def touched_patches(boxes: Float[np.ndarray, "boxes 4"], grid: int) -> Bool[np.ndarray, " patches"]:
    """Those that any of the boxes, on the scale of 0 to 1, reaches into."""
    touched = np.zeros((grid, grid), bool)
    starts, ends = np.floor(boxes[:, :2] * grid), np.ceil(boxes[:, 2:] * grid)
    for x0, y0, x1, y1 in np.hstack([starts, ends]).clip(0, grid).astype(int):
        touched[y0:y1, x0:x1] = True
    return touched.ravel()
