"""Google Cloud Vision. Keys are in lower case, without underscores."""

from collections.abc import Iterable, Iterator
from typing import Any

from udop_jax.documents.ocr.recognised import Recognised, Word, box_around
from udop_jax.documents.scripts import is_unspaced
from udop_jax.errors import UdopError

_BREAKS = {
    1: " ",
    2: " ",
    3: "\n",
    4: "\n",
    5: "\n",
    "SPACE": " ",
    "SURE_SPACE": " ",
} | dict.fromkeys(["EOL_SURE_SPACE", "HYPHEN", "LINE_BREAK"], "\n")

_Piece = tuple[str, str, list[float]]
"""The white space before one of Vision's words, its text, and its box."""


def wrote(response: dict[str, Any]) -> bool:
    responses = response.get("responses")
    inner = isinstance(responses, list) and all(
        isinstance(own, dict) and (not own or "error" in own or "context" in own or wrote(own))
        for own in responses
    )
    return bool(responses and inner) or bool(
        {"fulltextannotation", "textannotations"} & set(response)
    )


def parse(responses: list[dict[str, Any]]) -> list[Recognised]:
    in_order = sorted(
        _innermost(responses), key=lambda r: r.get("context", {}).get("pagenumber", 0)
    )
    return [page for response in in_order for page in _pages(response)]


def _innermost(responses: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for response in responses:
        if message := response.get("error", {}).get("message"):
            raise UdopError(f"Google Vision failed: {message}")
        yield from _innermost(response["responses"]) if "responses" in response else [response]


def _pages(response: dict[str, Any]) -> Iterator[Recognised]:
    pages = response.get("fulltextannotation", {}).get("pages")
    for page in pages or ():
        words = [
            word
            for block in page.get("blocks", ())
            for paragraph in block.get("paragraphs", ())
            for word in paragraph.get("words", ())
        ]
        size = page["width"], page["height"]
        in_points = any(word["boundingbox"].get("normalizedvertices") for word in words)
        yield Recognised(_joined(_of_symbols(words, size)), size, 72 if in_points else None)
    if not pages:  # A blank page has an empty response.
        yield Recognised(_joined(_of_annotations(response.get("textannotations", []))), None)


def _box(polygon: dict[str, Any], size: tuple[float, float] = (1, 1)) -> list[float]:
    """A coordinate of 0 is left out."""
    shares = polygon.get("normalizedvertices")
    corners, (width, height) = (shares, size) if shares else (polygon["vertices"], (1, 1))
    return box_around(
        (corner.get("x", 0) * width for corner in corners),
        (corner.get("y", 0) * height for corner in corners),
    )


def _of_symbols(words: list[dict[str, Any]], size: tuple[float, float]) -> Iterator[_Piece]:
    def space(symbol: dict[str, Any], before: bool) -> str:
        found = symbol.get("property", {}).get("detectedbreak", {})
        kind = found.get("type")
        return _BREAKS.get(kind, "") if found.get("isprefix", False) == before else ""

    after = ""
    for word in words:
        symbols = word["symbols"]
        text = "".join(symbol["text"] for symbol in symbols)
        yield after + space(symbols[0], True), text, _box(word["boundingbox"], size)
        after = space(symbols[-1], False)


def _of_annotations(annotations: list[dict[str, Any]]) -> Iterator[_Piece]:
    """The first is the whole text, which alone shows the white space."""
    whole, end = annotations[0]["description"] if annotations else "", 0
    for each in annotations[1:]:
        text = each["description"]
        start = whole.find(text, end)
        yield whole[end:start] if start >= 0 else " ", text, _box(each["boundingpoly"])
        end = start + len(text) if start >= 0 else end


def _joined(pieces: Iterable[_Piece]) -> list[Word]:
    """Vision parts `1,234.50` at its punctuation. Scripts without spaces keep its words."""
    words: list[Word] = []
    line = 0
    for space, text, box in pieces:
        line += "\n" in space
        if words and not space and _touch(words[-1].box, box):
            last = words[-1]
            if not is_unspaced(last.text[-1:] + text[:1]):
                corners = [*words.pop().box, *box]
                text, box = last.text + text, box_around(corners[::2], corners[1::2])
        words.append(Word(text, box, line))
    return words


def _touch(one: Any, other: Any) -> bool:
    """Not every response marks its breaks."""
    gaps = (max(one[axis], other[axis]) - min(one[axis + 2], other[axis + 2]) for axis in (0, 1))
    return bool(max(gaps) < max(one[3] - one[1], other[3] - other[1]) / 2)
