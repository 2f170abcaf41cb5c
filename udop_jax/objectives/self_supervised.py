"""The paper's three text and layout objectives. Each hides something about spans of words."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int

from udop_jax.documents.document import Document
from udop_jax.documents.geometry import union
from udop_jax.errors import UdopError
from udop_jax.objectives.example import Example, Lengths
from udop_jax.objectives.windows import windows
from udop_jax.text.pieces import Pieces
from udop_jax.text.vocabulary import EOS, SENTINELS, Vocabulary

# Windows are planned as if each hidden word had this many pieces, so that where they end says
# nothing about the hidden text. Only a window that overflows all the same is cut by true lengths.
_PLANNED_PIECES = 4


def span_mask(
    count: int, rate: float, mean_span: float, rng: np.random.Generator
) -> Bool[np.ndarray, " count"]:
    """Masks `rate` of the words, rounded at random and at least one, in separate spans."""
    if count == 0:
        return np.zeros(0, bool)
    masked = min(max(int(count * rate + rng.random()), 1), count)
    kept = count - masked
    spans = min(max(round(masked / mean_span), 1), kept + 1)
    ends = np.sort(rng.choice(masked - 1, spans - 1, replace=False)) + 1
    kept_before = np.sort(rng.choice(kept + 1, spans, replace=False))
    mask = np.zeros(count, bool)
    mask[np.arange(masked) + kept_before.repeat(np.diff([0, *ends, masked]))] = True
    return mask


@dataclasses.dataclass(frozen=True)
class Span:
    """What a target says about one span: its text, its box from 0 to 1, or both."""

    text: str
    box: tuple[float, ...] | None


@dataclasses.dataclass(frozen=True)
class SpanMasking:
    """Moves a span's text, its location or both from the input to the target.

    What stays in the input stands between an opening and a closing sentinel, with the zero box.
    Unless it `asks_location`, a hidden location is in neither.
    """

    kind: str
    prompt: str
    rate: float
    sentinel: str
    hides_text: bool
    hides_location: bool
    mean_span: float = 3.0
    asks_location: bool = True

    def __call__(
        self, document: Document, vocabulary: Vocabulary, lengths: Lengths, rng: np.random.Generator
    ) -> list[Example]:
        prompt = vocabulary.encode(self.prompt)
        # A span that a window's edge cuts in two costs its sentinels and locations twice.
        span_cost = self._span_cost(vocabulary)
        limits = [
            lengths.room_after(prompt, reserved=span_cost[0]),
            lengths.targets - 1 - span_cost[1],
            SENTINELS - 1,
        ]
        longest_word = min(limits[0] - span_cost[0], limits[1] - span_cost[1])
        if longest_word < _PLANNED_PIECES:
            raise UdopError(f"{lengths} is too short for {self.kind}")

        examples = []
        for number, page in enumerate(document.pages):
            pieces = Pieces.of(page, vocabulary, longest_word)
            # A word without pieces is hidden with the word whose piece runs over it.
            owners = np.cumsum(pieces.counts > 0) - 1
            mask = span_mask(int(owners.max(initial=-1)) + 1, self.rate, self.mean_span, rng)[
                owners
            ]
            for words in self._windows(pieces.counts, mask, span_cost, limits):
                tokens, boxes, targets = self._masked(pieces, words, mask, vocabulary)
                examples.append(
                    Example.build(
                        document,
                        number,
                        words,
                        prompt=prompt,
                        tokens=tokens,
                        boxes=boxes,
                        targets=targets,
                    )
                )
        return examples

    def _masked(
        self, pieces: Pieces, words: range, mask: Bool[np.ndarray, " words"], vocabulary: Vocabulary
    ) -> tuple[list[int], np.ndarray, list[int]]:
        """A window's input tokens, their boxes, and its target."""
        tokens: list[int] = []
        targets: list[int] = []
        boxes, spans = [np.zeros((0, 4))], itertools.count()
        for is_masked, group in itertools.groupby(words, mask.tolist().__getitem__):
            members = list(group)
            run = range(members[0], members[-1] + 1)
            shown, own = pieces.tokens_in(run), pieces.boxes_in(run)
            if is_masked and shown:
                shown, hidden = self._split(next(spans), shown, union(own), vocabulary)
                own = np.zeros((len(shown), 4))
                targets += hidden
            tokens += shown
            boxes.append(own)
        return tokens, np.vstack(boxes), targets

    def _split(
        self, number: int, text: list[int], box: Sequence[float], vocabulary: Vocabulary
    ) -> tuple[list[int], list[int]]:
        """A span's tokens in the input, and in the target."""
        location = vocabulary.locations(box)
        opening = vocabulary.added(f"<{self.sentinel}_{number}>")
        hidden = [
            opening,
            *text * self.hides_text,
            *location * (self.hides_location and self.asks_location),
        ]
        if self.hides_text and self.hides_location:
            return [opening], hidden
        closing = vocabulary.added(f"</{self.sentinel}_{number}>")
        return [opening, *(location if self.hides_text else text), closing], hidden

    def _span_cost(self, vocabulary: Vocabulary) -> list[int]:
        """Input tokens, target tokens and sentinels that a span takes beside its text."""
        return [*map(len, self._split(0, [], [0] * 4, vocabulary)), 1]

    def _windows(
        self,
        counts: Int[np.ndarray, " words"],
        mask: Bool[np.ndarray, " words"],
        span_cost: list[int],
        limits: list[int],
    ) -> Iterator[range]:
        hidden = mask & self.hides_text
        costs = np.outer(np.diff(mask.astype(int), prepend=0) == 1, span_cost)
        costs[:, 0] += counts * ~hidden
        planned = costs + np.outer((hidden & (counts > 0)) * _PLANNED_PIECES, [0, 1, 0])
        costs[:, 1] += counts * hidden
        for window in windows(planned, limits):
            for part in windows(costs[window], limits):
                yield window[part.start : part.stop]

    def read(self, tokens: Sequence[int], vocabulary: Vocabulary) -> dict[int, Span]:
        """The spans that a target describes, by sentinel number. Malformed boxes become None."""
        first = vocabulary.added(f"<{self.sentinel}_0>")
        by_span: dict[int, list[int]] = {}
        current: list[int] = []
        for token in itertools.takewhile(EOS.__ne__, map(int, tokens)):
            if 0 <= first - token < SENTINELS:
                current = by_span[first - token] = []
            else:
                current.append(token)
        return {number: _span(content, vocabulary) for number, content in by_span.items()}


