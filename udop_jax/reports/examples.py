"""Examples as a person reads them: the page with its boxes, and the tokens as text."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from udop_jax.documents.images import square
from udop_jax.objectives.example import Example
from udop_jax.objectives.locations import boxes_in
from udop_jax.reports.pictures import veiled
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.vocabulary import EOS, Vocabulary

PAGE_SIDE = 768
"""Pages are shown at this size whatever the model's is, so that they can be read."""

_VEIL_OPACITY = 0.6


class Mark(NamedTuple):
    """A box from 0 to 1. `kind` chooses its colour."""

    box: Sequence[float]
    text: str
    kind: str


class Run(NamedTuple):
    """Neighbouring tokens of one kind: text, location or control."""

    text: str
    kind: str


@dataclasses.dataclass(frozen=True)
class ExampleView:
    """`seen` is the image at the model's own size, with masked patches blanked."""

    example: Example
    page: Image.Image | None
    seen: Image.Image | None
    marks: list[Mark]
    inputs: list[Run]
    targets: list[Run]


class TaskView(NamedTuple):
    name: str
    rate: float
    examples: list[ExampleView]


class Inspection(NamedTuple):
    name: str
    split: str
    image_size: int | None
    tasks: list[TaskView]


def example_view(
    example: Example, vocabulary: AnyVocabulary, image_size: int | None
) -> ExampleView:
    page = seen = None
    if example.image is not None and image_size:
        page, seen = square(example.image, PAGE_SIDE), square(example.image, image_size)
        if len(example.masked_patches):
            page, seen = veiled(page, example, _VEIL_OPACITY), veiled(seen, example, 1)
    inputs, targets = example.inputs.tolist(), example.targets.tolist()
    if not isinstance(vocabulary, Vocabulary):
        text = [Run(vocabulary.decode(inputs), "text")]
        marks = list(_words(example, vocabulary))
        return ExampleView(example, page, seen, marks, text, list(_labels(example, vocabulary)))
    marks = [*_words(example, vocabulary), *_spans(inputs + targets, vocabulary)]
    return ExampleView(
        example, page, seen, marks, _runs(inputs, vocabulary), _runs(targets, vocabulary)
    )


def _labels(example: Example, vocabulary: AnyVocabulary) -> Iterator[Run]:
    """An encoder's. Tags and classes are shown by their numbers."""
    for place in np.flatnonzero(example.tags >= 0):
        yield Run(vocabulary.decode([example.inputs[place]]), "text")
        yield Run(str(example.tags[place]), "control")
    yield from (Run(f"class {own}", "control") for own in example.category)
    answer = example.inputs[example.span[0] : example.span[1] + 1] if len(example.span) else ()
    hidden = example.hidden_tokens[example.hidden_tokens >= 0]
    yield from (Run(vocabulary.decode(own), "text") for own in (answer, hidden) if len(own))


def _words(example: Example, vocabulary: AnyVocabulary) -> Iterator[Mark]:
    pairs = zip(example.boxes.tolist(), example.inputs.tolist(), strict=True)
    for box, pieces in itertools.groupby(pairs, lambda pair: pair[0]):
        if np.ptp(box):  # Prompts, sentinels and EOS have a corner of the page for a box.
            yield Mark(box, vocabulary.decode(token for _, token in pieces), "word")


def _spans(tokens: list[int], vocabulary: Vocabulary) -> Iterator[Mark]:
    for box, stop in boxes_in(tokens, vocabulary):
        yield Mark(box.tolist(), vocabulary.decode(tokens[stop - 4 : stop]), "span")


def _kind(token: int, vocabulary: Vocabulary) -> str:
    if vocabulary.coordinate(token) is not None:
        return "location"
    return "text" if EOS < token < vocabulary.piece_count else "control"


def _runs(tokens: list[int], vocabulary: Vocabulary) -> list[Run]:
    return [
        Run(
            vocabulary.decode(run)
            if kind == "text"
            else "".join(vocabulary.tokens[t] for t in run),
            kind,
        )
        for kind, run in itertools.groupby(tokens, lambda token: _kind(token, vocabulary))
    ]
