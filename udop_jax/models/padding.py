"""Rows of uneven length, in arrays of static shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from udop_jax.documents.images import square_pixels
from udop_jax.objectives.example import Example

ABSENT = -1


class Shape(NamedTuple):
    """The lengths of the encoder's sequence, and of any decoder's targets or characters."""

    encoder: int
    decoder: int


def padded(
    rows: Sequence[np.ndarray], shape: tuple[int, ...], filler: int, dtype: type
) -> np.ndarray:
    result: np.ndarray = np.full((len(rows), *shape), filler, dtype)
    for own, row in zip(result, rows, strict=True):
        own[: len(row)] = row
    return result


def pixels_of(examples: Sequence[Example], size: int) -> UInt8[np.ndarray, "batch size size 3"]:
    """Black where there is no image. Windows of one page share the work of drawing it."""
    pixels, rows = np.zeros((len(examples), size, size, 3), np.uint8), dict[int, int]()
    for row, example in enumerate(examples):
        if size and example.image is not None:
            first = rows.setdefault(id(example.image), row)
            pixels[row] = square_pixels(example.image, size) if first == row else pixels[first]
    return pixels
