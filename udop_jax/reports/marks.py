"""Pages with boxes drawn on them, beside lines about them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import upright
from udop_jax.reports.examples import Mark

MOST_DOCUMENTS = 100

_MOST_PAGES = 3
_PAGE_SIDE = 1000


class Shown(NamedTuple):
    name: str
    lines: Sequence[Any]
    pages: list[tuple[Image.Image | None, list[Mark]]]


def marked_pages(
    document: Document, marks: Sequence[tuple[int, Sequence[float], str, str]]
) -> Iterator[tuple[Image.Image | None, list[Mark]]]:
    """The first few that have marks. A mark is a page's number, pixels, a text and a kind."""
    for number in sorted({own[0] for own in marks} or [1])[:_MOST_PAGES]:
        page = document.pages[number - 1]
        size = np.tile(page.size, 2)
        by_box: dict[tuple[float, ...], Mark] = {}
        for _, box, text, kind in (own for own in marks if own[0] == number):
            if earlier := by_box.get(tuple(box)):  # Their texts would be written over each other.
                text, kind = (
                    f"{earlier.text}, {text}".strip(", "),
                    kind if kind == earlier.kind else "span",
                )
            by_box[tuple(box)] = Mark((box / size).tolist(), text, kind)
        yield _picture(page), [*_words(page), *by_box.values()]


def _words(page: Page) -> list[Mark]:
    """They stand in for a missing image."""
    boxes = page.unit_boxes.tolist()
    return (
        [] if page.image else [Mark(b, w, "word") for w, b in zip(page.words, boxes, strict=True)]
    )


def _picture(page: Page) -> Image.Image | None:
    if page.image is None:
        return None
    picture = upright(page.image).copy()
    picture.thumbnail((_PAGE_SIDE, _PAGE_SIDE))
    return picture
