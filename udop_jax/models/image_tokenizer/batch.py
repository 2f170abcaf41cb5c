"""A tokenizer takes pages' pixels, and nothing else."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, UInt8
from PIL import Image

from udop_jax.documents.images import PageImage, upright
from udop_jax.models.padding import Shape
from udop_jax.objectives.example import Example, Lengths

IMAGE_SIZE = 112
"""Three halvings of it are the 14 x 14 patches of a 224-pixel page."""


class Batch(NamedTuple):
    pixels: UInt8[np.ndarray | Array, "batch size size 3"]

    @property
    def scored(self) -> dict[str, np.ndarray]:
        return {"pixels": np.ones(len(self.pixels), bool)}

    @property
    def image_size(self) -> int:
        return self.pixels.shape[1]

    @property
    def padding_share(self) -> float:
        return 0.0

    def uses(self, part: str) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class Collator:
    """Pages come at `image_size`, and are scaled again."""

    image_size: int | None
    visible_sizes: ClassVar[list[int]] = [1]
    positions_beside: ClassVar[int] = 256

    def shape(self, example: Example) -> Shape:
        return Shape(1, 0)

    def largest_shape(self, lengths: Lengths, has_image: bool, draws: bool) -> Shape:
        return Shape(1, 0)

    def visible(self, example: Example) -> int:
        return 1

    def __call__(self, examples: Sequence[Example], shape: Shape, visible: int = 0) -> Batch:
        return Batch(np.array([scaled(example.image or b"") for example in examples]))


def scaled(image: PageImage) -> Image.Image:
    return upright(image).resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.LANCZOS).convert("RGB")
