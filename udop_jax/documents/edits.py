"""What an edit does to a page's words, and which regions must then be drawn anew."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from udop_jax.documents import geometry, glyphs
from udop_jax.documents.document import Page
from udop_jax.errors import UdopError, unknown

_SHRINKING = (1.0, 0.9, 0.8, 0.7, 0.6)
_ANY_SHRINKING = tuple(0.9**n for n in range(40))
_BASELINE = 0.8  # Down a word's box.

# Boxes of neighbouring words often overlap a little. A word is hit if more of it than this is.
_GRAZED_SHARE = 0.2


@dataclasses.dataclass(frozen=True)
class Edit:
    """Puts `text` in place of whatever words are in a region. No text removes them.

    Attributes:
        region: x0, y0, x1, y1 in pixels; or words that follow one another once on the page.
        only_adds: Refuses a region that has words in it.
    """

    region: Sequence[float] | str
    text: str = ""
    only_adds: bool = False


class Change(NamedTuple):
    """The page with its new words and still its old image, and where the two disagree."""

    page: Page
    regions: geometry.Boxes


def edited(page: Page, edits: Sequence[Edit]) -> Change:
    """Applies the edits in turn."""
    regions = np.zeros((0, 4))
    for edit in edits:
        page, own = _applied(page, edit)
        regions = np.vstack([regions, own])
    return Change(page, regions)


def _applied(page: Page, edit: Edit) -> Change:
    if not isinstance(edit, Edit):
        raise UdopError(f"expected Edit(region, text), not {edit!r}")
    if not isinstance(edit.text, str):
        raise UdopError(f"an edit's text must be a string, not {edit.text!r}")
    words = edit.text.split()
    if isinstance(edit.region, str):
        old = _find(page, edit.region)
        if words and _wraps_around_others(page, old):
            raise UdopError(f"'{edit.region}' runs over a line's end; edit it line by line")
        boxes = _typeset(words, _room(page, old), page, old)
        blocks = [np.vstack([page.boxes[old], boxes])] if words else page.boxes[old, None]
        regions = np.array([_around(block) for block in blocks])
    else:
        regions = _checked(edit.region, page)[None]
        old = _covered(page, regions[0])
        boxes = _typeset(words, regions[0], page, old)
    if edit.only_adds and len(old):
        raise UdopError(f"cannot add '{edit.text}': '{page.words[old[0]]}' is in the way")
    return Change(_spliced(page, old, words, boxes), regions)


def moved(page: Page, boxes: ArrayLike) -> Change:
    """`boxes` has the new box of each of the page's words."""
    new = geometry.checked_boxes(boxes, len(page.words), page.size)
    changed = ~np.isclose(new, page.boxes, rtol=0, atol=1e-3).all(axis=1)
    rearranged = dataclasses.replace(page, boxes=new, lines=geometry.find_lines(new))
    wanted = np.asarray(boxes, float).reshape(new.shape)
    off_page = ((wanted < -1) | (wanted > np.tile(page.size, 2) + 1)).any(axis=1)
    for word in np.flatnonzero(changed):
        text = page.words[word]
        if off_page[word]:
            raise UdopError(f"the new box of '{text}' runs off the page")
        for other in np.setdiff1d(
            _hit(rearranged, new[word]), [word, *_hit(page, page.boxes[word])]
        ):
            raise UdopError(f"the new box of '{text}' covers '{page.words[other]}'")
    return Change(rearranged, np.vstack([page.boxes[changed], new[changed]]))


def _checked(region: Sequence[float], page: Page) -> np.ndarray:
    try:
        x0, y0, x1, y1 = map(float, region)
    except (TypeError, ValueError) as error:
        raise UdopError(f"a region is x0, y0, x1, y1 or one string, not {region!r}") from error
    if not (0 <= x0 <= x1 - 1 <= page.size[0] - 1 and 0 <= y0 <= y1 - 1 <= page.size[1] - 1):
        raise UdopError(
            f"the region {_shown(np.array([x0, y0, x1, y1]))} is not x0,y0,x1,y1 in pixels "
            f"within the {page.size[0]:g} x {page.size[1]:g} page"
        )
    return np.array([x0, y0, x1, y1])


def _shown(box: np.ndarray) -> str:
    return ",".join(f"{value:g}" for value in box)


def _around(boxes: geometry.Boxes) -> np.ndarray:
    return np.concatenate([np.floor(boxes[:, :2].min(axis=0)), np.ceil(boxes[:, 2:].max(axis=0))])


