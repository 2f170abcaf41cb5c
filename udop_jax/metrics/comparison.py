"""How surely one model scores above another on the same documents."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

CONFIDENCE = 0.95

_DOCUMENTS_DRAWN, _FEWEST_DRAWS, _MOST_DRAWS = 200_000, 200, 2000

Metric = Callable[[Sequence[Any], Sequence[Any]], Mapping[str, float]]


class Difference(NamedTuple):
    """A score less the baseline's, with its interval."""

    difference: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def differences(
    metric: Metric, baseline: Sequence[tuple[Any, Any]], other: Sequence[tuple[Any, Any]]
) -> dict[str, Difference]:
    """By a paired percentile bootstrap. A side has each document's target and prediction."""

    def gaps(places: Sequence[int]) -> dict[str, float]:
        first, second = (
            metric(*zip(*(side[place] for place in places), strict=True))
            for side in (baseline, other)
        )
        return {name: second[name] - first[name] for name in second if name in first}

    count, rng = len(baseline), np.random.default_rng(0)
    draws = min(max(_DOCUMENTS_DRAWN // count, _FEWEST_DRAWS), _MOST_DRAWS)
    drawn = [gaps(rng.integers(count, size=count).tolist()) for _ in range(draws)]
    ends = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    return {
        name: Difference(
            gap, *np.quantile([own[name] for own in drawn if name in own], ends).tolist()
        )
        for name, gap in gaps(range(count)).items()
    }
