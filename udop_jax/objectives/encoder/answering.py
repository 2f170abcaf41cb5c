"""Extractive question answering: the answer's first and last token, or the start token for none."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.fields.field import Field
from udop_jax.fields.text import PageText
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.copying import Found, found_at
from udop_jax.objectives.encoder.inputs import Input, Reply, inputs, probabilities
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.question import by_subject
from udop_jax.text.encoder_vocabulary import EncoderVocabulary

_ANSWER = Field("answer")
_LONGEST_ANSWER = 64
_NONE = (0, 0)


@dataclasses.dataclass(frozen=True)
class SpanAnswering:
    family: Answering
    is_for_an_encoder: ClassVar[bool] = True

    def __call__(
        self,
        document: Document,
        vocabulary: EncoderVocabulary,
        lengths: Lengths,
        rng: np.random.Generator,
    ) -> Iterator[Example]:
        """A question whose answer is printed nowhere is left out, not taught as unanswerable."""
        for number, query in enumerate(document.labels.queries):
            windows = inputs(document, vocabulary, lengths, query.question)
            spans = [_span(query.answers or (), own) for own in windows]
            has_answer = [span != _NONE for span in spans]
            if any(has_answer) or query.answers == ():
                for place in self.family.taught_windows(has_answer, rng):
                    span = np.array(spans[place], np.int32)
                    yield windows[place].example(span=span, subject=number)

    def queries(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths
    ) -> list[Example]:
        return [
            own.example(span=np.array(_NONE, np.int32), subject=number)
            for number, question in enumerate(self.family.subjects(document))
            for own in inputs(document, vocabulary, lengths, question)
        ]

    def answer(
        self, document: Document, _: object, results: Sequence[tuple[Example, Reply]]
    ) -> list[Found | None]:
        return [
            max(
                filter(None, (_found(document, *result) for result in own)),
                key=lambda found: found.confidence,
                default=None,
            )
            for own in by_subject(results)
        ]


def _span(answers: Sequence[str], own: Input) -> tuple[int, int]:
    text, owners = own.window.text, own.owners
    for span in (span for answer in answers for span in _ANSWER.places(answer, text)):
        words = text.words(span)
        # A piece of an earlier word may run over the answer's first.
        start = min(owners.searchsorted(words.start), owners.searchsorted(words.start, "right") - 1)
        if (stop := owners.searchsorted(words.stop)) > start >= 0:
            return len(own.opening) + int(start), len(own.opening) + int(stop) - 1
    return _NONE


def _found(document: Document, example: Example, reply: Reply) -> Found | None:
    """The likeliest run of whole words, if it is likelier than none."""
    owners = example.owners
    starts, ends = probabilities(reply[:, : len(owners)])
    chances = np.outer(starts * (owners >= 0), ends * (owners >= 0))
    chances = np.triu(chances) - np.triu(chances, _LONGEST_ANSWER)
    first, last = np.unravel_index(chances.argmax(), chances.shape)
    if chances[first, last] <= starts[0] * ends[0]:
        return None
    stop = owners[owners > owners[last]].min(initial=example.words.stop)
    text = PageText.of(document.pages[example.page], example.words)
    span = text.span_of(range(owners[first], stop))
    return span and found_at(
        _ANSWER, document, example.page, text, span, float(chances[first, last])
    )
