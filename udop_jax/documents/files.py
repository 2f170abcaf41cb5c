"""Documents in files: a page image, and its words as JSON."""

import json
import os
from pathlib import Path

import pydantic

from udop_jax.documents import cord, funsd
from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import PageImage, load_image, upright
from udop_jax.errors import UdopError, reading
from udop_jax.folders import new_file

MAX_FILE_BYTES = 512 * 2**20


class _Word(pydantic.BaseModel):
    text: str
    box: tuple[
        pydantic.FiniteFloat, pydantic.FiniteFloat, pydantic.FiniteFloat, pydantic.FiniteFloat
    ]
    line: int | None = None


class _Page(pydantic.BaseModel):
    width: float
    height: float
    words: list[_Word]


class _WordsFile(pydantic.BaseModel):
    pages: list[_Page]


def read(file: str | os.PathLike[str], ocr: str | os.PathLike[str] | None = None) -> Document:
    """Reads a JSON file of words and boxes, or a page image together with one.

    An image's words come from `ocr`, or else from the JSON file of the same name beside it.
    The JSON is either this package's `pages` format or a FUNSD or CORD annotation.
    """
    path = Path(file)
    if path.suffix.lower() == ".json":
        if ocr is not None:
            raise UdopError(f"{path}: only an image takes an OCR file")
        return _read_words(path, path.stem, None)
    if path.suffix.lower() == ".pdf":
        raise UdopError(f"{path}: PDFs are not read; give each page's image and words")
    with reading(path, "an image"):
        image, _ = load_image(_contents(path))
    if ocr is None and not path.with_suffix(".json").exists():
        raise UdopError(f"{path}: no words; give an OCR file, or put {path.stem}.json beside it")
    return _read_words(Path(ocr or path.with_suffix(".json")), path.stem, image)


def _words_json(page: Page) -> str:
    words = [
        {"text": text, "box": box, "line": line}
        for text, box, line in zip(
            page.words, page.boxes.tolist(), page.lines.tolist(), strict=True
        )
    ]
    return json.dumps({"pages": [{"width": page.size[0], "height": page.size[1], "words": words}]})


def write_page(page: Page, image_file: Path) -> None:
    """Writes the page's words as the JSON that `read` takes, and beside them its image if any."""
    with new_file(image_file.with_suffix(".json")) as words:
        words.write_text(_words_json(page))
        if page.image is not None:
            with new_file(image_file) as image:
                upright(page.image).save(image)


def _contents(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UdopError(f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return path.read_bytes()


def _read_words(path: Path, name: str, image: PageImage | None) -> Document:
    with reading(path, "a JSON file of words and boxes"):
        content = json.loads(_contents(path))
        if "form" in content:
            return funsd.parse(name, content, image or funsd.image_of(path))
        if "valid_line" in content:
            return cord.parse(name, content, image)
        try:
            pages = _WordsFile.model_validate(content).pages
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            cause = f"{place}: {first['msg']}" if place else 'expected {"pages": [...]}'
            raise ValueError(cause) from error
        if not pages or (image is not None and len(pages) > 1):
            raise UdopError(f"has {len(pages)} pages" + (" for one image" if image else ""))
        return Document(tuple(_page(page, image) for page in pages), name)


def _page(content: _Page, image: PageImage | None) -> Page:
    lines = [word.line for word in content.words if word.line is not None]
    return Page.from_words(
        [word.text for word in content.words],
        [word.box for word in content.words],
        image=image,
        size=(content.width, content.height),
        lines=lines if len(lines) == len(content.words) else None,
    )
