"""The one form that every file and dataset takes before a model sees it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float32, Int
from numpy.typing import ArrayLike

from udop_jax.documents import geometry, scripts
from udop_jax.documents.images import ImageSource, PageImage, load_image
from udop_jax.documents.labels import Labels
from udop_jax.errors import UdopError

MAX_WORDS_PER_PAGE = 100_000


@dataclasses.dataclass(frozen=True)
class Entity:
    """Words of one page that belong together. `label` is None for text of no interest."""

    label: str | None
    words: tuple[int, ...]
    page: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Page:
    """Words in reading order, with boxes in pixels of the upright page.

    `image_codes` are an image tokenizer's, while a run that predicts them has the page.
    """

    words: tuple[str, ...]
    boxes: geometry.Boxes
    lines: Int[np.ndarray, " words"]
    size: tuple[float, float]
    image: PageImage | None = dataclasses.field(default=None, repr=False)
    image_codes: Int[np.ndarray, " patches"] | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def from_words(
        cls,
        words: Sequence[str],
        boxes: ArrayLike,
        *,
        image: ImageSource | None = None,
        size: tuple[float, float] | None = None,
        lines: Sequence[int] | None = None,
    ) -> Self:
        """A checked page. The arguments are those of `Document.from_words`."""
        if isinstance(words, str) or not all(isinstance(word, str) for word in words):
            raise UdopError("words must be a list of strings")
        if len(words) > MAX_WORDS_PER_PAGE:
            raise UdopError(f"a page has {len(words):,} words; the limit is {MAX_WORDS_PER_PAGE:,}")
        page_image = None
        if image is not None:
            page_image, image_size = load_image(image)
            size = image_size if size is None else size
            if not math.isclose(size[0] * image_size[1], size[1] * image_size[0], rel_tol=0.02):
                raise UdopError(
                    f"the words are from a page of {size[0]:g} x {size[1]:g}, "
                    f"but the image has another shape, {image_size[0]} x {image_size[1]}"
                )
        if size is None or len(size) != 2 or not all(0 < side < math.inf for side in size):
            raise UdopError("a page needs an image, or a positive size=(width, height) in pixels")
        checked = geometry.checked_boxes(boxes, len(words), size)
        numbers = geometry.find_segments(checked) if lines is None else np.asarray(lines, int)
        if numbers.shape != (len(words),):
            raise UdopError(f"expected {len(words)} line numbers, one for each word")
        return cls(tuple(words), checked, numbers, (float(size[0]), float(size[1])), page_image)

    @functools.cached_property
    def continues(self) -> Bool[np.ndarray, " words"]:
        """Whether each word follows the one before it without a space, as in Japanese."""
        return scripts.continues(self.words, self.boxes, self.lines)

    @functools.cached_property
    def unit_boxes(self) -> Float32[np.ndarray, "words 4"]:
        """The boxes on the model's scale of 0 to 1."""
        return (self.boxes / np.tile(self.size, 2)).astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Document:
    """Pages, and what annotators said about them."""

    pages: tuple[Page, ...]
    name: str = ""
    entities: tuple[Entity, ...] = ()
    labels: Labels = dataclasses.field(default_factory=Labels)

    @classmethod
    def from_words(
        cls,
        words: Sequence[str],
        boxes: ArrayLike,
        *,
        image: ImageSource | None = None,
        size: tuple[float, float] | None = None,
        lines: Sequence[int] | None = None,
    ) -> Self:
        """A document of one page.

        Args:
            words: In reading order, which is kept.
            boxes: x0, y0, x1, y1 for each word, in pixels of the upright page.
            image: A Pillow image, an array, a path or a file's bytes.
            size: The width and height that the boxes refer to; by default the image's.
            lines: Each word's line number; by default found from the boxes.
        """
        return cls((Page.from_words(words, boxes, image=image, size=size, lines=lines),))

    def in_reading_order(self) -> Self:
        """The words line by line and left to right, by their boxes alone."""
        return self._reordered([geometry.reading_order(p.words, p.boxes) for p in self.pages])

    def in_annotation_order(self) -> Self:
        """Each entity as one line, in their order: papers' protocol, which hints at the labels."""
        orders: list[list[int]] = [[] for _ in self.pages]
        lines = [page.lines + len(self.entities) for page in self.pages]
        for number, entity in enumerate(self.entities):
            orders[entity.page] += entity.words
            lines[entity.page][list(entity.words)] = number
        pages = (
            dataclasses.replace(p, lines=own) for p, own in zip(self.pages, lines, strict=True)
        )
        return dataclasses.replace(self, pages=tuple(pages))._reordered(
            [
                list(dict.fromkeys([*order, *range(len(page.words))]))
                for page, order in zip(self.pages, orders, strict=True)
            ]
        )

    def _reordered(self, orders: Sequence[list[int]]) -> Self:
        pages = tuple(
            dataclasses.replace(
                page,
                words=tuple(page.words[word] for word in order),
                boxes=page.boxes[order],
                lines=page.lines[order],
            )
            for page, order in zip(self.pages, orders, strict=True)
        )
        places = [np.argsort(order).tolist() for order in orders]
        entities = tuple(
            dataclasses.replace(entity, words=tuple(places[entity.page][w] for w in entity.words))
            for entity in self.entities
        )
        return dataclasses.replace(self, pages=pages, entities=entities)
