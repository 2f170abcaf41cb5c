"""Examples to arrays of static shape. The image comes after the padded text."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int32, UInt8

from udop_jax.documents.patches import patch_count
from udop_jax.errors import UdopError
from udop_jax.models.layoutlmv3.config import IMAGE_SIZE
from udop_jax.models.padding import ABSENT, Shape, padded, pixels_of
from udop_jax.objectives.encoder.inputs import BOX_STEPS
from udop_jax.objectives.encoder.pretraining import MOST_HIDDEN
from udop_jax.objectives.example import Example, Lengths

_Array = np.ndarray | Array
_HEADS = {"tags": "tag_head", "category": "class_head", "span": "span_head"}
_HEADS |= {"text": "text_head", "image": "image_head", "alignment": "alignment_head"}


class Batch(NamedTuple):
    """Labels and tokens are padded with `ABSENT`, and boxes go from 0 to 1000.

    Attributes:
        pixels: Empty when no example has an image.
        labels: For each head that the batch is for, by the name of its term in the loss.
        hidden_places: Of the tokens that `labels["text"]` has.
        unknown_tags: Those that may be anywhere or nowhere, and are left out of the softmax.
    """

    tokens: Int32[_Array, "batch length"]
    boxes: Int32[_Array, "batch length 4"]
    pixels: UInt8[_Array, "batch size size 3"]
    has_image: Bool[_Array, " batch"]
    masked_patches: Bool[_Array, "batch patches"]
    labels: dict[str, Int32[_Array, "batch _"]]
    hidden_places: Int32[_Array, "batch hidden"]
    unknown_tags: Bool[_Array, "batch tags"]

    @property
    def scored(self) -> dict[str, _Array]:
        return {name: own != ABSENT for name, own in self.labels.items()}

    @property
    def image_size(self) -> int:
        return self.pixels.shape[1]

    @property
    def padding_share(self) -> _Array:
        return (self.tokens == ABSENT).mean()

    def uses(self, part: str) -> bool:
        if part in _HEADS.values():
            return part in map(_HEADS.get, self.labels)
        return part != "image" or self.image_size > 0


@dataclasses.dataclass(frozen=True)
class Collator:
    """An `image_size` of None leaves images out."""

    image_size: int | None
    tags: int = 0

    def __post_init__(self) -> None:
        if self.image_size not in (None, IMAGE_SIZE):
            raise UdopError(f"LayoutLMv3's image size is {IMAGE_SIZE} or 0, not {self.image_size}")

    @property
    def positions_beside(self) -> int:
        return patch_count(self.image_size)

    @property
    def visible_sizes(self) -> list[int]:
        return [self.positions_beside]

    def visible(self, example: Example) -> int:
        return self.positions_beside * (example.image is not None)

    def shape(self, example: Example) -> Shape:
        return Shape(len(example.inputs), 0)

    def largest_shape(self, lengths: Lengths, has_image: bool, draws: bool) -> Shape:
        return Shape(lengths.inputs, 0)

    def __call__(self, examples: Sequence[Example], shape: Shape, visible: int = 0) -> Batch:
        """The examples must all be for the same heads."""
        length, patches = shape.encoder, max([visible, *map(self.visible, examples)])

        def rows(name: str, size: int) -> np.ndarray:
            return padded(
                [getattr(own, name)[:size] for own in examples], (size,), ABSENT, np.int32
            )

        sizes = {"tags": length, "category": 1, "span": 2}
        labels: dict[str, _Array] = {
            name: rows(name, size)
            for name, size in sizes.items()
            if len(getattr(examples[0], name))
        }
        places = np.zeros((len(examples), 0), np.int32)
        if len(examples[0].hidden_tokens):
            # Scores over the whole vocabulary are worked out for the hidden tokens alone.
            hidden = rows("hidden_tokens", length)
            first = np.argsort(hidden == ABSENT, axis=1, kind="stable")
            places = first[:, : int(MOST_HIDDEN * length) + 1].astype(np.int32)
            labels["text"] = np.take_along_axis(hidden, places, axis=1)
        if patches and len(examples[0].alignments):
            labels |= {
                "image": rows("image_codes", patches),
                "alignment": rows("alignments", length),
            }
        boxes = [np.rint(own.boxes * BOX_STEPS) for own in examples]
        return Batch(
            tokens=rows("inputs", length),
            boxes=padded(boxes, (length, 4), 0, np.int32),
            pixels=pixels_of(examples, IMAGE_SIZE * (patches > 0)),
            has_image=np.array([self.visible(own) > 0 for own in examples]),
            masked_patches=rows("masked_patches", patches * ("image" in labels)) > 0,
            labels=labels,
            hidden_places=places,
            unknown_tags=rows("unknown_tags", self.tags) > 0,
        )


@functools.cache
def image_boxes(grid: int) -> Int32[np.ndarray, "1+patches 4"]:
    """The class token's, and then each patch's."""
    rows, columns = np.divmod(np.arange(grid * grid), grid)
    patches = np.stack([columns, rows, columns + 1, rows + 1], axis=1) * BOX_STEPS // grid
    return np.vstack([[1, 1, BOX_STEPS - 1, BOX_STEPS - 1], patches]).astype(np.int32)
