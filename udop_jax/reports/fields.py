"""A report of extracted fields, drawn on their pages, with those most in need of a look first."""

import heapq
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from udop_jax.documents.document import Document
from udop_jax.metrics.fields import field_scores, is_right, threshold_of
from udop_jax.objectives.copying import Found
from udop_jax.reports.html import write_html
from udop_jax.reports.marks import MOST_DOCUMENTS, Shown, marked_pages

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
