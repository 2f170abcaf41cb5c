"""Checks on word boxes, and the reading order that they imply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from udop_jax.errors import UdopError

Boxes = Float[np.ndarray, "words 4"]
"""x0, y0, x1, y1 from the top left corner."""


# OCR boxes overshoot the page now and then. Many that overshoot by far are on another scale.
_FAR_OUTSIDE = 0.05
_TOLERATED_SHARE = 0.1
_WIDEST_SPACE = 1.2  # In heights of the words beside it.


def checked_boxes(boxes: ArrayLike, count: int, size: tuple[float, float]) -> Boxes:
    """Orders and clips pixel boxes, and refuses those that do not belong to a page of this size."""
    expected = f"expected boxes of shape ({count}, 4), one x0, y0, x1, y1 for each word"
    try:
        array = np.asarray(boxes, np.float64)
    except (ValueError, TypeError) as error:
        raise UdopError(f"{expected}, but they are uneven or not numbers") from error
    if count == array.size == 0:
        return np.zeros((0, 4))
    if array.shape != (count, 4):
        raise UdopError(f"{expected}, but got shape {array.shape}")
    if not np.isfinite(array).all():
        raise UdopError("a box has a coordinate that is not a finite number")

    page = f"the {size[0]:g} x {size[1]:g} page"
    if 0 < array.max() <= 1.05 and min(size) > 16:
        raise UdopError(f"the boxes look scaled to 0-1; give them in pixels of {page}")
    if count > 1 and (array[:, 2:] < array[:, :2]).all(axis=1).mean() > 0.5:
        raise UdopError("the boxes look like x, y, width, height; give x0, y0, x1, y1")
    limits = np.tile(size, 2)
    clipped = array.round(6).clip(0, limits)  # Or scaled boxes print as 60.160000000000004.
    if (abs(array - clipped) > _FAR_OUTSIDE * limits).any(axis=1).mean() > _TOLERATED_SHARE:
        likely = "0-1000 or to a larger image" if array.max() <= 1000 else "a larger image"
        raise UdopError(f"the boxes lie outside {page} and look scaled to {likely}; give pixels")
    return np.sort(clipped.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def centres_of[Array: Any](boxes: Array) -> Array:
    """x and y, from any array whose last axis is a box."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def union(boxes: Boxes) -> tuple[float, float, float, float]:
    (x0, y0), (x1, y1) = boxes[:, :2].min(axis=0).tolist(), boxes[:, 2:].max(axis=0).tolist()
    return x0, y0, x1, y1


def overlaps(boxes: Boxes, other: ArrayLike) -> Float[np.ndarray, " words"]:
    """Each box's intersection with the other, over their union."""
    start, end = np.reshape(other, (2, 2))
    shared = (np.minimum(boxes[:, 2:], end) - np.maximum(boxes[:, :2], start)).clip(0).prod(axis=1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (end - start).prod()
    return shared / (areas - shared).clip(1e-9)


def find_lines(boxes: Boxes) -> Int[np.ndarray, " words"]:
    """Numbers each word's line, from the top.

    Lines grow from left to right, each word joining the line whose last word is level with it,
    so a line is followed across a skewed scan.
    """
    centres, heights = (boxes[:, 1] + boxes[:, 3]) / 2, boxes[:, 3] - boxes[:, 1]
    lines = np.zeros(len(boxes), int)
    last_words, count = np.zeros(len(boxes), int), 0
    for word in np.lexsort(boxes.T[::-1]):
        ends = last_words[:count]
        rise = abs(centres[ends] - centres[word])
        level = np.flatnonzero(rise <= (heights[ends] + heights[word]) / 4)
        lines[word] = level[rise[level].argmin()] if level.size else count
        last_words[lines[word]] = word
        count += not level.size
    line_centres = np.bincount(lines, centres) / np.bincount(lines)
    return line_centres.argsort(kind="stable").argsort()[lines]


def find_segments(boxes: Boxes) -> Int[np.ndarray, " words"]:
    """Numbers lines as OCR has them: a wide gap, as between two cells of a row, starts another."""
    rows = find_lines(boxes)
    order = np.lexsort((boxes[:, 0], rows))
    own, heights = boxes[order], (boxes[:, 3] - boxes[:, 1])[order]
    is_apart = own[1:, 0] - own[:-1, 2] > _WIDEST_SPACE * np.maximum(heights[1:], heights[:-1])
    numbers = np.zeros(len(boxes), int)
    numbers[order[1:]] = np.cumsum(is_apart | (np.diff(rows[order]) > 0))
    return numbers


def reading_order(words: Sequence[str], boxes: Boxes) -> list[int]:
    """Word indices line by line, left to right, whatever order they came in."""
    keys = list(zip(find_lines(boxes).tolist(), boxes.tolist(), words, strict=True))
    return sorted(range(len(words)), key=keys.__getitem__)
