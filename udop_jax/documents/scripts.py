"""Scripts that put no spaces between words: Chinese, Japanese, Thai and Lao."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int

from udop_jax.documents.geometry import Boxes

_LETTERS = (
    "\u0e01-\u0e3a\u0e40-\u0eff"  # Thai, without the baht, and Lao.
    "\u3041-\u30fa\u30fc-\u30ff\uff66-\uff9f"  # Kana.
    "\u2e80-\u2fdf\u3005-\u3007\u3200-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_HAS_LETTER = re.compile(f"[{_LETTERS}]")
_UNSPACED = re.compile(f"[{_LETTERS}\u3000-\u303f\u30fb\uff00-\uff65\uffe0-\uffef]")
_WIDEST_GAP, _WIDEST_GAP_IN_A_NUMBER = 1.0, 0.6  # In characters' sizes.


def is_unspaced(text: str) -> bool:
    """Whether any of its characters is of such a script, or is one of its wide marks."""
    return bool(_UNSPACED.search(text))


def has_unspaced_letter(text: str) -> bool:
    return bool(_HAS_LETTER.search(text))


def clusters(text: str) -> Iterator[re.Match[str]]:
    """Each character, with the accents and voicing marks that follow it."""
    return re.finditer("(?s).[\u0300-\u036f\u3099\u309a\uff9e\uff9f]*", text)


def continues(
    words: Sequence[str], boxes: Boxes, lines: Int[np.ndarray, " words"]
) -> Bool[np.ndarray, " words"]:
    """Whether each word follows the one before it on its line, with no space between them.

    OCR cuts such scripts anywhere, often at each character, and then the digits among them too.
    """
    result = np.zeros(len(words), bool)
    if len(words) < 2 or not has_unspaced_letter("".join(words)):
        return result
    sides = np.minimum(*(boxes[:, 2:] - boxes[:, :2]).T)
    sizes = np.where(
        [len(word) == 1 for word in words], (boxes[:, 2:] - boxes[:, :2]).max(1), sides
    )
    gaps = np.maximum(boxes[1:, :2] - boxes[:-1, 2:], boxes[:-1, :2] - boxes[1:, 2:]).max(axis=1)
    apart = gaps / np.maximum(sizes[1:], sizes[:-1]).clip(1e-6)
    alone = np.array([len(word) == 1 for word in words])
    # On such a page, a line of nothing but lone characters is cut up, whatever they are.
    in_script = np.isin(lines, lines[list(map(has_unspaced_letter, words))])
    in_script |= ~np.isin(lines, lines[~alone])
    for place in np.flatnonzero((lines[1:] == lines[:-1]) & (apart < _WIDEST_GAP)).tolist():
        before, word = words[place], words[place + 1]
        is_cut_up = alone[place] and alone[place + 1] and apart[place] < _WIDEST_GAP_IN_A_NUMBER
        is_joined = is_cut_up or is_unspaced(before[-1:] + word[:1])
        result[place + 1] = in_script[place] and is_joined and bool(before and word)
    return result
