"""What a dataset's documents hold, counted so that any parts of it add up."""

import collections
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Self

from udop_jax.documents.document import Document
from udop_jax.documents.images import encoded
from udop_jax.fields import dates
from udop_jax.fields.field import Field
from udop_jax.fields.locating import locate
from udop_jax.fields.text import folded

_AGREEMENT = 0.95


class Census(collections.Counter[tuple[Any, ...]]):
    """A key is what is counted, and then of which split, label or field."""

    @classmethod
    def of(cls, document: Document, split: str, fields: Sequence[Field]) -> Self:
        """Its images must be files' bytes."""
        labels, pages = document.labels, document.pages
        keys = [("documents", split), *[("pages",)] * len(pages)]
        keys += [("images", split) for page in pages if page.image is not None]
        keys += [("entity", own.label) for own in document.entities if own.label]
        keys += [("region", own.label) for own in labels.regions or ()]
        keys += [("class", labels.category)] if labels.category else []
        keys += [("questions",)] * len(labels.queries) + [("claims",)] * len(labels.claims)
        census = cls(keys)
        digest = hashlib.sha256(ascii((split, document.name, document.entities, labels)).encode())
        for page in pages:
            digest.update(ascii((page.words, page.size)).encode())
            digest.update(page.boxes.tobytes() + page.lines.tobytes() + encoded(page.image))
        census["digest",] = int.from_bytes(digest.digest()[:8])
        if labels.fields or labels.records:
            census.update(dict(_field_counts(document, fields)))
        return census

    def named(self, what: str) -> dict[str, int]:
        """The counts of one kind, by the split, label or error that each is of."""
        return dict(sorted((key[1], count) for key, count in self.items() if key[0] == what))

    @property
    def fingerprint(self) -> str:
        return f"{self['digest',] % 2**64:016x}"

    def learnt(self, field: Field) -> Field:
        """A date, with the order of day and month that its pages keep to."""
        if field.type != "date":
            return field
        counts = {own: self["day first", field.path, own] for own in (True, False)}
        if not (total := sum(counts.values())):
            order = dates.day_comes_first(field.locale) if field.locale else None
        else:
            order = next((own for own, n in counts.items() if n >= _AGREEMENT * total), None)
        return dataclasses.replace(field, day_first=order)


def _field_counts(
    document: Document, fields: Sequence[Field]
) -> Iterator[tuple[tuple[Any, ...], int]]:
    located, labels = locate(document, fields), document.labels
    for field in fields:
        if field.group:
            records = labels.records.get(field.group, ())
            yield ("given", field.path), sum(field.name in own for own in records)
            yield ("found", field.path), sum(field in own for own in located.records)
            continue
        values, places = labels.fields.get(field.name), located.fields[field]
        yield ("given", field.path), int(bool(values))
        yield ("found", field.path), int(bool(places))
        yield ("absent", field.path), int(values == ())
        if field.type == "date" and values and places:
            read = dates.readings(folded(places[0].text), field.locale)
            orders = [own.day_first for own in read if own.date.isoformat() == values[0]]
            if len(orders) == 1:
                yield ("day first", field.path, orders[0]), 1
