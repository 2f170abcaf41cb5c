"""Documents in files: PDFs and images, with words from supplied OCR, a text layer or Tesseract."""

import contextlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

from udop_jax.documents import cord, funsd, images, pdf
from udop_jax.documents import ocr as formats
from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import PageImage, upright
from udop_jax.documents.ocr import own, tesseract
from udop_jax.documents.ocr.recognised import Recognised
from udop_jax.errors import UdopError, reading
from udop_jax.folders import check_local, new_file

MAX_FILE_BYTES = 512 * 2**20
MAX_PAGES = 10_000


class NotOcrError(UdopError):
    """A sound JSON, XML or text file of some other kind."""


def read(
    file: str | os.PathLike[str],
    ocr: str | os.PathLike[str] | None = None,
    *,
    language: str = tesseract.DEFAULT_LANGUAGE,
    ocr_cache: Path | None = None,
    ocr_jobs: int | None = None,
) -> Document:
    """Reads a PDF, an image or a multi-page TIFF, or an OCR file alone.

    The words come from `ocr`, or else from an OCR file of the same name beside the file, or else
    from a PDF's text layer, or else from Tesseract, in its `language`. That takes `ocr_jobs` pages
    at a time, by default one for each core, and keeps its results in `ocr_cache`. A PDF's or a
    TIFF's pages are drawn only when their pixels are needed.
    """
    path = Path(file)
    if path.suffix.lower() in formats.SUFFIXES:
        if ocr is not None:
            raise UdopError(f"{path}: only a PDF or an image takes an OCR file")
        return cast(Document, _with_words(path, path.stem, None, required=True))
    with reading(path, "a PDF or an image"):
        content = contents(path)
        is_pdf, shown = pdf.is_pdf(content), _page_images(content, path)
    for source in [Path(ocr)] if ocr is not None else formats.beside(path):
        if found := _with_words(source, path.stem, shown, ocr is not None, not is_pdf):
            return found

    def page(number: int) -> Page:
        _, sharp, words = pdf_pages[number] if is_pdf else (None, shown[number], None)
        with _on_page(number, len(shown)):
            found = words or tesseract.recognise(upright(sharp), language, ocr_cache)
            return found.page(shown[number])

    with reading(path, "a PDF or an image"), ThreadPoolExecutor(ocr_jobs or cores()) as pool:
        pdf_pages = pdf.pages(content, MAX_PAGES, with_words=True) if is_pdf else []
        return Document(tuple(pool.map(page, range(len(shown)))), path.stem)


def page_images(path: Path) -> list[PageImage]:
    """Of a PDF or an image file, without any words."""
    with reading(path, "a PDF or an image"):
        return _page_images(contents(path), path)


def _page_images(content: bytes, path: Path) -> list[PageImage]:
    if pdf.is_pdf(content):
        return [page.image for page in pdf.pages(content, MAX_PAGES, with_words=False)]
    if path.suffix.lower() == ".pdf":
        raise UdopError("not a PDF, despite its name")
    return images.frames(content, MAX_PAGES)


def cores() -> int:
    """Those that this process may use."""
    return os.process_cpu_count() or 1


def write_page(page: Page, image_file: Path) -> None:
    """Writes the page's words as the JSON that `read` takes, and beside them its image if any."""
    with new_file(image_file.with_suffix(".json")) as words:
        words.write_text(own.as_json([page]))
        if page.image is not None:
            with new_file(image_file) as image:
                upright(page.image).save(image)


def contents(path: Path) -> bytes:
    check_local(path)
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise UdopError(f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    if not size:
        raise UdopError("the file is empty")
    return path.read_bytes()


def _on_page(number: int, count: int) -> contextlib.AbstractContextManager[None]:
    return reading(f"page {number + 1}", "readable") if count > 1 else contextlib.nullcontext()


def _with_words(
    source: Path,
    name: str,
    shown: Sequence[PageImage] | None,
    required: bool,
    has_own_pixels: bool = True,
) -> Document | None:
    """None if the source is no OCR file, and is not `required` to be one."""
    with reading(source, "an OCR file"):
        content = contents(source)
        found = formats.parse(content, source.suffix.lower())
        if found is not None:
            return Document(_pages(found, shown, has_own_pixels), name)
        document = _annotation(source, name, content, shown)
    if document is None and required:
        raise NotOcrError(f"{source}: not an OCR file: expected {formats.FORMATS}")
    return document


def _pages(
    found: list[Recognised], shown: Sequence[PageImage] | None, has_own_pixels: bool
) -> tuple[Page, ...]:
    if not 1 <= len(found) <= MAX_PAGES or (shown and len(found) != len(shown)):
        wanted = f"the document has {len(shown)}" if shown else f"from 1 to {MAX_PAGES:,} are read"
        raise UdopError(f"has {len(found):,} page{'s' * (len(found) != 1)}, but {wanted}")
    pages = []
    for number, each in enumerate(found):
        with _on_page(number, len(found)):
            pages.append(each.page(shown[number] if shown else None, has_own_pixels))
    return tuple(pages)


def _annotation(
    path: Path, name: str, content: bytes, shown: Sequence[PageImage] | None
) -> Document | None:
    """FUNSD's and CORD's files have words too."""
    parsed = json.loads(content) if path.suffix.lower() == ".json" else None
    if not isinstance(parsed, dict) or len(shown or ()) > 1:
        return None
    image = shown[0] if shown else None
    if isinstance(parsed.get("form"), list):
        return funsd.parse(name, parsed, image or funsd.image_of(path))
    return cord.parse(name, parsed, image) if "valid_line" in parsed else None
