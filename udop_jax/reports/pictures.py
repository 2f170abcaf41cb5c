"""Pictures of masked and reconstructed pages."""

import math
from collections.abc import Sequence

from PIL import Image

from udop_jax.documents.images import square
from udop_jax.objectives.example import Example

_MASK_COLOUR = (126, 146, 178)
_GAP = 8


def veiled(page: Image.Image, example: Example, opacity: float) -> Image.Image:
    """The page with the example's masked patches painted over."""
    grid = math.isqrt(len(example.masked_patches))
    patches = Image.fromarray(example.masked_patches.reshape(grid, grid)).convert("L")
    veil = patches.resize(page.size, Image.Resampling.NEAREST).point(lambda x: round(x * opacity))
    return Image.composite(Image.new("RGB", page.size, _MASK_COLOUR), page.convert("RGB"), veil)


def side_by_side(images: Sequence[Image.Image]) -> Image.Image:
    width = sum(image.width + _GAP for image in images) - _GAP
    strip, x = Image.new("RGB", (width, max(image.height for image in images)), "white"), 0
    for image in images:
        strip.paste(image, (x, 0))
        x += image.width + _GAP
    return strip


def comparison(example: Example, drawn: Image.Image) -> Image.Image:
    """What the model saw, what it drew, and the true page."""
    true = square(example.image or b"", drawn.width)
    return side_by_side([*([veiled(true, example, 1)] if example.draws else []), drawn, true])
