"""A run of a page's words as one string, with the way back from its characters to the words."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from rapidfuzz import fuzz

from udop_jax.documents.document import Page
from udop_jax.documents.scripts import clusters, is_unspaced

_FUZZY_SCORE, _FUZZY_LENGTH = 85, 6


class Span(NamedTuple):
    """Characters of a `PageText`'s folded string."""

    start: int
    end: int


def folded(text: str) -> str:
    """In lower case, with compatibility forms such as `１` made plain, and single spaces."""  # noqa: RUF002
    if text.isascii():
        return " ".join(text.lower().split())
    return " ".join("".join(piece for _, piece in _folded_pieces(text)).split())


def _folded_pieces(text: str) -> Iterator[tuple[str, str]]:
    """Each character, and its folded form."""
    for own in map(re.Match.group, clusters(text)):
        yield own, own.lower() if own.isascii() else unicodedata.normalize("NFKC", own).casefold()


class PageText:
    """Words are joined by spaces, except in scripts that have none."""

    def __init__(
        self,
        words: Sequence[str],
        among: range | None = None,
        unspaced: Container[int] = (),
        line_starts: Container[int] = (),
    ) -> None:
        """`unspaced` are more words that no space comes before.

        A line's end parts any words for matching, so that one value never runs into the next.
        """
        self._pieces: list[tuple[int, str, str]] = []
        for number in range(len(words)) if among is None else among:
            word = " ".join(words[number].split())
            if self._pieces and word and number not in unspaced:
                space = "" if is_unspaced(self._pieces[-1][1] + word[0]) else " "
                self._pieces += [(number, space, " ")] * (bool(space) or number in line_starts)
            self._pieces += [(number, *pair) for pair in _folded_pieces(word)]
        self.folded = "".join(piece for _, _, piece in self._pieces)
        self.indexes: dict[object, dict[str, list[Span]]] = {}  # Fields keep what they find here.
        self._ends = list(itertools.accumulate(len(piece) for _, _, piece in self._pieces))

    @classmethod
    def of(cls, page: Page, among: range | None = None) -> Self:
        unspaced, ends = map(np.flatnonzero, (page.continues, np.diff(page.lines)))
        return cls(page.words, among, set(unspaced.tolist()), set((ends + 1).tolist()))

    def _within(self, span: Span) -> list[tuple[int, str, str]]:
        first, last = (bisect.bisect(self._ends, place) for place in (span.start, span.end - 1))
        return self._pieces[first : last + 1]

    def printed(self, span: Span) -> str:
        return "".join(own for _, own, _ in self._within(span))

    def words(self, span: Span) -> range:
        pieces = self._within(span)
        return range(pieces[0][0], pieces[-1][0] + 1)

    def span_of(self, words: range) -> Span | None:
        """None if they are all blank."""
        first, stop = (
            bisect.bisect_left(self._pieces, (own,)) for own in (words.start, words.stop)
        )
        first += first < stop and self._pieces[first][2] == " "
        return (
            Span(self._ends[first - 1] if first else 0, self._ends[stop - 1])
            if first < stop
            else None
        )

    def matches(self, text: str, wildcard: tuple[str, str] | None = None) -> list[Span]:
        """Wherever the text stands whole, however it is spaced.

        `wildcard` is a spelling in the text, and the characters of which it stands for a run.
        """
        parts = re.split(f"(?:{re.escape(wildcard[0])} ?)+", text) if wildcard else [text]
        literal = (" ?".join(map(re.escape, folded(part).replace(" ", ""))) for part in parts)
        unknown = f"[{re.escape(wildcard[1])}]" if wildcard and wildcard[1] else "(?!)"
        # A run is taken whole, or the ways to part a long one would take for ever to try.
        run = f" ?{unknown}(?: ?{unknown})*+ ?"
        pattern = run.join(literal).removeprefix(" ?").removesuffix(" ?")
        found = (Span(*own.span()) for own in re.finditer(pattern, self.folded)) if pattern else ()
        return [span for span in found if all(map(self._is_boundary, span))]

    def nearest(self, text: str) -> Span | None:
        """Whole words that are nearly the text, as OCR may have garbled it. Never for a number."""
        wanted = folded(text)
        if len(wanted) < _FUZZY_LENGTH or len(self.folded) < len(wanted):
            return None
        found = fuzz.partial_ratio_alignment(wanted, self.folded, score_cutoff=_FUZZY_SCORE)
        if not found:
            return None
        start, end = map(self._nearest_boundary, (found.dest_start, found.dest_end))
        there = self.folded[start:end]
        start, end = start + there.startswith(" "), end - there.endswith(" ")
        same_numbers = _identifiers(there) == _identifiers(wanted)
        is_near = fuzz.ratio(wanted, there.strip()) >= _FUZZY_SCORE
        return Span(start, end) if same_numbers and is_near else None

    def _nearest_boundary(self, place: int) -> int:
        outwards = (place + side * step for step in itertools.count() for side in (-1, 1))
        return next(own for own in outwards if own >= 0 and self._is_boundary(own))

    def _is_boundary(self, place: int) -> bool:
        """Neither inside a word nor inside a number such as `1,234` or `10-20`."""
        before, after = self.folded[max(place - 2, 0) : place], self.folded[place : place + 2]
        pair = before[-1:] + after[:1]
        in_word = len(pair) == 2 and pair.isalnum() and not is_unspaced(pair)
        joined = r"\w[.,/-]\d|\d[/-]\w"
        around = (before + after[:1], before[-1:] + after)
        return not in_word and not any(re.fullmatch(joined, own) for own in around)


def _identifiers(text: str) -> list[str]:
    return re.findall(r"[^\s,]*\d[^\s,]*", text)
