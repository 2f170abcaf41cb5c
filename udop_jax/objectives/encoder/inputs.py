"""An encoder's input: start, any question and two separators, the words, and a separator."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Float32, Int

from udop_jax.documents.document import Document, Page
from udop_jax.objectives.example import EMPTY_ARRAYS, Example, Lengths
from udop_jax.objectives.windows import OVERLAP, Window, Windows
from udop_jax.text.encoder_vocabulary import EncoderVocabulary

BOX_STEPS = 1000
IGNORED = -1
"""The label of a token that is not scored."""

Reply = Float[np.ndarray, "places choices"]
"""A head's logits for one example. There may be padding after its places or choices."""


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    """`opening` is all that comes before the window's words."""

    window: Window
    segment_boxes: Float32[np.ndarray, "words 4"]
    opening: Sequence[int]
    separator: int

    @property
    def owners(self) -> Int[np.ndarray, " tokens"]:
        """The word that each of the window's tokens starts in."""
        assert self.window.pieces
        words = self.window.words
        return np.repeat(words, self.window.pieces.counts[words]).astype(int)

    def aligned(self, labels: Int[np.ndarray, " tokens"]) -> Int[np.ndarray, " inputs"]:
        """From one for each of the window's tokens, to one for each input."""
        return np.concatenate([[IGNORED] * len(self.opening), labels, [IGNORED]]).astype(np.int32)

    def example(self, **labels: Any) -> Example:
        window = self.window
        assert window.pieces
        page, tokens = window.document.pages[window.page], window.pieces.tokens_in(window.words)
        boxes = np.pad(self.segment_boxes[self.owners], [(len(self.opening), 1), (0, 0)])
        inputs = np.array([*self.opening, *tokens, self.separator], np.int32)
        return Example(
            inputs,
            boxes,
            EMPTY_ARRAYS["targets"],
            page.image,
            window.page,
            window.words,
            owners=self.aligned(self.owners),
            **labels,
        )


class Inputs:
    """Cuts a document into windows. However many questions, it is encoded once."""

    def __init__(self, document: Document, vocabulary: EncoderVocabulary, lengths: Lengths) -> None:
        self._vocabulary, self._windows = vocabulary, Windows(document, vocabulary, lengths)
        self._boxes = list(map(segment_boxes, document.pages))

    def after(self, question: str = "", overlap: float = OVERLAP) -> list[Input]:
        opening, separator = (
            [self._vocabulary.special("start")],
            self._vocabulary.special("separator"),
        )
        if asked := self._vocabulary.encode(question) if question else []:
            opening += [*asked, separator, separator]
        windows = self._windows.after(opening[1:], overlap)
        return [Input(own, self._boxes[own.page], opening, separator) for own in windows]


def segment_boxes(page: Page) -> Float32[np.ndarray, "words 4"]:
    """For each word, the box of its line, in whole thousandths of the page."""
    _, lines = np.unique(page.lines, return_inverse=True)
    starts, ends = np.full((len(lines), 2), np.inf), np.zeros((len(lines), 2))
    np.minimum.at(starts, lines, page.boxes[:, :2])
    np.maximum.at(ends, lines, page.boxes[:, 2:])
    steps = np.trunc(BOX_STEPS * np.hstack([starts, ends])[lines] / np.tile(page.size, 2))
    return (steps / BOX_STEPS).astype(np.float32)


def probabilities(logits: Reply) -> Reply:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
