"""Boxes in a model's output, which may have too few numbers, or its corners swapped."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from udop_jax.text.vocabulary import Vocabulary


def boxes_in(
    tokens: Sequence[int], vocabulary: Vocabulary
) -> Iterator[tuple[Float[np.ndarray, "4"], int]]:
    """For every four location tokens in a row: the box from 0 to 1, and the place after it."""
    coordinates = enumerate(map(vocabulary.coordinate, tokens), 1)
    for is_text, group in itertools.groupby(coordinates, lambda own: own[1] is None):
        run = [] if is_text else list(group)
        for four in (run[start : start + 4] for start in range(0, len(run) - 3, 4)):
            corners = np.array([value for _, value in four], float).reshape(2, 2)
            yield np.sort(corners, axis=0).ravel(), four[-1][0]
