"""A page's words as some program found them, before they are laid on the page's pixels."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from udop_jax.documents import geometry
from udop_jax.documents.document import Page
from udop_jax.documents.images import PageImage, upright_boxes, upright_size
from udop_jax.errors import UdopError

PIXELS_PER_INCH = 144
"""Of a page that is measured in inches or points, such as a PDF's."""

_SHAPE_TOLERANCE, _SIZE_TOLERANCE = 0.02, 0.005
_NOMINAL_SIDE = 1000


class Word(NamedTuple):
    """Words of one line have the same `line`."""

    text: str
    box: Sequence[float]
    line: Hashable


def lists(content: dict[str, Any], key: str, inner: str) -> bool:
    """Whether the key holds a list of objects, the first of which has the `inner` key."""
    own = content.get(key)
    return isinstance(own, list) and bool(own) and isinstance(own[0], dict) and inner in own[0]


def box_around(xs: Iterable[float], ys: Iterable[float]) -> list[float]:
    xs, ys = list(xs), list(ys)
    return [min(xs), min(ys), max(xs), max(ys)]


@dataclasses.dataclass(frozen=True)
class Recognised:
    """`size` is in the boxes' unit, and None if it is not stated.

    Attributes:
        per_inch: Of that unit. None means pixels, or shares of the page if `size` is (1, 1).
        is_ordered: Whether the words must stay in their order, and the lines keep their numbers.
    """

    words: Sequence[Word]
    size: tuple[float, float] | None
    per_inch: float | None = None
    is_ordered: bool = False

    def page(self, image: PageImage | None, has_own_pixels: bool = True) -> Page:
        """A PDF has no pixels of its own, so its OCR may have been made at any resolution."""
        words = [word for word in self.words if self.is_ordered or word.text.strip()]
        boxes = np.array([word.box for word in words], np.float64).reshape(-1, 4)
        stated, size = self.size, upright_size(image) if image else self._nominal_size(boxes)
        if stated and not min(stated) > 0:
            raise UdopError(f"a page's size is given as {stated[0]:g} x {stated[1]:g}")
        if stated is None and not has_own_pixels and words:
            raise UdopError("does not state its page's size, so it cannot be laid on a PDF")
        if image and stated and stated != (1, 1):
            is_exact = has_own_pixels and self.per_inch is None
            if not _agree(stated, size, is_exact) and _agree(stated[::-1], size, is_exact):
                boxes, stated = upright_boxes(image, boxes, stated)
            if not _agree(stated, size, is_exact):
                raise UdopError(
                    f"the words are from a page of {stated[0]:g} x {stated[1]:g}, but this one "
                    f"has another {'size' if is_exact else 'shape'}, {size[0]:g} x {size[1]:g}"
                )
        boxes = boxes * np.tile(np.divide(size, stated or size), 2)
        boxes = geometry.checked_boxes(boxes, len(words), size)
        order, lines = self._order(words, boxes)
        texts = [words[n].text if self.is_ordered else words[n].text.strip() for n in order]
        page = Page.from_words(texts, boxes[order], size=size, lines=lines)
        return dataclasses.replace(page, image=image)

    def _nominal_size(self, boxes: np.ndarray) -> tuple[float, float]:
        if self.size == (1, 1):
            return _NOMINAL_SIDE, _NOMINAL_SIDE
        scale = PIXELS_PER_INCH / self.per_inch if self.per_inch else 1
        width, height = self.size or boxes[:, 2:].max(axis=0, initial=2).tolist()
        return width * scale, height * scale

    def _order(self, words: list[Word], boxes: np.ndarray) -> tuple[list[int], list[int] | None]:
        """Whole lines from the top down, and those that are level from left to right.

        Training data has that order, whatever found its words. An engine's own would differ.
        """
        if self.is_ordered:
            given = [word.line for word in words if isinstance(word.line, int)]
            return list(range(len(words))), given if len(given) == len(words) else None
        members: dict[Hashable, list[int]] = {}
        for place, word in enumerate(words):
            members.setdefault(word.line, []).append(place)
        lines = list(members.values())
        # A skewed line's box is tall, so its first word stands for it.
        firsts = [min(line, key=lambda place: boxes[place, 0]) for line in lines]
        ranked = geometry.reading_order([words[place].text for place in firsts], boxes[firsts])
        order = [place for line in ranked for place in lines[line]]
        return order, [number for number, line in enumerate(ranked) for _ in lines[line]]


def _agree(stated: Sequence[float], size: Sequence[float], is_exact: bool) -> bool:
    across, down = np.divide(stated, size)
    if is_exact:
        return bool(max(abs(across - 1), abs(down - 1)) <= _SIZE_TOLERANCE)
    return bool(abs(across / down - 1) <= _SHAPE_TOLERANCE)
