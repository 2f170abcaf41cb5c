"""A page's words as a vocabulary's pieces, each with its box."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np
from jaxtyping import Float32, Int

from udop_jax.documents.document import Page
from udop_jax.documents.geometry import union
from udop_jax.documents.scripts import has_unspaced_letter
from udop_jax.text.encoder_vocabulary import AnyVocabulary

_Boxes = Float32[np.ndarray, "pieces 4"]


@dataclasses.dataclass(frozen=True, eq=False)
class Pieces:
    """A piece belongs to the word in which it starts, and has that word's box, from 0 to 1.

    Scripts without spaces are encoded a line at a time, since OCR's words mean nothing there. A
    piece then has the box of its own characters, and a word that it runs over may have no piece.
    """

    of_words: list[list[int]]
    boxes: _Boxes
    starts: Int[np.ndarray, " words+1"]

    @classmethod
    def of(cls, page: Page, vocabulary: AnyVocabulary, longest_word: int) -> Self:
        """A word keeps only its first `longest_word` pieces."""
        ids, own_boxes = vocabulary.encode_words(page.words), {}
        for run in _unspaced_runs(page):
            for word, pieces, boxes in _by_offset(page, run, vocabulary):
                ids[word], own_boxes[word] = pieces, boxes[:longest_word]
        ids = [word[:longest_word] for word in ids]
        starts = np.cumsum([0, *map(len, ids)])
        boxes = page.unit_boxes.repeat(np.diff(starts), axis=0)
        for word, own in own_boxes.items():
            boxes[starts[word] : starts[word + 1]] = own
        return cls(ids, boxes, starts)

    @property
    def counts(self) -> Int[np.ndarray, " words"]:
        return np.diff(self.starts)

    def tokens_in(self, words: range) -> list[int]:
        return list(itertools.chain.from_iterable(self.of_words[words.start : words.stop]))

    def boxes_in(self, words: range) -> _Boxes:
        return self.boxes[self.starts[words.start] : self.starts[words.stop]]


def page_text(page: Page) -> str:
    """With spaces where `Pieces` would take them to be."""
    pairs = zip(page.words, page.continues.tolist(), strict=True)
    return "".join(word if continues else f" {word}" for word, continues in pairs).strip()


def _unspaced_runs(page: Page) -> Iterator[range]:
    if has_unspaced_letter("".join(page.words)):
        starts = [*np.flatnonzero(~page.continues).tolist(), len(page.words)]
        runs = itertools.starmap(range, itertools.pairwise(starts))
        yield from (
            run for run in runs if len(run) > 1 or has_unspaced_letter(page.words[run.start])
        )


def _by_offset(
    page: Page, run: range, vocabulary: AnyVocabulary
) -> Iterator[tuple[int, list[int], _Boxes]]:
    texts = page.words[run.start : run.stop]
    owners = np.repeat(run, list(map(len, texts)))
    characters = np.vstack([_character_boxes(page, word) for word in run])
    ids, spans = vocabulary.encode_with_offsets("".join(texts))
    ids, spans = ids or [vocabulary.unknown], spans or [(0, 1)]
    firsts = [min(start, len(owners) - 1) for start, _ in spans]
    covered = (
        characters[own : max(end, own + 1)] for own, (_, end) in zip(firsts, spans, strict=True)
    )
    boxes = np.array(list(map(union, covered)))
    bounds = owners[firsts].searchsorted(np.arange(run.start, run.stop + 1))
    for word, (start, stop) in zip(run, itertools.pairwise(bounds), strict=True):
        yield word, ids[start:stop], boxes[start:stop]


def _character_boxes(page: Page, word: int) -> _Boxes:
    """Equal parts of the word's box, from the top down if it is taller than wide."""
    count, (x0, y0, x1, y1) = len(page.words[word]), page.boxes[word]
    axis, boxes = int(y1 - y0 > x1 - x0), np.tile(page.unit_boxes[word], (count, 1))
    start, end = page.unit_boxes[word, axis::2].tolist()
    edges = np.linspace(start, end, count + 1)
    boxes[:, axis], boxes[:, axis + 2] = edges[:-1], edges[1:]
    return boxes
