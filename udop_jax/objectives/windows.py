"""Cuts a page that is too long for one example into runs of whole words."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

OVERLAP = 0.25
"""The share of a window that the next one repeats when a model is asked about a page."""


def windows(
    costs: Int[np.ndarray, "words limits"], limits: Sequence[int], overlap: float = 0.0
) -> list[range]:
    """The longest runs of words whose costs stay within every limit, covering all words.

    With overlap, the last window reaches back as far as fits, for the context. A page without
    words has one empty window. Each word must fit the limits alone.
    """
    count = len(costs)
    totals = np.cumsum(np.vstack([np.zeros(len(limits), int), costs]), axis=0).T
    budgets = list(zip(totals, limits, strict=True))
    result: list[range] = []
    start = 0
    while True:
        stop = min(int(t.searchsorted(t[start] + limit, "right")) - 1 for t, limit in budgets)
        if stop == count:
            if overlap:
                start = max(int(t.searchsorted(t[count] - limit)) for t, limit in budgets)
            return [*result, range(start, count)]
        assert stop > start, "a word exceeds a limit alone"
        if not result or stop > result[-1].stop:
            result.append(range(start, stop))
        start = stop - int((stop - start) * overlap)
