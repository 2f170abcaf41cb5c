"""Extractive question answering: the answer's first and last token, or the start token for none."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.labels import Query
from udop_jax.fields.field import Field
from udop_jax.fields.text import PageText
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.copying import Found, found_at, likeliest_windows
from udop_jax.objectives.encoder.inputs import Input, Inputs, Reply, probabilities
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
        inputs = Inputs(document, vocabulary, lengths)
        for number, query in enumerate(document.labels.queries):
            windows = inputs.after(query.question)
            spans = _spans(query, windows)
            if spans or query.answers == ():
                has_answer = [place in spans for place in range(len(windows))]
                for place in self.family.taught_windows(has_answer, rng):
                    span = np.array(spans.get(place, _NONE), np.int32)
                    yield windows[place].example(span=span, subject=number)

    def queries(
        self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths
    ) -> list[Example]:
        inputs = Inputs(document, vocabulary, lengths)
        return [
            own.example(span=np.array(_NONE, np.int32), subject=number)
            for number, question in enumerate(self.family.subjects(document))
            for own in inputs.after(question)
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


def _spans(query: Query, windows: Sequence[Input]) -> dict[int, tuple[int, int]]:
    """By the places of the windows that are taught the answer."""
    answers = query.answers or ()
    found = {place: span for place, own in enumerate(windows) if (span := _span(answers, own))}
    if not found:
        return {}
    has_answer = [place in found for place in range(len(windows))]
    clue, runs = f"{query.question} {answers[0]}", [own.window for own in windows]
    return {place: found[place] for place in likeliest_windows(clue, runs, has_answer)}


def _span(answers: Sequence[str], own: Input) -> tuple[int, int] | None:
    """Any answer as it is spelt comes before one with OCR's errors."""
    text, owners = own.window.text, own.owners
    exact = (span for answer in answers for span in text.matches(answer))
    near = (span for answer in answers for span in _ANSWER.places(answer, text))
    for span in itertools.chain(exact, near):
        words = text.words(span)
        # A piece of an earlier word may run over the answer's first.
        start = min(owners.searchsorted(words.start), owners.searchsorted(words.start, "right") - 1)
        stop = owners.searchsorted(words.stop)
        if 0 <= start < stop <= start + _LONGEST_ANSWER:
            return len(own.opening) + int(start), len(own.opening) + int(stop) - 1
    return None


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
