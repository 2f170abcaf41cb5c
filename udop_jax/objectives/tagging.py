"""Word tagging: the target repeats each word and follows it with its BIO tag, as one token."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.errors import UdopError, unknown
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.question import FREE, Choices, Decoded
from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.windows import OVERLAP, windows
from udop_jax.text.pieces import Pieces
from udop_jax.text.vocabulary import OTHER_TOKENS, Vocabulary


@dataclasses.dataclass(frozen=True)
class TaggedWord:
    """`label` is `O`, `B-name` or `I-name`; pages count from 1; the box is in pixels."""

    text: str
    label: str
    page: int
    box: tuple[float, ...]
    confidence: float


def bio_tags(document: Document) -> list[list[str]]:
    """Each page's true tags. An entity that other words interrupt begins anew after them."""
    tags = [["O"] * len(page.words) for page in document.pages]
    for entity in document.entities:
        if entity.label is not None:
            members = set(entity.words)
            for word in members:
                tags[entity.page][word] = f"{'I' if word - 1 in members else 'B'}-{entity.label}"
    return tags


def most_central(
    document: Document, windows: Iterable[tuple[Example, Iterable[tuple[str, float]]]]
) -> list[TaggedWord]:
    """Each word's tag and confidence, from the window in which it lies furthest from an edge."""
    best: dict[tuple[int, int], tuple[int, TaggedWord]] = {}
    for example, tags in windows:
        page, words = document.pages[example.page], example.words
        for word, (tag, confidence) in zip(words, tags, strict=True):
            key, margin = (example.page, word), min(word - words.start, words.stop - 1 - word)
            if key not in best or margin > best[key][0]:
                box = tuple(page.boxes[word].tolist())
                best[key] = margin, TaggedWord(page.words[word], tag, key[0] + 1, box, confidence)
    return [best[key][1] for key in sorted(best)]


@dataclasses.dataclass(frozen=True)
class Tagging:
    """Decoding forces the words and chooses only the tags, so it cannot lose its place."""

    labels: tuple[str, ...]
    prompt: str = "Word Tagging."
    kind: ClassVar[str] = "tagging"

    @property
    def tags(self) -> list[str]:
        """Tag n is the token `<other_n>`."""
        return ["O", *(f"{place}-{label}" for label in self.labels for place in "BI")]

    def true_tags(self, document: Document) -> list[list[int]]:
        """Each page's, by their numbers."""
        for entity in document.entities:
            if entity.label not in (None, *self.labels):
                raise unknown(f"label in {document.name}:", str(entity.label), self.labels)
        numbers = {tag: number for number, tag in enumerate(self.tags)}
        return [[numbers[tag] for tag in page] for page in bio_tags(document)]

    def choices(self, vocabulary: Vocabulary) -> Choices:
        return Choices.any_of(self._tokens(vocabulary))

    def _tokens(self, vocabulary: Vocabulary) -> list[int]:
        most = (OTHER_TOKENS - 1) // 2
        if not 1 <= len(self.labels) <= most:
            raise UdopError(f"tagging needs from 1 to {most} labels, not {len(self.labels)}")
        return [vocabulary.added(f"<other_{number}>") for number in range(len(self.tags))]

    def __call__(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths, rng: np.random.Generator
    ) -> list[Example]:
        tokens = self._tokens(vocabulary)
        tags = [[tokens[tag] for tag in page] for page in self.true_tags(document)]
        # Cutting a long page at other words each time keeps a small dataset from being memorised.
        overlap = rng.uniform(OVERLAP - 0.2, OVERLAP + 0.2)
        return self._examples(document, vocabulary, lengths, tags, overlap)

    def queries(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths
    ) -> list[Example]:
        tags = [[FREE] * len(page.words) for page in document.pages]
        return self._examples(document, vocabulary, lengths, tags, OVERLAP)

    def _examples(
        self,
        document: Document,
        vocabulary: Vocabulary,
        lengths: Lengths,
        tags: list[list[int]],
        overlap: float,
    ) -> list[Example]:
        if lengths.targets < 3:
            raise UdopError(f"tagging needs targets of at least 3 tokens, not {lengths.targets}")
        prompt = vocabulary.encode(self.prompt)
        limits = (lengths.room_after(prompt), lengths.targets - 1)
        longest_word = min(limits[0], limits[1] - 1)
        examples = []
        for number, page in enumerate(document.pages):
            pieces = Pieces.of(page, vocabulary, longest_word)
            for words in windows(pieces.counts[:, None] + [0, 1], limits, overlap):
                targets = [
                    t for word in words for t in (*pieces.of_words[word], tags[number][word])
                ]
                examples.append(Example.of_window(document, number, words, prompt, pieces, targets))
        return examples

    def answer(
        self,
        document: Document,
        vocabulary: Vocabulary,
        results: Sequence[tuple[Example, Decoded]],
    ) -> list[TaggedWord]:
        names = dict(zip(self._tokens(vocabulary), self.tags, strict=True))

        def tags(example: Example, decoded: Decoded) -> Iterator[tuple[str, float]]:
            for place in np.flatnonzero(example.targets == FREE).tolist():
                yield names[decoded.tokens[place]], decoded.probability_of(place, place + 1)

        return most_central(document, ((own, tags(own, decoded)) for own, decoded in results))

    def as_taught(self, record: TaskRecord) -> Self:
        return type(self)(record.labels, record.prompt)

    def compare(self, document: Document, answer: list[TaggedWord]) -> tuple[list[str], list[str]]:
        return [tag for page in bio_tags(document) for tag in page], [w.label for w in answer]
