"""How wide characters are in a typical proportional font: the one that comes with Pillow."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import ImageFont

LINE_HEIGHT = 1.25
"""Of a word's box, in font sizes."""

SPACE = 0.35
"""Between words, in font sizes."""

_MEASURING_SIZE = 200


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@functools.cache
def advance(character: str) -> float:
    """In font sizes. A combining mark gets a sliver, so that no word is without width."""
    return max(font(_MEASURING_SIZE).getlength(character) / _MEASURING_SIZE, 0.01)


def text_width(text: str) -> float:
    return sum(map(advance, text))


def character_boxes(
    words: Sequence[str], boxes: Float[np.ndarray, "words 4"]
) -> Float[np.ndarray, "characters 4"]:
    """Shares each word's box among its characters, from left to right."""
    owners = np.arange(len(words)).repeat([len(word) for word in words])
    widths = np.array([advance(character) for word in words for character in word])
    totals = np.bincount(owners, widths, len(words))
    ends = widths.cumsum() - (totals.cumsum() - totals)[owners]
    shares = (np.stack([ends - widths, ends], axis=1) / totals[owners, None]).clip(0, 1)
    result = boxes[owners]
    result[:, ::2] = result[:, :1] + shares * (result[:, 2:3] - result[:, :1])
    return result