def _find(page: Page, text: str) -> np.ndarray:
    wanted = tuple(text.split())
    if not wanted:
        raise UdopError("an edit's region is empty; give a box, or words that are on the page")
    runs = [page.words[n : n + len(wanted)] for n in range(len(page.words) - len(wanted) + 1)]
    found = [np.arange(n, n + len(wanted)) for n, run in enumerate(runs) if run == wanted]
    if not found and re.fullmatch(r"[\d. ]+(,[\d. ]+){2,}", text):
        raise UdopError(f"'{text}' is neither on the page nor a box of four numbers")
    if not found:
        raise unknown("words to edit:", text, map(" ".join, runs))
    if len(found) > 1:
        places = " or ".join(_shown(_around(page.boxes[own])) for own in found[:3])
        raise UdopError(f"'{text}' is on the page {len(found)} times; give a box, such as {places}")
    return found[0]


def _room(page: Page, words: np.ndarray) -> np.ndarray:
    """The words' box, and the free space to its right."""
    x0, y0, x1, y1 = _around(page.boxes[words])
    others = np.delete(page.boxes, words, axis=0)
    middles = (others[:, 1] + others[:, 3]) / 2
    ahead = others[(y0 < middles) & (middles < y1) & (others[:, 2] > x1), 0]
    gap = glyphs.SPACE * np.ptp(page.boxes[words[0], 1::2]) / glyphs.LINE_HEIGHT
    return np.array([x0, y0, max(x1, ahead.min(initial=page.size[0]) - gap), y1])


def _hit(page: Page, region: np.ndarray) -> np.ndarray:
    sides = (page.boxes[:, 2:] - page.boxes[:, :2]).clip(1e-6)
    inside = np.minimum(page.boxes[:, 2:], region[2:]) - np.maximum(page.boxes[:, :2], region[:2])
    return np.flatnonzero((inside.clip(0) / sides).prod(axis=1) > _GRAZED_SHARE)


def _wraps_around_others(page: Page, words: np.ndarray) -> bool:
    others = np.setdiff1d(_hit(page, _around(page.boxes[words])), words)
    return len(others) > 0 and geometry.find_lines(page.boxes[words]).max() > 0


def _covered(page: Page, region: np.ndarray) -> np.ndarray:
    """The words that are hit must be whole in the region, to a pixel, or their ends would stay."""
    words = _hit(page, region)
    for word in words:
        if ((page.boxes[word] - region) * [-1, -1, 1, 1] > 1).any():
            raise UdopError(
                f"the region {_shown(region)} cuts through '{page.words[word]}', "
                f"which is at {_shown(_around(page.boxes[[word]]))}"
            )
    return words


def _typeset(words: list[str], region: np.ndarray, page: Page, old: np.ndarray) -> geometry.Boxes:
    """In the size of the old words, or else of the page's, or else as large as fits."""
    if not words:
        return np.zeros((0, 4))
    models = old if len(old) else np.arange(len(page.words))
    height, em_per_height = region[3] - region[1], 1 / glyphs.LINE_HEIGHT
    if len(models):
        widths, heights = (page.boxes[models, 2:] - page.boxes[models, :2]).clip(1).T
        ems = np.array([glyphs.text_width(page.words[word] or "n") for word in models])
        height = min(height, np.median(heights))
        em_per_height = np.median(widths / ems) / np.median(heights)
    for share in _SHRINKING if len(models) else _ANY_SHRINKING:
        starts = [region[:2]]
        if len(old):
            drop = np.array([0, _BASELINE * (1 - share) * height])
            starts.insert(0, page.boxes[old, :2].min(axis=0).clip(region[:2]) + drop)
        for start in starts:
            boxes = _flowed(words, start, region[2], share * height, share * height * em_per_height)
            if (boxes[:, 2:] <= region[2:] + 1e-6).all():
                return boxes
    raise UdopError(f"'{' '.join(words)}' does not fit in {_shown(region)}; give a larger region")


def _flowed(
    words: list[str], start: np.ndarray, right: float, height: float, em: float
) -> geometry.Boxes:
    x, y = start
    boxes: list[tuple[float, ...]] = []
    for word in words:
        width = glyphs.text_width(word) * em
        if boxes and x + width > right and not math.isclose(x + width, right):
            x, y = start[0], y + height * 1.2
        boxes.append((x, y, x + width, y + height))
        x += width + glyphs.SPACE * em
    return np.array(boxes)


def _spliced(page: Page, old: np.ndarray, words: list[str], boxes: geometry.Boxes) -> Page:
    """The new words go where the old ones were, or else after the word that is read before them."""
    place = int(old[0]) if len(old) else 0
    if words and not len(old):
        order = geometry.reading_order([*page.words, words[0]], np.vstack([page.boxes, boxes[0]]))
        place = [-1, *order][order.index(len(page.words))] + 1
    kept = np.delete(np.arange(len(page.words)), old)
    texts = [page.words[word] for word in kept]
    texts[place:place] = words
    new = np.insert(page.boxes[kept], place, boxes, axis=0)
    return dataclasses.replace(page, words=tuple(texts), boxes=new, lines=geometry.find_lines(new))
