"""Exactness of extracted fields and of answers, from 0 to 1."""

import collections
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

PRECISION = 0.99


def field_scores(
    targets: Sequence[Mapping[str, Any]], predictions: Sequence[Mapping[str, tuple[Any, float]]]
) -> dict[str, float]:
    """Each document has its true values, and the found ones with their confidences.

    A value of None is an absent field, and a list is of records. `exact` is over all fields,
    `documents` is the share with every field right, and `unchecked` the share of the values that
    were found which can be accepted, by a threshold on their confidence, at 99% precision.
    """
    rights: dict[str, list[bool]] = collections.defaultdict(list)
    records: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)
    documents = []
    for true, predicted in zip(targets, predictions, strict=True):
        for name, value in true.items():
            own, _ = predicted[name]
            rights[name].append(is_right(value, own))
            if isinstance(value, list):
                shared = collections.Counter(value) & collections.Counter(own)
                records[name].append((shared.total(), len(value) + len(own)))
        documents += [all(rights[name][-1] for name in true)] * bool(true)
    scores = {
        "exact": statistics.fmean(list(itertools.chain(*rights.values())) or [0]),
        "documents": statistics.fmean(documents or [0]),
        "unchecked": unchecked(_found(targets, predictions))[0],
    }
    scores |= {f"exact/{name}": statistics.fmean(own) for name, own in rights.items()}
    for name, counts in records.items():
        shared_count, total = map(sum, zip(*counts, strict=True))
        scores[f"f1/{name}"] = 2 * shared_count / total if total else 1.0
    return scores


def threshold_of(targets: Sequence[Any], predictions: Sequence[Any]) -> float | None:
    """The confidence that `field_scores`' `unchecked` is for."""
    return unchecked(_found(targets, predictions))[1]


def _found(targets: Sequence[Any], predictions: Sequence[Any]) -> list[tuple[float, bool]]:
    return [
        (confidence, is_right(true[name], own))
        for true, predicted in zip(targets, predictions, strict=True)
        for name, (own, confidence) in predicted.items()
        if own
    ]


def is_right(true: Any, found: Any) -> bool:
    """Records may come in any order."""
    return bool(sorted(true) == sorted(found) if isinstance(true, list) else true == found)


def unchecked(found: Sequence[tuple[float, bool]]) -> tuple[float, float | None]:
    """The largest share that a threshold accepts at `PRECISION`, and that threshold."""
    best: tuple[float, float | None] = 0.0, None
    count = right = 0
    for threshold, level in itertools.groupby(sorted(found, reverse=True), lambda own: own[0]):
        for _, own in level:
            count, right = count + 1, right + own
        if right >= PRECISION * count:
            best = count / len(found), threshold
    return best
