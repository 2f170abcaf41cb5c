"""Question answering, where the answer is text on the page."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.fields.field import Field
from udop_jax.fields.text import PageText
from udop_jax.objectives.copying import Found, copied, found_at
from udop_jax.objectives.example import FREE, Decoded, Example, Lengths, window_pieces
from udop_jax.objectives.record import TaskRecord
from udop_jax.text.vocabulary import Vocabulary

_ANSWER = Field("answer")
_LONGEST_ANSWER = 63


@dataclasses.dataclass(frozen=True)
class Answering:
    """Asks `question`, or else each of those that the document is labelled with."""

    prompt: str = "Question Answering."
    question: str | None = None
    kind: ClassVar[str] = "questions"

    def _questions(self, document: Document) -> list[str]:
        labelled = [query.question for query in document.labels.queries]
        return labelled if self.question is None else [self.question]

    def _prompt(self, question: str, vocabulary: Vocabulary) -> list[int]:
        return vocabulary.encode(self.prompt) + vocabulary.encode_words([question])[0]

    def __call__(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths, rng: np.random.Generator
    ) -> Iterator[Example]:
        """A question whose answer is printed nowhere is left out, not taught as unanswerable."""
        for query in document.labels.queries:
            prompt, examples, is_printed = self._prompt(query.question, vocabulary), [], False
            for page, words, pieces in window_pieces(document, vocabulary, lengths, prompt):
                text = PageText.of(document.pages[page], words)
                spans = [span for own in query.answers for span in _ANSWER.places(own, text)]
                targets = vocabulary.encode_words([text.printed(spans[0])])[0] if spans else []
                if len(targets) < lengths.targets:
                    is_printed |= bool(spans)
                    examples.append(
                        Example.of_window(document, page, words, prompt, pieces, targets)
                    )
            yield from examples if is_printed or not query.answers else ()

    def queries(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths
    ) -> list[Example]:
        free = [FREE] * min(_LONGEST_ANSWER, lengths.targets - 1)
        return [
            Example.of_window(document, page, words, prompt, pieces, free)
            for prompt in (self._prompt(own, vocabulary) for own in self._questions(document))
            for page, words, pieces in window_pieces(document, vocabulary, lengths, prompt)
        ]

    def choices(self, vocabulary: Vocabulary) -> None:
        return None

    def answer(
        self, document: Document, vocabulary: Vocabulary, results: Sequence[tuple[Example, Decoded]]
    ) -> list[Found | None]:
        """For each question, the most confident answer that is on the page."""
        answers: list[list[Found]] = []
        for example, decoded in results:
            if (example.page, example.words.start) == (0, 0):  # Each question's first window.
                answers.append([])
            text = PageText.of(document.pages[example.page], example.words)
            confidence = float(np.exp(decoded.log_probabilities.sum()))
            for span in copied(_ANSWER, decoded.tokens.tolist(), text, vocabulary)[:1]:
                answers[-1].append(
                    found_at(_ANSWER, document, example.page, text, span, confidence)
                )
        return [max(own, key=lambda found: found.confidence, default=None) for own in answers]

    def as_taught(self, record: TaskRecord) -> Self:
        return dataclasses.replace(self, prompt=record.prompt)

    def compare(self, document: Document, answer: list[Found | None]) -> tuple[Any, Any]:
        """Each question's right answers, and the one found, without case and spaces."""
        true = [list(map(_ANSWER.comparable, own.answers)) for own in document.labels.queries]
        return true, [own and _ANSWER.comparable(own.text) for own in answer]
