"""Several models on one Task: their scores, the differences, and the pages where they disagree."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.documents.labels import Query
from udop_jax.fields.text import folded
from udop_jax.metrics.answers import is_exact
from udop_jax.metrics.comparison import CONFIDENCE, Difference
from udop_jax.metrics.key_values import key_value_scores
from udop_jax.objectives.copying import Found
from udop_jax.reports.html import write_html
from udop_jax.reports.marks import MOST_DOCUMENTS, Shown, marked_pages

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
    """Something that the models disagree on: its label, and what each says, with its verdict."""

    name: str
    true: str
    said: list[tuple[str, str]]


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
        verdicts = [(_text(own), _verdict(own, true)) for own in said]
        if isinstance(true, Query):
            name, true = true.question, next(iter(true.answers or ()), None)
        for number, (judged, (_, kind)) in enumerate(zip(row, verdicts, strict=True), 1):
            found: Any = _parts(judged.answer).get(key)
            if getattr(found, "box", None):
                is_word = not isinstance(found, Found)
                name = getattr(found, "text", name) if is_word else name
                marks.append((found.page, found.box, "" if is_word else f"{number}: {name}", kind))
        lines.append(Line(name, _text(true), verdicts))
    return Shown(document.name, lines, list(marked_pages(document, marks)))


def _verdict(said: Any, true: Any) -> str:
    """Empty where the answers are secret."""
    if isinstance(true, Query):
        if true.answers is None:
            return ""
        is_right = any(is_exact(own, _text(said)) for own in true.answers or [""])
    elif isinstance(true, list) and true and isinstance(true[0], Mapping):
        is_right = min(key_value_scores([{"": true}], [{"": said or []}]).values()) == 1
    else:
        is_right = folded(_text(said)) == folded(_text(true))
    return "right" if is_right else "wrong"


def _text(value: Any) -> str:
    if isinstance(value, Mapping):  # A key's value or record. A label lists its spellings.
        first = {
            key: own[0] if own and isinstance(own, list) else own for key, own in value.items()
        }
        return ", ".join(f"{key}: {own}" if key else str(own) for key, own in sorted(first.items()))
    return "; ".join(sorted(map(_text, value))) if isinstance(value, list) else str(value or "")
