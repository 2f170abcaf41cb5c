"""Scripts that put no spaces between words: Chinese, Japanese, Thai and Lao."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from udop_jax.documents.geometry import Boxes

_UNSPACED = re.compile("[\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef]")
_WIDEST_GAP, _WIDEST_GAP_IN_A_NUMBER = 1.0, 0.6  # In characters' sizes.


def is_unspaced(text: str) -> bool:
    """Whether any of its characters is of such a script."""
    return bool(_UNSPACED.search(text))


def continues(
    words: Sequence[str], boxes: Boxes, lines: Int[np.ndarray, " words"]
) -> Bool[np.ndarray, " words"]:
    """Whether each word follows the one before it on its line, with no space between them.

    OCR cuts such scripts anywhere, often at each character, and then the digits among them too.
    """
    result = np.zeros(len(words), bool)
    if len(words) < 2 or not is_unspaced("".join(words)):
        return result
    sides = np.minimum(*(boxes[:, 2:] - boxes[:, :2]).T)
    sizes = np.where(
        [len(word) == 1 for word in words], (boxes[:, 2:] - boxes[:, :2]).max(1), sides
    )
    gaps = np.maximum(boxes[1:, :2] - boxes[:-1, 2:], boxes[:-1, :2] - boxes[1:, 2:]).max(axis=1)
    apart = gaps / np.maximum(sizes[1:], sizes[:-1]).clip(1e-6)
    for place in np.flatnonzero((lines[1:] == lines[:-1]) & (apart < _WIDEST_GAP)).tolist():
        before, word = words[place], words[place + 1]
        is_cut_up = len(before) == len(word) == 1 and apart[place] < _WIDEST_GAP_IN_A_NUMBER
        result[place + 1] = bool(before and word) and (
            is_cut_up or is_unspaced(before[-1] + word[0])
        )
    return result
