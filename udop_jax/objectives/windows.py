"""Cuts a page that is too long for one example into runs of whole words."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Int

from udop_jax.documents.document import Document
from udop_jax.fields.text import PageText
from udop_jax.objectives.example import Example, Lengths
from udop_jax.text.encoder_vocabulary import AnyVocabulary
from udop_jax.text.pieces import Pieces
from udop_jax.text.vocabulary import Vocabulary

OVERLAP = 0.25
"""The share of a window that the next one repeats when a model is asked about a page."""


def windows(
    costs: Int[np.ndarray, "words limits"], limits: Sequence[int], overlap: float = 0.0
) -> list[range]:
    """The longest runs of words whose costs stay within every limit, covering all words.

    With overlap, the last window reaches back as far as fits, for the context. A page without
    words has one empty window. Each word must fit the limits alone.
    """
    count = len(costs)
    totals = np.cumsum(np.vstack([np.zeros(len(limits), int), costs]), axis=0).T
    budgets = list(zip(totals, limits, strict=True))
    result: list[range] = []
    start = 0
    while True:
        stop = min(int(t.searchsorted(t[start] + limit, "right")) - 1 for t, limit in budgets)
        if stop == count:
            if overlap:
                start = max(int(t.searchsorted(t[count] - limit)) for t, limit in budgets)
            return [*result, range(start, count)]
        assert stop > start, "a word exceeds a limit alone"
        if not result or stop > result[-1].stop:
            result.append(range(start, stop))
        start = stop - int((stop - start) * overlap)


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """A run of one page's words. `pieces`, of all that page's words, are needed for an example."""

    document: Document
    page: int
    words: range
    pieces: Pieces | None = None

    @functools.cached_property
    def text(self) -> PageText:
        return PageText.of(self.document.pages[self.page], self.words)

    def holds(self, page: int, words: range) -> bool:
        own = self.words
        return page == self.page and own.start <= words.start < words.stop <= own.stop

    def example(self, prompt: Sequence[int], targets: Sequence[int]) -> Example:
        assert self.pieces
        return Example.of_window(self.document, self.page, self.words, prompt, self.pieces, targets)


class Windows:
    """Cuts a document into overlapping windows. However many prompts, it is encoded once."""

    def __init__(self, document: Document, vocabulary: AnyVocabulary, lengths: Lengths) -> None:
        self._document, self._vocabulary, self._lengths = document, vocabulary, lengths
        self._pieces = [Pieces.of(page, vocabulary, lengths.inputs) for page in document.pages]
        self._window = functools.cache(Window)  # Each keeps its text.

    def after(self, prompt: Sequence[int], overlap: float = OVERLAP) -> list[Window]:
        room, result = self._lengths.room_after(prompt), []
        for number, pieces in enumerate(self._pieces):
            if pieces.counts.max(initial=0) > room:
                pieces = Pieces.of(self._document.pages[number], self._vocabulary, room)
            runs = windows(pieces.counts[:, None], [room], overlap)
            result += [self._window(self._document, number, words, pieces) for words in runs]
        return result


def page_examples(
    document: Document,
    vocabulary: Vocabulary,
    lengths: Lengths,
    prompt: str,
    target: Callable[[int, range], Sequence[int]],
) -> list[Example]:
    """The prompt and the plain words of every window of every page.

    `target` takes a page's index and the window's words. Where they lack the answer, return [].
    """
    prompt_ids = vocabulary.encode(prompt)
    cut = Windows(document, vocabulary, lengths).after(prompt_ids)
    return [window.example(prompt_ids, target(window.page, window.words)) for window in cut]