def _span(tokens: list[int], vocabulary: Vocabulary) -> Span:
    text = vocabulary.decode(token for token in tokens if token < vocabulary.piece_count)
    corners = [value for value in map(vocabulary.coordinate, tokens) if value is not None]
    if len(corners) != 4:
        return Span(text, None)
    return Span(text, tuple(np.sort(np.reshape(corners, (2, 2)), axis=0).ravel().tolist()))


JOINT_TEXT_LAYOUT = SpanMasking(
    kind="joint_text_layout",
    prompt="Joint Text-Layout Reconstruction.",
    rate=0.15,
    sentinel="extra_id",
    hides_text=True,
    hides_location=True,
)
MASKED_LANGUAGE = dataclasses.replace(
    JOINT_TEXT_LAYOUT,
    kind="masked_language",
    prompt="Masked Language Modeling.",
    asks_location=False,
)
"""The baseline of the paper's ablation."""

LAYOUT_MODELING = SpanMasking(
    kind="layout_modeling",
    prompt="Layout Modeling.",
    rate=0.75,
    sentinel="extra_l_id",
    hides_text=False,
    hides_location=True,
)
TEXT_RECOGNITION = SpanMasking(
    kind="text_recognition",
    prompt="Visual Text Recognition.",
    rate=0.5,
    sentinel="extra_t_id",
    hides_text=True,
    hides_location=False,
)
