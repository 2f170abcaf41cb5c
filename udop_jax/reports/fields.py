"""A report of extracted fields, drawn on their pages, with those most in need of a look first."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import upright
from udop_jax.metrics.fields import field_scores, is_right, threshold_of
from udop_jax.objectives.copying import Found
from udop_jax.reports.examples import Mark
from udop_jax.reports.html import write_html

MOST_DOCUMENTS = 100

_MOST_PAGES = 3
_PAGE_SIDE = 1000
_KINDS = {True: "right", False: "wrong", None: "span"}


class Line(NamedTuple):
    """`is_right` and `true` are None where there are no labels."""

    name: str
    found: list[Found]
    is_right: bool | None
    true: Any

    @property
    def confidence(self) -> float:
        return min((own.confidence for own in self.found), default=1.0)


class Shown(NamedTuple):
    name: str
    lines: list[Line]
    pages: list[tuple[Image.Image | None, list[Mark]]]


class FieldReport:
    """Scores every document that it is given, but keeps only the worst to show."""

    def __init__(self) -> None:
        self._worst: list[tuple[tuple[int, float], int, Shown]] = []
        self._compared: list[tuple[Any, Any]] = []
        self._count = 0

    def add(
        self,
        name: str,
        document: Document,
        fields: Mapping[str, Any],
        compared: tuple[Any, Any] | None = None,
    ) -> None:
        """`compared` is what `Extraction.compare` gives. Confident errors are the worst."""
        true, predicted = compared or ({}, {})
        self._compared += [(true, predicted)] * bool(true)
        lines = [
            Line(
                key,
                _flat(own),
                is_right(true[key], predicted[key][0]) if key in true else None,
                true.get(key),
            )
            for key, own in fields.items()
        ]
        wrong = [line.confidence for line in lines if line.is_right is False]
        badness = len(wrong), max(wrong, default=-min(line.confidence for line in lines))
        self._count += 1
        if len(self._worst) < MOST_DOCUMENTS or badness > self._worst[0][0]:
            marks = [
                (own.page, own.box, line.name, _KINDS[line.is_right])
                for line in lines
                for own in line.found
                if own.box
            ]
            shown = Shown(name, lines, list(marked_pages(document, marks)))
            keep = heapq.heappush if len(self._worst) < MOST_DOCUMENTS else heapq.heapreplace
            keep(self._worst, (badness, -self._count, shown))

    def write(self, destination: Path) -> None:
        targets, predictions = ([own[side] for own in self._compared] for side in (0, 1))
        write_html(
            "fields",
            destination,
            count=self._count,
            scores=field_scores(targets, predictions) if targets else None,
            threshold=threshold_of(targets, predictions),
            documents=[shown for *_, shown in sorted(self._worst, reverse=True)],
        )


def _flat(answer: Any) -> list[Found]:
    records = answer if isinstance(answer, list) else [{"": answer}]
    return [found for record in records for found in record.values() if found]


def marked_pages(
    document: Document, marks: Sequence[tuple[int, Sequence[float], str, str]]
) -> Iterator[tuple[Image.Image | None, list[Mark]]]:
    """The first few that have marks. A mark is a page's number, pixels, a text and a kind."""
    for number in sorted({own[0] for own in marks} or [1])[:_MOST_PAGES]:
        page = document.pages[number - 1]
        size = np.tile(page.size, 2)
        by_box: dict[tuple[float, ...], Mark] = {}
        for _, box, text, kind in (own for own in marks if own[0] == number):
            if earlier := by_box.get(tuple(box)):  # Their texts would be written over each other.
                text, kind = (
                    f"{earlier.text}, {text}".strip(", "),
                    kind if kind == earlier.kind else "span",
                )
            by_box[tuple(box)] = Mark((box / size).tolist(), text, kind)
        yield _picture(page), [*_words(page), *by_box.values()]


def _words(page: Page) -> list[Mark]:
    """They stand in for a missing image."""
    boxes = page.unit_boxes.tolist()
    return (
        [] if page.image else [Mark(b, w, "word") for w, b in zip(page.words, boxes, strict=True)]
    )


def _picture(page: Page) -> Image.Image | None:
    if page.image is None:
        return None
    picture = upright(page.image).copy()
    picture.thumbnail((_PAGE_SIDE, _PAGE_SIDE))
    return picture
