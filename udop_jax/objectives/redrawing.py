"""Editing as reconstruction: mask what has changed, and paste what the model draws there."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from udop_jax.documents.document import Document, Page
from udop_jax.documents.edits import Change
from udop_jax.documents.images import papered_over, square, stencil
from udop_jax.documents.patches import PATCH_SIZE, touched_patches
from udop_jax.errors import UdopError
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True, eq=False)
class Redrawing:
    """Draws the changed regions anew.

    With `keep`, it draws the whole page anew but for that share of its patches.
    """

    change: Change
    prompt: str
    image_size: int
    keep: float | None = None

    def __post_init__(self) -> None:
        if self.change.page.image is None:
            raise UdopError("the page has no image to edit")
        if self.keep is not None and not 0 <= self.keep <= 1:
            raise UdopError(f"the share of patches to keep must be from 0 to 1, not {self.keep}")

    @property
    def _regions(self) -> Float[np.ndarray, "regions 4"]:
        return self.change.regions / np.tile(self.change.page.size, 2)

    @property
    def _grid(self) -> int:
        return self.image_size // PATCH_SIZE

    @property
    def _masked(self) -> Bool[np.ndarray, " patches"]:
        masked = touched_patches(self._regions, self._grid)
        if self.keep is not None:
            untouched = np.random.default_rng(0).permutation(np.flatnonzero(~masked))
            masked[untouched[round(self.keep * len(masked)) :]] = True
        return masked

    @functools.cached_property
    def _cleared(self) -> Image.Image:
        return papered_over(self.change.page.image or b"", self._regions)

    def queries(self, vocabulary: Vocabulary, lengths: Lengths) -> list[Example]:
        """The first window, and any other that has words to draw."""
        page, masked = self.change.page, self._masked
        # Erasing comes first, or scaling would smear the old text into the patches around it.
        image = square(self._cleared, self.image_size)
        document = Document((dataclasses.replace(page, image=image),))
        windows = ImageReconstruction(self.prompt).windows(document, 0, vocabulary, lengths)
        return [
            dataclasses.replace(each, masked_patches=masked)
            for number, each in enumerate(windows)
            if not number or (touched_patches(each.character_boxes, self._grid) & masked).any()
        ]

    def answer(self, results: Sequence[tuple[Example, Image.Image]]) -> Page:
        page, paper, drawn = self.change.page, self._cleared, results[0][1]
        for example, own in results[1:]:
            drawn = Image.composite(own, drawn, stencil(page.unit_boxes[example.words], own.size))
        drawn = drawn.convert(paper.mode).resize(paper.size, Image.Resampling.BICUBIC)
        patches = Image.fromarray(self._masked.reshape(self._grid, self._grid))
        masked = patches.resize(paper.size, Image.Resampling.NEAREST)
        if self.keep is None:
            result = self._words_alone(np.asarray(drawn), np.asarray(masked))
        else:
            result = Image.composite(drawn, paper, masked)
        result.info.clear()  # Or saving would repeat the old file's compression, even if lossy.
        return dataclasses.replace(page, image=result)

    def _words_alone(self, drawn: np.ndarray, masked: np.ndarray) -> Image.Image:
        """The model's ink in the changed words' boxes, on the page's own paper."""
        pixels, size = np.array(self._cleared), self._cleared.size
        words = np.asarray(stencil(self.change.page.unit_boxes, size))
        where, blank = words & stencil(self._regions, size), drawn[masked & ~words]
        drawn_paper = np.median(blank, axis=0) if len(blank) else pixels[where].astype(float)
        pixels[where] = (pixels[where] - drawn_paper + drawn[where]).clip(0, 255)
        return Image.fromarray(pixels)
