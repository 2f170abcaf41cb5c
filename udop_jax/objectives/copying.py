"""Answers that are copied from the page: the way from decoded tokens back to its own text."""

import dataclasses
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.geometry import union
from udop_jax.fields.field import Field, plain_amount
from udop_jax.fields.text import PageText, Span, folded
from udop_jax.objectives.windows import Window
from udop_jax.text.vocabulary import UNKNOWN, Vocabulary

_MOST_WINDOWS = 4


@dataclasses.dataclass(frozen=True)
class Found:
    """`text` is as printed, pages count from 1, and the box is in that page's pixels.

    `value` is an ISO date, a number or the text. It is None if the text is not of its field's
    type, or is a date that may be read in two ways. An answer to a question or a key need not be
    printed. It then has no box, and its page is the one that the model was reading.
    """

    text: str
    value: str | float | None
    page: int
    box: tuple[float, ...] | None
    confidence: float

    @property
    def plain(self) -> str:
        """The value as labels are stored, or else the text."""
        if isinstance(self.value, float):
            return plain_amount(Decimal(repr(self.value)))
        return self.value or self.text


def copied(
    field: Field, tokens: Sequence[int], text: PageText, vocabulary: Vocabulary
) -> list[Span]:
    """Where the tokens stand in the text. An unknown token stands for what the vocabulary lacks."""
    written, lacking = vocabulary.decode(tokens), ""
    if UNKNOWN in tokens:
        characters = sorted(set(text.printed(Span(0, len(text.folded)))) - {" "})
        pieces = vocabulary.encode_words(characters)
        lacking = folded(
            "".join(c for c, own in zip(characters, pieces, strict=True) if UNKNOWN in own)
        )
    exact = text.matches(written, ("<unk>", lacking))
    if lacking and len({text.folded[start:end] for start, end in exact}) > 1:
        return []
    values = field.readings(written)[:1] if written and field.type != "text" else []
    if same := [span for value in values for span in field.places(value, text)]:
        return [span for span in same if span in exact] or same
    if not exact and field.type == "text" and not lacking:
        return field.places(written, text)
    # A whole amount or date, with its sign, rather than the part of one that was copied.
    return [field.around(span, text) for span in exact]


def found_at(
    field: Field, document: Document, page: int, text: PageText, span: Span, confidence: float
) -> Found:
    printed, own = text.printed(span), document.pages[page]
    is_ambiguous = field.type == "date" and len(set(field.readings(printed))) > 1
    value = field.value(printed, PageText.of(own) if is_ambiguous else None)
    box = union(own.boxes[text.words(span)])
    number = float(value) if value and field.type == "amount" else value
    return Found(printed, number, page + 1, box, confidence)


def said(
    field: Field, tokens: Sequence[int], window: Window, vocabulary: Vocabulary, confidence: float
) -> Found | None:
    """An answer in the model's own spelling, as its `value`, with its place if it is printed."""
    if not (written := vocabulary.decode(tokens)):
        return None
    if not (spans := copied(field, tokens, window.text, vocabulary)):
        return Found(written, written, window.page + 1, None, confidence)
    found = found_at(field, window.document, window.page, window.text, spans[0], confidence)
    return dataclasses.replace(found, value=found.text if UNKNOWN in tokens else written)


def likeliest_windows(
    text: str, windows: Sequence[Window], is_printed: Sequence[bool]
) -> list[int]:
    """Those to teach an answer in: of those that print it, the few with most of the text's words.

    A short answer is printed in many by chance. One that is printed nowhere gets one window.
    """
    wanted, printing = set(re.findall(r"\w+", folded(text))), np.flatnonzero(is_printed).tolist()

    def lacking(place: int) -> int:
        return len(wanted.difference(re.findall(r"\w+", windows[place].text.folded)))

    if 0 < len(printing) <= _MOST_WINDOWS:
        return printing
    return sorted(printing or range(len(windows)), key=lacking)[: _MOST_WINDOWS if printing else 1]
