"""Examples to arrays of static shape. The arithmetic that pairs tokens with patches happens here.

The encoder's sequence is the text, then the patches that no token lies on, then padding. Nothing
follows the padding, so its amount changes no position and no result.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float32, Int32, UInt8

from udop_jax.documents.geometry import centres_of
from udop_jax.documents.patches import PATCH_SIZE, patch_count
from udop_jax.models.padding import ABSENT, Shape, padded, pixels_of
from udop_jax.objectives.example import Example, Lengths

CELLS = 1024

_Array = np.ndarray | Array
_COARSE_STEPS = 4096


class Inputs(NamedTuple):
    """What the encoder has at each position, and the page.

    Attributes:
        tokens: `ABSENT` at a patch's position, and in padding.
        patches: The patch to add, or `ABSENT`.
        cells: The box's rows in the cell embedding.
        centres: The box's x and y, each as a coarse part and a remainder. Subtracting the parts
            separately gives the reference's float64 distances in float32.
        pixels: Empty when no example has an image.
        masked_patches: Those to draw. Empty when the targets are text.
        visible_patches: For Dual only: those that its vision encoder takes, padded with `ABSENT`.
    """

    tokens: Int32[_Array, "batch length"]
    patches: Int32[_Array, "batch length"]
    cells: Int32[_Array, "batch length 4"]
    centres: Float32[_Array, "batch axis=2 part=2 length"]
    mask: Bool[_Array, "batch length"]
    pixels: UInt8[_Array, "batch size size 3"]
    masked_patches: Bool[_Array, "batch patches"]
    visible_patches: Int32[_Array, "batch visible"]


class Characters(NamedTuple):
    """Code points, padded with `ABSENT`, and their boxes from 0 to 1."""

    codes: Int32[_Array, "batch characters"]
    boxes: Float32[_Array, "batch characters 4"]


class Batch(NamedTuple):
    """Has either targets, for the text decoder, or characters, for the vision decoder."""

    inputs: Inputs
    targets: Int32[_Array, "batch targets"]
    target_mask: Bool[_Array, "batch targets"]
    characters: Characters

    @property
    def draws(self) -> bool:
        return self.inputs.masked_patches.shape[1] > 0

    @property
    def scored(self) -> dict[str, _Array]:
        return {"pixels": self.inputs.masked_patches} if self.draws else {"text": self.target_mask}

    @property
    def image_size(self) -> int:
        return self.inputs.pixels.shape[1]

    def uses(self, part: str) -> bool:
        if part == "vision_encoder":
            return self.image_size > 0
        return part != ("decoder" if self.draws else "vision_decoder")

    @property
    def padding_share(self) -> _Array:
        """Of the positions that hold no patch, in the encoder and in the decoder."""
        inputs, codes = self.inputs, self.characters.codes
        padding = (~inputs.mask).sum() + (~self.target_mask).sum() + (codes < 0).sum()
        text = (inputs.tokens >= 0).sum() + self.target_mask.sum() + (codes >= 0).sum()
        return padding / (padding + text)


@dataclasses.dataclass(frozen=True)
class Collator:
    """An `image_size` of None leaves images out. Dual keeps patches out of the text's sequence."""

    image_size: int | None
    dual: bool = False

    def shape(self, example: Example) -> Shape:
        """Without padding."""
        decoded = example.characters if example.draws else example.targets
        return Shape(len(self.lay_out(example)[0]), len(decoded))

    def largest_shape(self, lengths: Lengths, has_image: bool, draws: bool) -> Shape:
        patches = patch_count(self.image_size) if has_image and not self.dual else 0
        return Shape(lengths.inputs + patches, lengths.characters if draws else lengths.targets)

    @property
    def positions_beside(self) -> int:
        return patch_count(self.image_size) * self.dual

    def visible(self, example: Example) -> int:
        """The patches that an encoder takes, in whole quarters of the page to make few shapes."""
        count = patch_count(self.image_size) if example.image is not None else 0
        if self.dual and example.draws:
            count -= example.masked_patches.sum()
            return next(size for size in self.visible_sizes if size >= count)
        return count

    @property
    def visible_sizes(self) -> list[int]:
        """What `visible` can be for an example that draws."""
        count = patch_count(self.image_size)
        quarters = (1, 2, 3, 4) if self.dual else (4,)
        return [min(-(-count // 4) * each, count) for each in quarters]

    def lay_out(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        """Each position's patch and box: the paper's layout-induced pairing of text and vision."""
        boxes = example.boxes
        if example.image is None or self.image_size is None or self.dual:
            return np.full(len(boxes), ABSENT), boxes
        grid = self.image_size // PATCH_SIZE
        columns, rows = np.floor(centres_of(boxes) * grid).clip(0, grid - 1).T
        picked = (rows * grid + columns).astype(int)
        unpicked = np.flatnonzero(np.bincount(picked, minlength=grid * grid) == 0)
        # The released model drops the corner patches that prompts and EOS point at, without adding
        # them to anything, and works in float64 from here on only when it has an image.
        boxes = boxes.astype(np.float64)
        on_page = boxes.mean(axis=1) % 1 != 0
        patches = np.concatenate([np.where(on_page, picked, ABSENT), unpicked])
        return patches, np.vstack([boxes, patch_boxes(grid)[unpicked]])

    def __call__(self, examples: Sequence[Example], shape: Shape, visible: int = 0) -> Batch:
        """The examples must all have text targets, or all draw. `visible` pads their patches."""
        visible = max([visible, *map(self.visible, examples)])
        draws = any(example.draws for example in examples)
        target_length, character_count = (0, shape.decoder) if draws else (shape.decoder, 0)
        targets = [example.targets for example in examples]
        return Batch(
            self._inputs(examples, shape.encoder, visible, draws),
            padded(targets, (target_length,), 0, np.int32),
            padded([np.ones(len(own)) for own in targets], (target_length,), False, bool),
            Characters(
                padded([e.characters for e in examples], (character_count,), ABSENT, np.int32),
                padded([e.character_boxes for e in examples], (character_count, 4), 0, np.float32),
            ),
        )

    def _inputs(
        self, examples: Sequence[Example], length: int, visible: int, draws: bool
    ) -> Inputs:
        size = (self.image_size or 0) if visible else 0
        layouts = [self.lay_out(example) for example in examples]
        patches, boxes = [own for own, _ in layouts], [own for _, own in layouts]
        centres = padded([_split_centres(own) for own in boxes], (length, 2, 2), 0, np.float32)
        cells = [own.clip(0, 1) * (CELLS - 1) for own in boxes]
        masked = [example.masked_patches for example in examples]
        unmasked = [_unmasked(example, patch_count(size) * self.dual) for example in examples]
        return Inputs(
            tokens=padded([example.inputs for example in examples], (length,), ABSENT, np.int32),
            patches=padded(patches, (length,), ABSENT, np.int32),
            cells=padded(cells, (length, 4), 0, np.int32),
            centres=np.ascontiguousarray(np.moveaxis(centres, 1, -1)),
            mask=padded([np.ones(len(own)) for own in patches], (length,), False, bool),
            pixels=pixels_of(examples, size),
            masked_patches=padded(masked, (patch_count(size) * draws,), False, bool),
            visible_patches=padded(unmasked, (visible * self.dual,), ABSENT, np.int32),
        )


@functools.cache
def patch_boxes(grid: int) -> Float32[np.ndarray, "patches 4"]:
    rows, columns = np.divmod(np.arange(grid * grid), grid)
    return np.stack([columns, rows, columns + 1, rows + 1], axis=1).astype(np.float32) / grid


def _split_centres(boxes: np.ndarray) -> np.ndarray:
    centres = centres_of(boxes)
    coarse = np.round(centres * _COARSE_STEPS) / _COARSE_STEPS
    return np.stack([coarse, centres - coarse], axis=-1)


def _unmasked(example: Example, count: int) -> np.ndarray:
    seen = ~example.masked_patches if example.draws else np.full(count, example.image is not None)
    return np.flatnonzero(seen[:count])
