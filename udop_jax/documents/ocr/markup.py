"""hOCR and ALTO."""

import re
from collections.abc import Iterator
from typing import Any

from lxml import etree, html

from udop_jax.documents.ocr.recognised import Recognised, Word
from udop_jax.errors import UdopError

_LINES = {"ocr_line", "ocrx_line", "ocr_header", "ocr_caption", "ocr_textfloat"}
_PER_INCH = {"pixel": None, "mm10": 254, "inch1200": 1200}


def html_root(text: str) -> Any:
    try:
        return html.document_fromstring(text.encode(), html.HTMLParser(encoding="utf-8"))
    except etree.ParserError as error:
        raise UdopError("has no HTML in it") from error


def parse_hocr(text: str) -> list[Recognised]:
    if not re.search(r"</html\s*>|</body\s*>", text, re.IGNORECASE) and "<html" in text:
        raise UdopError("is cut short")  # An HTML parser would close the open tags.
    pages = []
    for page in html_root(text).find_class("ocr_page"):
        size = _bbox(page)[2:] if "bbox" in page.get("title", "") else None
        pages.append(Recognised(list(_hocr_words(page)), size))
    return pages


def _bbox(element: Any) -> Any:
    found = re.search(r"\bbbox" + r"\s+(-?[\d.]+)" * 4, element.get("title", ""))
    if not found:
        raise UdopError(f"the element in line {element.sourceline} has no bbox")
    return tuple(map(float, found.groups()))


def _hocr_words(page: Any) -> Iterator[Word]:
    words = page.find_class("ocrx_word")
    if not words and page.text_content().strip():
        raise UdopError("has text but no ocrx_word, so its words have no boxes")
    for word in words:
        lines = (own for own in word.iterancestors() if _LINES.intersection(own.classes))
        # Where each character has an element, white space between them is only indentation.
        parts = (
            map(str.strip, word.itertext()) if word.find_class("ocrx_cinfo") else word.itertext()
        )
        yield Word("".join(parts), _bbox(word), next(lines, word))


def parse_alto(content: bytes) -> list[Recognised]:
    try:
        root = etree.fromstring(content, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise ValueError(error.msg) from error
    per_inch = _PER_INCH[root.findtext(".//{*}MeasurementUnit", "mm10").strip().lower()]
    return [
        Recognised(
            [_alto_word(word) for word in page.iter("{*}String")],
            (float(page.get("WIDTH")), float(page.get("HEIGHT"))) if page.get("WIDTH") else None,
            per_inch,
        )
        for page in root.iter("{*}Page")
    ]


def _alto_word(word: Any) -> Word:
    x, y, width, height = (float(word.attrib[name]) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
    return Word(word.attrib["CONTENT"], (x, y, x + width, y + height), word.getparent())
