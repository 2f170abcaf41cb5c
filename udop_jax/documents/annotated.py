"""Builds a page from labelled groups of words."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from udop_jax.documents.document import Document, Entity, Page
from udop_jax.documents.images import ImageSource


class Word(NamedTuple):
    text: str
    box: Sequence[float]


class Group(NamedTuple):
    label: str | None
    words: Sequence[Word]


def annotated_document(
    name: str,
    groups: Iterable[Group],
    *,
    image: ImageSource | None = None,
    size: tuple[float, float] | None = None,
) -> Document:
    """One page without its blank words, in an order that does not give the groups away."""
    words: list[Word] = []
    entities = []
    for group in groups:
        start = len(words)
        words += [word for word in group.words if word.text.strip()]
        if len(words) > start:
            entities.append(Entity(group.label, tuple(range(start, len(words)))))
    texts, boxes = [word.text.strip() for word in words], [word.box for word in words]
    page = Page.from_words(texts, boxes, image=image, size=size)
    return Document((page,), name, tuple(entities)).in_reading_order()
