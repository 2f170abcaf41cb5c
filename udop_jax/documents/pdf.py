"""A PDF's pages, and the words of their text layers, through PDFium."""

import ctypes
import functools
import itertools
import threading
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from udop_jax.documents.images import LazyImage
from udop_jax.documents.ocr.recognised import PIXELS_PER_INCH, Recognised, Word, box_around
from udop_jax.errors import UdopError

_OCR_PIXELS_PER_INCH = 300
_LONGEST_SIDE = 5000
_FINE = 10**6  # PDFium gives places on a page as whole numbers, so the page is made this large.
_STAMP_WORDS = 12
_HYPHEN_AT_A_LINES_END = "\x02\ufffe"

_pdfium = threading.RLock()  # It must never run in two threads, even for different files.


class PdfPage(NamedTuple):
    """`words` is None where only OCR can read the page."""

    image: LazyImage
    for_ocr: LazyImage
    words: Recognised | None


def is_pdf(content: bytes) -> bool:
    return b"%PDF-" in content[:1024]


def pages(content: bytes, most: int, with_words: bool) -> list[PdfPage]:
    if b"%%EOF" not in content[-(2**16) :]:  # PDFium would mend it, without the lost parts.
        raise UdopError("the PDF is cut short")
    with _pdfium, _opened(content) as document:
        if len(document) > most:
            raise UdopError(f"has {len(document):,} pages; the limit is {most:,}")
        return [_page(content, document, number, with_words) for number in range(len(document))]


def _opened(content: bytes) -> pdfium.PdfDocument:
    try:
        document = pdfium.PdfDocument(content)
    except pdfium.PdfiumError as error:
        locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        cause = "needs a password; save it without one" if locked else "is damaged, or has no pages"
        raise UdopError(f"the PDF {cause}") from error
    document.init_forms()
    return document


def _page(content: bytes, document: pdfium.PdfDocument, number: int, with_words: bool) -> PdfPage:
    page = document[number]
    if with_words and raw.FPDFPage_GetAnnotCount(page):
        # What was typed into a form is no part of the text layer until it is flattened.
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
        page.close()
        page = document[number]
    points = np.array(page.get_size())

    def image(per_inch: int) -> LazyImage:
        scale = min(per_inch / 72, _LONGEST_SIDE / points.max())
        width, height = np.ceil(points * scale).astype(int).tolist()
        draw = functools.partial(_rendered, content, number, scale)
        return LazyImage((width, height), draw, is_exact=False)

    words = _text_layer(page) if with_words else None
    page.close()
    return PdfPage(image(PIXELS_PER_INCH), image(_OCR_PIXELS_PER_INCH), words)


def _rendered(content: bytes, number: int, scale: float) -> Image.Image:
    with _pdfium, _opened(content) as document:
        bitmap = document[number].render(scale, rev_byteorder=True, prefer_bgrx=True)
        image: Image.Image = bitmap.to_pil().convert("RGB")
        bitmap.close()
        return image


def _text_layer(page: pdfium.PdfPage) -> Recognised | None:
    words = list(_words(page))
    text = "".join(word.text for word in words)
    # A font without a table of its characters gives control codes and private ones.
    nonsense = sum(unicodedata.category(own)[0] == "C" or own == "\ufffd" for own in text)
    if not words or nonsense > len(text) / 4 or (len(words) < _STAMP_WORDS and _is_scan(page)):
        return None
    return Recognised(words, (1, 1))


def _is_scan(page: pdfium.PdfPage) -> bool:
    """Its few words are then a scanner's stamp, and not the page's text."""
    images = (own.get_bounds() for own in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in images)
    return bool(covered > np.prod(page.get_size()) / 2)


def _words(page: pdfium.PdfPage) -> Iterator[Word]:
    """With boxes as shares of the page as it is shown: turned, and cropped."""
    origin, *axes = (np.array(_shown(page, *point)) for point in ((0, 0), (1000, 0), (0, 1000)))
    matrix = (np.array(axes) - origin) / 1000
    for line, text, boxes in _runs(page.get_textpage()):
        corners = np.reshape(boxes, (-1, 2)) @ matrix + origin
        if (abs(corners.mean(axis=0) - 0.5) < 0.5).all():
            yield Word(text, box_around(*corners.T.tolist()), line)


def _shown(page: pdfium.PdfPage, x: float, y: float) -> tuple[float, float]:
    across, down = ctypes.c_int(), ctypes.c_int()
    raw.FPDF_PageToDevice(page, 0, 0, _FINE, _FINE, 0, x, y, across, down)
    return across.value / _FINE, down.value / _FINE


def _runs(layer: pdfium.PdfTextPage) -> Iterator[tuple[int, str, list[Any]]]:
    """Each word's line, its text and its characters' boxes. PDFium infers spaces and line ends."""
    line, text, boxes = 0, "", []
    characters = (chr(raw.FPDFText_GetUnicode(layer, n)) for n in range(layer.count_chars()))
    for place, character in enumerate(itertools.chain(characters, "\n")):
        is_hyphen = character in _HYPHEN_AT_A_LINES_END
        if not character.isspace():
            text += "-" if is_hyphen else character
            boxes.append(layer.get_charbox(place, loose=True))
        if text and (character.isspace() or is_hyphen):
            # Characters beyond the first plane come as two halves.
            yield line, text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), boxes
            text, boxes = "", []
        line += character == "\n" or is_hyphen
    layer.close()
