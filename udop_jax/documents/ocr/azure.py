"""Azure's Read API, Form Recognizer and Document Intelligence. Keys are as for Google Vision."""

import bisect
from collections.abc import Iterator
from typing import Any

from udop_jax.documents.ocr.recognised import Recognised, Word, box_around, lists
from udop_jax.errors import UdopError


def wrote(response: dict[str, Any]) -> bool:
    is_job = {"status", "createddatetime"} <= set(response)
    return (
        is_job
        or bool({"analyzeresult", "readresults", "recognitionresults"} & set(response))
        or lists(response, "pages", "unit")
    )


def parse(responses: list[dict[str, Any]]) -> list[Recognised]:
    pages = []
    for response in responses:
        if response.get("status", "succeeded").lower() != "succeeded":
            raise UdopError(f"Azure's analysis has the status {response['status']}")
        result = response.get("analyzeresult", response)
        for page in (
            result.get("readresults") or result.get("recognitionresults") or result["pages"]
        ):
            words = _by_spans(page) if "words" in page else _by_lines(page)
            per_inch = 1 if page["unit"] == "inch" else None
            pages.append(Recognised(list(words), (page["width"], page["height"]), per_inch))
    return pages


def _by_lines(page: dict[str, Any]) -> Iterator[Word]:
    for number, line in enumerate(page.get("lines", ())):
        yield from (Word(word["text"], _box(word["boundingbox"]), number) for word in line["words"])


def _by_spans(page: dict[str, Any]) -> Iterator[Word]:
    """A line names stretches of the whole text, not its words."""
    spans = sorted(
        (span["offset"], span["offset"] + span["length"], number)
        for number, line in enumerate(page.get("lines") or ())
        for span in line["spans"]
    )
    for word in page["words"]:
        offset = word["span"]["offset"]
        place = bisect.bisect(spans, offset, key=lambda span: span[0]) - 1
        line = spans[place][2] if place >= 0 and offset < spans[place][1] else ("alone", offset)
        yield Word(word["content"], _box(word.get("polygon") or word["boundingbox"]), line)


def _box(polygon: list[Any]) -> list[float]:
    if isinstance(polygon[0], dict):
        return box_around((point["x"] for point in polygon), (point["y"] for point in polygon))
    return box_around(polygon[::2], polygon[1::2])
