"""Layout analysis: from an entity's name to its boxes.

prompt   Layout Analysis on PubLayNet. title
target   title <loc_58><loc_34><loc_446><loc_49> title <loc_58><loc_201><loc_260><loc_212>
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.geometry import centres_of, overlaps
from udop_jax.errors import unknown
from udop_jax.objectives.locations import boxes_in
from udop_jax.objectives.prompting import Prompting, Replies
from udop_jax.objectives.windows import Window
from udop_jax.text.vocabulary import Vocabulary

_SAME_REGION = 0.5


@dataclasses.dataclass(frozen=True)
class FoundRegion:
    """Pages count from 1, and the box is in pixels. `confidence` is that of its average token."""

    label: str
    page: int
    box: tuple[float, ...]
    confidence: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayoutAnalysis(Prompting[list[FoundRegion]]):
    labels: tuple[str, ...]
    prompt: str = "Layout Analysis."
    kind: ClassVar[str] = "layout_analysis"

    def asking(self, name: str) -> "LayoutAnalysis":
        known = {label.lower(): label for label in self.labels} | {own: own for own in self.labels}
        if not (label := known.get(name) or known.get(name.lower())):
            raise unknown("kind of region", name, self.labels)
        return dataclasses.replace(self, subject=label)

    def labelled_subjects(self, document: Document) -> list[str]:
        return list(self.labels)

    def targets(
        self, document: Document, number: int, windows: Sequence[Window], vocabulary: Vocabulary
    ) -> list[list[int]] | None:
        """From the top down. A region belongs to the windows that have the word nearest to it."""
        if document.labels.regions is None:
            return None
        name = vocabulary.encode_words([self.labels[number]])[0]
        regions = [own for own in document.labels.regions if own.label == self.labels[number]]
        targets: list[list[int]] = [[] for _ in windows]
        for region in sorted(regions, key=lambda own: (own.box[1], own.box[0])):
            page = document.pages[region.page]
            centres = centres_of(page.boxes)
            offsets = centres - np.reshape(region.box, (2, 2)).mean(axis=0)
            nearest = int(np.hypot(*offsets.T).argmin()) if page.words else None
            for target, window in zip(targets, windows, strict=True):
                if window.page == region.page and (nearest is None or nearest in window.words):
                    target += [*name, *vocabulary.locations(region.box / np.tile(page.size, 2))]
        return targets

    def read(self, subject: str, replies: Replies, vocabulary: Vocabulary) -> list[FoundRegion]:
        """Of a region that several windows find, the most confident box is kept."""
        found = []
        for number, (window, decoded) in enumerate(replies):
            size, start = np.tile(window.document.pages[window.page].size, 2), 0
            for box, stop in boxes_in(decoded.tokens.tolist(), vocabulary):
                confidence = decoded.probability_of(start, stop) ** (1 / (stop - start))
                own = FoundRegion(
                    subject, window.page + 1, tuple((box * size).tolist()), confidence
                )
                found.append((number, own))
                start = stop
        kept: list[tuple[int, FoundRegion]] = []
        for number, region in sorted(found, key=lambda own: -own[1].confidence):
            if not any(_is_repeat(region, other, number == its) for its, other in kept):
                kept.append((number, region))
        return sorted((own for _, own in kept), key=lambda own: (own.page, own.box[1], own.box[0]))

    def compare(self, document: Document, answer: list[list[FoundRegion]]) -> tuple[Any, Any]:
        """Each true region's label, page and box, and each found one's with its confidence."""
        regions = document.labels.regions
        true = None if regions is None else [(own.label, own.page + 1, own.box) for own in regions]
        return true, [dataclasses.astuple(own) for each in answer for own in each]


def _is_repeat(region: FoundRegion, other: FoundRegion, in_one_window: bool) -> bool:
    if region.page != other.page or in_one_window:
        return region.page == other.page and region.box == other.box
    return bool(overlaps(np.array([region.box]), other.box)[0] > _SAME_REGION)
