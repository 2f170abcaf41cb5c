"""Masked image reconstruction with text and layout: pixels from words, boxes and a few patches."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from udop_jax.documents import glyphs
from udop_jax.documents.document import Document
from udop_jax.documents.images import erased
from udop_jax.objectives.example import EMPTY_ARRAYS, Example, Lengths
from udop_jax.objectives.windows import windows
from udop_jax.text.pieces import Pieces
from udop_jax.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class ImageReconstruction:
    """Masks `rate` of each page's patches, at random. A page without an image gives no example."""

    prompt: str = "Masked Image Reconstruction."
    rate: float = 0.75
    kind: ClassVar[str] = "image_reconstruction"
    needs_images: ClassVar[bool] = True

    def __call__(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths, rng: np.random.Generator
    ) -> list[Example]:
        count = max(round(self.rate * lengths.patches), 1)
        return [
            dataclasses.replace(example, masked_patches=rng.permutation(lengths.patches) < count)
            for number, page in enumerate(document.pages)
            if page.image is not None and lengths.patches
            for example in self.windows(document, number, vocabulary, lengths)
        ]

    def windows(
        self, document: Document, number: int, vocabulary: Vocabulary, lengths: Lengths
    ) -> Iterator[Example]:
        """A page's examples, not yet masked.

        Each window's image shows its own words only, so that no text has to be guessed.
        """
        page, prompt = document.pages[number], vocabulary.encode(self.prompt)
        assert page.image is not None
        limits = [lengths.room_after(prompt), lengths.characters]
        pieces = Pieces.of(page, vocabulary, limits[0])
        texts = [word[: limits[1]] for word in page.words]
        costs = np.array([pieces.counts, list(map(len, texts))], int).T
        for words in windows(costs, limits):
            own, boxes = texts[words.start : words.stop], page.unit_boxes[words]
            others = np.delete(page.unit_boxes, words, axis=0)
            yield dataclasses.replace(
                Example.of_window(document, number, words, prompt, pieces, []),
                targets=EMPTY_ARRAYS["targets"],
                image=erased(page.image, others, spared=boxes) if len(others) else page.image,
                characters=np.array([ord(each) for word in own for each in word], np.int32),
                character_boxes=glyphs.character_boxes(own, boxes),
            )
