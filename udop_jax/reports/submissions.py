"""Predictions in the forms that benchmarks' own evaluators take."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from udop_jax.documents.labels import ITEM_SEPARATOR, Labels
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.choosing import ENTAILMENT, Inference
from udop_jax.objectives.key_values import KeyValues

KINDS = {"due": (Answering.kind, KeyValues.kind, Inference.kind), "docvqa": (Answering.kind,)}
SUFFIXES = {"due": ".jsonl", "docvqa": ".json"}


class Entry(NamedTuple):
    """`prediction` is in the form that the Task's metrics take."""

    name: str
    labels: Labels
    prediction: Any


def submission(form: str, kind: str, entries: Iterable[Entry]) -> str:
    """DUE's evaluator pairs documents by their lines, so they go back into its order."""
    ordered = sorted(entries, key=lambda own: (own.labels.place, own.name))
    if form == "docvqa":
        pairs = (p for own in ordered for p in zip(own.labels.queries, own.prediction, strict=True))
        return json.dumps([{"questionId": q.id, "answer": text or ""} for q, text in pairs])
    lines = (
        {"name": own.name, "language": "en", "annotations": _numbered(_annotations(kind, own))}
        for own in ordered
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


def _annotations(kind: str, entry: Entry) -> Iterator[dict[str, Any]]:
    if kind == Answering.kind:
        for query, text in zip(entry.labels.queries, entry.prediction, strict=True):
            items = (text or "").split(ITEM_SEPARATOR.strip()) if query.wants_list else [text or ""]
            own = _annotation(query.question, *map(str.strip, items))
            yield own | ({} if query.id is None else {"metadata": {"question_id": query.id}})
    elif kind == Inference.kind:
        for claim, label in zip(entry.labels.claims, entry.prediction, strict=True):
            yield _annotation(claim.text, str(int(label == ENTAILMENT)))
    else:
        for key, values in entry.prediction.items():
            if values:
                yield {"key": key, "values": list(map(_value, values))}


def _numbered(annotations: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"id": str(number), **own} for number, own in enumerate(annotations)]


def _annotation(key: str, *texts: str) -> dict[str, Any]:
    return {"key": key, "values": [{"value": text} for text in texts]}


def _value(cells: dict[str, str]) -> dict[str, Any]:
    if "" in cells:
        return {"value": cells[""]}
    return {"value": "", "children": _numbered(_annotation(*cell) for cell in cells.items())}
