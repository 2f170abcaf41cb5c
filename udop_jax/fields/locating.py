"""Where a document's labelled values are printed on its pages."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from udop_jax.documents.document import Document
from udop_jax.fields.field import Field
from udop_jax.fields.text import PageText

_WORDS_IN_A_RECORD = 30


class Place(NamedTuple):
    """Where a label is printed, and in what spelling."""

    page: int
    words: range
    text: str


class Located(NamedTuple):
    """A document's labels on its pages. A value that is printed nowhere makes its field `lost`."""

    fields: dict[Field, list[Place]]
    records: list[dict[Field, Place]]
    lost: set[Field]


def locate(document: Document, fields: Sequence[Field]) -> Located:
    texts, labels = [PageText.of(page) for page in document.pages], document.labels

    @functools.cache
    def places(field: Field, value: str) -> list[Place]:
        return [
            Place(number, text.words(span), text.printed(span))
            for number, text in enumerate(texts)
            for span in field.places(value, text)
        ]

    located = Located({}, [], set())
    for field in (own for own in fields if not own.group):
        values = labels.fields.get(field.name)
        located.fields[field] = places(field, values[0]) if values else []
        if values is None or (values and not located.fields[field]):
            located.lost.add(field)
    for group, columns in lists_of(fields).items():
        if group not in labels.records:
            located.lost.update(columns)
        taken: set[Place] = set()
        for record in labels.records.get(group, ()):
            options = {own: places(own, record[own.name]) for own in columns if own.name in record}
            chosen = together({own: found for own, found in options.items() if found}, taken)
            located.lost.update(options.keys() - chosen.keys())
            located.records.extend([chosen] * bool(chosen))
            taken.update(chosen.values())
    return located


def lists_of(fields: Sequence[Field]) -> dict[str, list[Field]]:
    names = dict.fromkeys(own.group for own in fields if own.group)
    return {name: [own for own in fields if own.group == name] for name in names}


def together(options: Mapping[Field, list[Place]], taken: set[Place]) -> dict[Field, Place]:
    """A record's rarest value anchors it, and the others are those nearest to that."""
    if not options:
        return {}
    rarest = min(options.values(), key=len)
    anchor = min(rarest, key=taken.__contains__)

    def gap(place: Place) -> int:
        return max(place.words.start - anchor.words.stop, anchor.words.start - place.words.stop)

    def is_near(place: Place) -> bool:
        return place.page == anchor.page and gap(place) <= _WORDS_IN_A_RECORD

    def remoteness(place: Place) -> tuple[bool, int]:
        return place in taken, gap(place)

    chosen = {
        field: min(filter(is_near, places), key=remoteness, default=None)
        for field, places in options.items()
    }
    return {field: place for field, place in chosen.items() if place}
