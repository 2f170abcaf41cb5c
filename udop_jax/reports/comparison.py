"""Several models on one Task: their scores, the differences, and the pages where they disagree."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from udop_jax.documents.document import Document
from udop_jax.documents.labels import Query
from udop_jax.metrics.comparison import CONFIDENCE, Difference
from udop_jax.objectives.copying import Found
from udop_jax.reports.examples import Mark
from udop_jax.reports.fields import MOST_DOCUMENTS, marked_pages
from udop_jax.reports.html import write_html

_MOST_LINES = 40


class Judged(NamedTuple):
    """One model on one document: what the metric takes, and the answer that it came from."""

    target: Any
    prediction: Any
    answer: Any


class Contender(NamedTuple):
    """`differences` are from the first contender, which has none."""

    name: str
    scores: Mapping[str, float]
    differences: Mapping[str, Difference]
    documents: Sequence[Judged]


class Line(NamedTuple):
    """Something that the models disagree on: its label, and what each says."""

    name: str
    true: str
    said: list[str]


class Shown(NamedTuple):
    name: str
    lines: list[Line]
    pages: list[tuple[Image.Image | None, list[Mark]]]


def write_comparison(
    task: str, contenders: Sequence[Contender], documents: Iterable[Document], destination: Path
) -> None:
    """`documents` are in the order of each contender's."""
    rows = list(zip(*(own.documents for own in contenders), strict=True))
    counts = [sum(1 for _ in _disagreements(row)) for row in rows]
    worst = [place for place in np.argsort(counts, kind="stable")[::-1].tolist() if counts[place]]
    ranks = {place: rank for rank, place in enumerate(worst[:MOST_DOCUMENTS])}
    shown = {ranks[n]: _shown(own, rows[n]) for n, own in enumerate(documents) if n in ranks}
    write_html(
        "comparison",
        destination,
        task=task,
        contenders=contenders,
        confidence=CONFIDENCE,
        count=len(rows),
        disagreeing=len(worst),
        documents=[shown[rank] for rank in sorted(shown)],
    )


def _parts(value: Any) -> dict[Any, Any]:
    """By field, or by word or question. A field's value comes with its confidence."""
    if isinstance(value, Mapping):
        return {key: own[0] if isinstance(own, tuple) else own for key, own in value.items()}
    return dict(enumerate(value or ()))


def _disagreements(row: Sequence[Judged]) -> Iterator[tuple[Any, list[Any]]]:
    parts = [_parts(own.prediction) for own in row]
    for key in dict.fromkeys(itertools.chain(*parts)):
        said = [own.get(key) for own in parts]
        if any(own != said[0] for own in said):
            yield key, said


def _shown(document: Document, row: Sequence[Judged]) -> Shown:
    targets, lines, marks = _parts(row[0].target), [], []
    for key, said in itertools.islice(_disagreements(row), _MOST_LINES):
        true, name = targets.get(key), str(key)
        if isinstance(true, Query):
            name, true = true.question, next(iter(true.answers or ()), None)
        for number, judged in enumerate(row, 1):
            found: Any = _parts(judged.answer).get(key)
            if getattr(found, "box", None):
                kind = "right" if _text(said[number - 1]) == _text(true) else "wrong"
                is_word = not isinstance(found, Found)
                name = getattr(found, "text", name) if is_word else name
                marks.append((found.page, found.box, "" if is_word else f"{number}: {name}", kind))
        lines.append(Line(name, _text(true), list(map(_text, said))))
    return Shown(document.name, lines, list(marked_pages(document, marks)))


def _text(value: Any) -> str:
    return "; ".join(sorted(map(str, value))) if isinstance(value, list) else str(value or "")
