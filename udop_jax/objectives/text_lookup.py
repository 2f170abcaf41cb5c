"""Information extraction from a text on the page to its label, and the boxes of its words.

prompt   Information Extraction on DocBank. Text: Related Work
target   section <loc_58><loc_34><loc_96><loc_41><loc_99><loc_34><loc_121><loc_41>
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.geometry import centres_of
from udop_jax.fields.text import PageText, Span
from udop_jax.objectives.locations import boxes_in
from udop_jax.objectives.prompting import Prompting, Replies
from udop_jax.objectives.windows import Window
from udop_jax.text.vocabulary import Vocabulary

_MOST_WORDS, _MOST_QUERIES = 6, 8


@dataclasses.dataclass(frozen=True)
class FoundText:
    """`boxes` are those of the page's words, in pixels. Pages count from 1."""

    label: str
    page: int
    boxes: tuple[tuple[float, ...], ...]
    confidence: float


class _Passage(NamedTuple):
    text: str
    label: str
    page: int
    words: range


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextLookup(Prompting[FoundText | None]):
    labels: tuple[str, ...]
    prompt: str = "Information Extraction. Text:"
    kind: ClassVar[str] = "text_lookup"
    longest_answer: ClassVar[int] = 127

    def labelled_subjects(self, document: Document) -> list[str]:
        return [own.text for own in _passages(document)]

    def targets(
        self, document: Document, number: int, windows: Sequence[Window], vocabulary: Vocabulary
    ) -> list[list[int]]:
        _, label, page, words = _passages(document)[number]
        boxes = document.pages[page].unit_boxes[words]
        target = [*vocabulary.encode_words([label])[0], *vocabulary.locations(boxes.ravel())]
        return [target if own.holds(page, words) else [] for own in windows]

    def read(self, subject: str, replies: Replies, vocabulary: Vocabulary) -> FoundText | None:
        """Each box becomes that of the nearest word. Only a window that prints the text counts."""
        spellings = zip(map(tuple, vocabulary.encode_words(self.labels)), self.labels, strict=True)
        labels, found = dict(spellings), []
        for window, decoded in replies:
            tokens, page = decoded.tokens.tolist(), window.document.pages[window.page]
            name = tuple(
                itertools.takewhile(lambda own: vocabulary.coordinate(own) is None, tokens)
            )
            if name in labels and window.text.matches(subject):
                own = page.unit_boxes[window.words]
                said = (box for box, _ in boxes_in(tokens, vocabulary))
                nearest = (abs(own - box).sum(axis=1).argmin() for box in said)
                words = [window.words[place] for place in dict.fromkeys(nearest)]
                if boxes := tuple(map(tuple, page.boxes[words].tolist())):
                    found.append(
                        FoundText(labels[name], window.page + 1, boxes, decoded.probability)
                    )
        return max(found, key=lambda own: own.confidence, default=None)

    def compare(self, document: Document, answer: list[FoundText | None]) -> tuple[Any, Any]:
        """Each text's label, and its page with its words' boxes."""
        true = [
            (
                label,
                (page + 1, *sorted(set(map(tuple, document.pages[page].boxes[words].tolist())))),
            )
            for _, label, page, words in _passages(document)
        ]
        return true, [own and (own.label, (own.page, *sorted(set(own.boxes)))) for own in answer]


@functools.lru_cache(maxsize=1)  # Each of a document's subjects asks for it.
def _passages(document: Document) -> list[_Passage]:
    """The starts of a few labelled runs of words, spread over the document, each printed once."""
    texts, passages = list(map(PageText.of, document.pages)), []
    runs = list(_labelled_words(document))
    for label, page, members in runs[:: len(runs) // (4 * _MOST_QUERIES) + 1]:
        run = itertools.takewhile(set(members).__contains__, itertools.count(min(members)))
        words = range(min(members), min(members) + len(list(itertools.islice(run, _MOST_WORDS))))
        own = PageText.of(document.pages[page], words)
        text = own.printed(Span(0, len(own.folded)))
        if text and sum(len(each.matches(text)) for each in texts) == 1:
            passages.append(_Passage(text, label, page, words))
    return passages[:: max(-(-len(passages) // _MOST_QUERIES), 1)]


def _labelled_words(document: Document) -> Iterator[tuple[str, int, Sequence[int]]]:
    """Those of each entity, or else those within each region."""
    yield from ((own.label, own.page, own.words) for own in document.entities if own.label)
    for region in () if document.entities else document.labels.regions or ():
        boxes = document.pages[region.page].boxes
        centres = centres_of(boxes)
        inside = np.flatnonzero(((region.box[:2] <= centres) & (centres <= region.box[2:])).all(1))
        if inside.size:
            yield region.label, region.page, inside.tolist()
