"""Tags from each word's first token, and fields as runs of tagged words."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.fields.field import Field
from udop_jax.fields.locating import Located, Place, lists_of, locate
from udop_jax.fields.text import PageText
from udop_jax.metrics.entities import entity_spans
from udop_jax.objectives.copying import Found, found_at
from udop_jax.objectives.encoder.inputs import IGNORED, Inputs, Reply, probabilities
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.extraction import Extracted, Extraction, Record
from udop_jax.objectives.tagging import TaggedWord, Tagging, most_central
from udop_jax.objectives.windows import OVERLAP
from udop_jax.text.encoder_vocabulary import EncoderVocabulary

Results = Sequence[tuple[Example, Reply]]


def _examples(
    document: Document,
    vocabulary: EncoderVocabulary,
    lengths: Lengths,
    tags: Sequence[Sequence[int]],
    overlap: float,
) -> Iterator[Example]:
    for own in Inputs(document, vocabulary, lengths).after(overlap=overlap):
        owners = own.owners
        is_first = np.diff(owners, prepend=-1) > 0
        labels = np.where(is_first, np.array(tags[own.window.page], int)[owners], IGNORED)
        yield own.example(tags=own.aligned(labels))


@dataclasses.dataclass(frozen=True)
class TokenTagging:
    tagging: Tagging
    is_for_an_encoder: ClassVar[bool] = True

    def __call__(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths, _: object
    ) -> Iterator[Example]:
        return _examples(document, vocabulary, lengths, self.tagging.true_tags(document), 0)

    def queries(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths
    ) -> list[Example]:
        tags = [[0] * len(page.words) for page in document.pages]
        return list(_examples(document, vocabulary, lengths, tags, OVERLAP))

    def answer(self, document: Document, _: object, results: Results) -> list[TaggedWord]:
        return most_central(document, ((own, self._tags(own, reply)) for own, reply in results))

    def _tags(self, example: Example, reply: Reply) -> Iterator[tuple[str, float]]:
        """A word that an earlier word's piece runs over goes on with that word's entity."""
        chances, names = probabilities(reply), self.tagging.tags
        owners, firsts = np.unique(example.owners, return_index=True)
        places, tag, confidence = dict(zip(owners.tolist(), firsts, strict=True)), "O", 0.0
        for word in example.words:
            if word in places:
                tag, confidence = names[chances[places[word]].argmax()], chances[places[word]].max()
            else:
                tag = tag.replace("B", "I", 1) if tag.startswith("B-") else tag
            yield tag, float(confidence)


def _taught(located: Located) -> tuple[list[tuple[Field, Place]], set[Field]]:
    """One place for each value, with no word taken twice, and the fields that are left without."""
    taught, lost = [pair for own in located.records for pair in own.items()], set(located.lost)
    taken = {(place.page, word) for _, place in taught for word in place.words}
    # Fields with one value take its places in their own order, as subtotal and total stand.
    for field, places in reversed(located.fields.items()):
        free = [p for p in places if taken.isdisjoint((p.page, word) for word in p.words)]
        if free:
            taught.append((field, free[-1]))
            taken.update((free[-1].page, word) for word in free[-1].words)
        elif places:
            lost.add(field)
    return taught, lost


@dataclasses.dataclass(frozen=True)
class FieldTagging:
    """Each field is a label. Of a value's places the last is taught, and the rest not scored."""

    extraction: Extraction
    is_for_an_encoder: ClassVar[bool] = True

    @property
    def _words(self) -> TokenTagging:
        return TokenTagging(Tagging(tuple(own.path for own in self.extraction.fields)))

    def __call__(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths, _: object
    ) -> Iterator[Example]:
        """A value that is printed nowhere takes its tags out of the loss, so it is never absent."""
        fields = self.extraction.fields
        located = locate(document, fields)
        if len(located.lost) == len(fields):
            return
        taught, lost = _taught(located)
        tags = [np.zeros(len(page.words), int) for page in document.pages]
        for place in itertools.chain(*located.fields.values()):
            tags[place.page][place.words] = IGNORED
        for field, place in taught:
            first, is_known = 1 + 2 * fields.index(field), field not in lost
            tags[place.page][place.words] = first + 1 if is_known else IGNORED
            tags[place.page][place.words.start] = first if is_known else IGNORED
        unknown = np.array([False, *(own in lost for own in fields for _ in "BI")])
        rows = [own.tolist() for own in tags]
        for example in _examples(document, vocabulary, lengths, rows, OVERLAP):
            yield dataclasses.replace(example, unknown_tags=unknown)

    def queries(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths
    ) -> list[Example]:
        return self._words.queries(document, vocabulary, lengths)

    def answer(self, document: Document, _: object, results: Results) -> Extracted:
        """A field is its most confident run of its type. A repeated column starts a record."""
        fields = self.extraction.fields
        singles: dict[str, list[Found]] = {own.name: [] for own in fields if not own.group}
        lists: dict[str, list[Record]] = {group: [] for group in lists_of(fields)}
        for field, found in self._runs(document, self._words.answer(document, _, results)):
            if not field.group:
                singles[field.name].append(found)
                continue
            records = lists[field.group]
            if not records or records[-1][field.name]:
                records.append(dict.fromkeys(own.name for own in lists_of(fields)[field.group]))
            records[-1][field.name] = found
        best = {
            name: max(
                own, key=lambda found: (found.value is not None, found.confidence), default=None
            )
            for name, own in singles.items()
        }
        return {**best, **lists}

    def _runs(self, document: Document, words: list[TaggedWord]) -> Iterator[tuple[Field, Found]]:
        by_path = {own.path: own for own in self.extraction.fields}
        for number, group in itertools.groupby(words, lambda word: word.page - 1):
            tagged, text = list(group), PageText.of(document.pages[number])
            for path, start, stop in entity_spans([word.label for word in tagged]):
                if span := text.span_of(range(start, stop)):
                    field, own = by_path[path], min(w.confidence for w in tagged[start:stop])
                    yield (
                        field,
                        found_at(field, document, number, text, field.nearest(span, text), own),
                    )
