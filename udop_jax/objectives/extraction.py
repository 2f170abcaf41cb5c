"""Field extraction: one prompt names the fields, and the target copies each one's text.

    prompt   Field Extraction. <other_0> total <other_1> due date <other_2> item
    target   <other_0> $12.50 <other_1> <other_2> Tea <other_2> Cake

A field without text is absent from the window. The columns of a list repeat for each record.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.fields.field import Field
from udop_jax.fields.locating import Located, Place, lists_of, locate, together
from udop_jax.fields.text import PageText, Span
from udop_jax.objectives.copying import Found, copied, found_at
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.question import FREE, Decoded, open_ended
from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.windows import Window, Windows
from udop_jax.text.vocabulary import EOS, Vocabulary

Record = dict[str, Found | None]
Extracted = dict[str, Found | list[Record] | None]


@dataclasses.dataclass(frozen=True)
class Extraction:
    fields: tuple[Field, ...]
    prompt: str = "Field Extraction."
    kind: ClassVar[str] = "fields"

    def _marker(self, field: Field, vocabulary: Vocabulary) -> int:
        return vocabulary.added(f"<other_{self.fields.index(field)}>")

    def _prompt(self, asked: Sequence[Field], vocabulary: Vocabulary) -> list[int]:
        names = vocabulary.encode_words([own.name.replace("_", " ") for own in asked])
        marked = (
            [self._marker(own, vocabulary), *name] for own, name in zip(asked, names, strict=True)
        )
        return [*vocabulary.encode(self.prompt), *itertools.chain(*marked)]

    def __call__(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths, rng: np.random.Generator
    ) -> Iterator[Example]:
        """A field whose value is not printed is not asked for, so it is never taught as absent."""
        located, whole_prompt = locate(document, self.fields), self._prompt(self.fields, vocabulary)
        known = [own for own in self.fields if own not in located.lost]
        for window in Windows(document, vocabulary, lengths).after(whole_prompt):
            # Lists that overflow the target are left out, rather than taught in part.
            for asked in filter(None, (known, [own for own in known if not own.group])):
                targets = list(self._targets(asked, located, window, vocabulary))
                if len(targets) < lengths.targets:
                    yield window.example(self._prompt(asked, vocabulary), targets)
                    break

    def _targets(
        self, asked: list[Field], located: Located, window: Window, vocabulary: Vocabulary
    ) -> Iterator[int]:
        def said(field: Field, place: Place | None) -> list[int]:
            text = vocabulary.encode_words([place.text])[0] if place else []
            return [self._marker(field, vocabulary), *text]

        for field in (own for own in asked if not own.group):
            # Totals come last, so of several spellings that one is likeliest to be the field's own.
            here = [
                place for place in located.fields[field] if window.holds(place.page, place.words)
            ]
            yield from said(field, here[-1] if here else None)
        for columns in lists_of(asked).values():
            for record in located.records:
                places = [record.get(own) for own in columns]
                if any(places) and all(window.holds(own.page, own.words) for own in places if own):
                    yield from itertools.chain(*map(said, columns, places))

    def queries(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths
    ) -> list[Example]:
        prompt, free = self._prompt(self.fields, vocabulary), [FREE] * (lengths.targets - 1)
        cut = Windows(document, vocabulary, lengths).after(prompt)
        return [open_ended(window.example(prompt, free)) for window in cut if window.words]

    def choices(self, vocabulary: Vocabulary) -> None:
        return None

    def answer(
        self, document: Document, vocabulary: Vocabulary, results: Sequence[tuple[Example, Decoded]]
    ) -> Extracted:
        """The most confident window gives a field. Text that is not on the page is dropped."""
        singles: dict[Field, list[Found]] = {own: [] for own in self.fields if not own.group}
        lists: dict[str, list[Record]] = {group: [] for group in lists_of(self.fields)}
        for example, decoded in results:
            text = PageText.of(document.pages[example.page], example.words)
            records: list[dict[Field, tuple[list[Span], float]]] = []
            for field, tokens, confidence in self._parts(decoded, vocabulary):
                spans = copied(field, tokens, text, vocabulary)
                if not field.group:
                    singles[field] += [
                        found_at(field, document, example.page, text, span, confidence)
                        for span in spans[-1:]
                    ]
                    continue
                if (
                    not records
                    or field in records[-1]
                    or next(iter(records[-1])).group != field.group
                ):
                    records.append({})
                records[-1][field] = spans, confidence
            self._add_records(lists, records, document, example.page, text)
        best = {
            field.name: max(found, key=lambda own: own.confidence, default=None)
            for field, found in singles.items()
        }
        return {**best, **lists}

    def _parts(
        self, decoded: Decoded, vocabulary: Vocabulary
    ) -> Iterator[tuple[Field, list[int], float]]:
        """Each marker's field, the tokens after it, and their probability, with that of ending."""
        fields = {self._marker(own, vocabulary): own for own in self.fields}
        tokens = decoded.tokens.tolist()
        starts = [place for place, token in enumerate(tokens) if token in fields or token == EOS]
        for start, stop in itertools.pairwise(starts):  # What is cut off has no stop, and is lost.
            if tokens[start] in fields:
                confidence = decoded.probability_of(start + 1, stop + 1)
                yield fields[tokens[start]], tokens[start + 1 : stop], confidence

    def _add_records(
        self,
        lists: dict[str, list[Record]],
        records: list[dict[Field, tuple[list[Span], float]]],
        document: Document,
        page: int,
        text: PageText,
    ) -> None:
        """Overlapping windows find a record twice, in the same place."""
        taken: set[Place] = set()
        for record in records:
            spans = {
                Place(page, text.words(span), text.printed(span)): span
                for own, _ in record.values()
                for span in own
            }
            options = {
                field: [place for place, span in spans.items() if span in own]
                for field, (own, _) in record.items()
                if own
            }
            if not (places := together(options, taken)):
                continue
            taken.update(places.values())
            group = next(iter(record)).group or ""
            new: Record = dict.fromkeys(own.name for own in lists_of(self.fields)[group])
            for field, place in places.items():
                new[field.name] = found_at(
                    field, document, page, text, spans[place], record[field][1]
                )
            if _boxes(new) not in map(_boxes, lists[group]):
                lists[group].append(new)

    def as_taught(self, record: TaskRecord) -> Self:
        return type(self)(record.fields, record.prompt)

    def compare(self, document: Document, answer: Extracted) -> tuple[Any, Any]:
        """By field, the true and the found value, for `metrics.fields`. A list is one value."""
        labels = document.labels
        true: dict[str, Any] = {}
        found: dict[str, Any] = {}
        for field in self.fields:
            if not field.group and field.name in labels.fields:
                true[field.name] = next(iter(labels.fields[field.name]), None)
                found[field.name] = _judged(field, true[field.name], answer[field.name])
        for group, columns in lists_of(self.fields).items():
            if group in labels.records:
                true[group] = [_key(columns, own) for own in labels.records[group]]
                records: Any = answer[group]
                values = ({name: own and own.plain for name, own in r.items()} for r in records)
                confidences = (own.confidence for r in records for own in r.values() if own)
                found[group] = [_key(columns, own) for own in values], min(confidences, default=1.0)
        return true, found


def _boxes(record: Record) -> list[object]:
    return [own and (own.page, own.box) for own in record.values()]


def _judged(field: Field, true: str | None, found: Any) -> tuple[str | None, float]:
    """The found value, in the label's own spelling if they agree, and its confidence."""
    if found is None:
        return None, 1.0
    agrees = true and field.comparable(true) == field.comparable(found.plain)
    return (true if agrees else found.plain), found.confidence


def _key(columns: list[Field], record: Mapping[str, Any]) -> str:
    return " | ".join(own.comparable(record.get(own.name) or "") for own in columns)
