"""The DUE benchmark's scores of keys and their values, from 0 to 1. Letter case never counts."""

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.optimize import linear_sum_assignment

TrueValue = Mapping[str, Sequence[str]]
"""By column, the spellings that count. A value that is no record has the one column ""."""

FoundValue = Mapping[str, str]

_NEAR = 0.5


def key_value_scores(
    targets: Sequence[Mapping[str, Sequence[TrueValue]]],
    predictions: Sequence[Mapping[str, Sequence[FoundValue]]],
) -> dict[str, float]:
    """`f1` is over plain values, and `group_anls` over the cells of records. Both are micro-F1."""
    counts: dict[str, np.ndarray] = {}
    for true, found in zip(targets, predictions, strict=True):
        for key, values in true.items():
            if everything := [*values, *found.get(key, ())]:
                is_plain = "" in everything[0]
                name, same = ("f1", operator.eq) if is_plain else ("group_anls", _is_near)
                own = _matched(values, found.get(key, ()), same), sum(map(len, everything))
                counts[name] = counts.get(name, np.zeros(2)) + own
    scores = {name: float(2 * right / total) for name, (right, total) in counts.items()}
    return scores or ({"f1": 1.0} if any(targets) else {})  # With every key rightly absent.


def _matched(
    true: Sequence[TrueValue], found: Sequence[FoundValue], same: Callable[[str, str], bool]
) -> int:
    """The cells that are right, once the values are paired so that their F1s add up to the most."""
    right, sizes = np.zeros((len(true), len(found)), int), np.ones((len(true), len(found)))
    for (row, column), _ in np.ndenumerate(right):
        one, other = true[row], found[column]
        sizes[row, column] = len(one) + len(other)
        right[row, column] = sum(
            any(same(spelling.upper(), other[name].upper()) for spelling in one[name])
            for name in one.keys() & other.keys()
        )
    return int(right[linear_sum_assignment(right / sizes, maximize=True)].sum())


def _is_near(true: str, found: str) -> bool:
    """Numbers must be the same to the letter."""
    if _is_number(true) or _is_number(found):
        return true == found
    return Levenshtein.normalized_similarity(true, found) >= _NEAR


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
