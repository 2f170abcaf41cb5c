"""What a run has learnt, in a form that a template can draw."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from udop_jax.documents.document import Document
from udop_jax.documents.geometry import union
from udop_jax.metrics.entities import entity_spans
from udop_jax.objectives.tagging import TaggedWord, bio_tags
from udop_jax.reports.examples import Mark


class Curve(NamedTuple):
    """One Task's loss. Points and stage changes are scaled to the run's length and highest loss."""

    task: str
    points: list[tuple[float, float]]
    changes: list[float]
    first: float
    last: float


def curves(rows: Sequence[Mapping[str, Any]]) -> list[Curve]:
    """From the rows of a run's `train/metrics.jsonl`."""
    steps = rows[-1]["step"]
    ends = {row["stage"]: row["step"] / steps for row in rows}
    result = []
    for task in sorted({row["task"] for row in rows}):
        losses = {row["step"]: row["loss"] for row in rows if row["task"] == task}
        highest = max(losses.values())
        points = [(step / steps, loss / highest) for step, loss in losses.items()]
        first, last = losses[min(losses)], losses[max(losses)]
        result.append(Curve(task, points, list(ends.values())[:-1], first, last))
    return result


def entity_marks(document: Document, words: Sequence[TaggedWord]) -> list[Mark]:
    """The entities that a model found on a document of one page, each marked right or wrong."""
    (page,), (tags,) = document.pages, bio_tags(document)
    true, marks = set(entity_spans(tags)), []
    for label, start, stop in entity_spans([word.label for word in words]):
        box = union(page.unit_boxes[start:stop])
        marks.append(Mark(box, label, "right" if (label, start, stop) in true else "wrong"))
    return marks
