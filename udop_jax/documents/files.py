"""Documents in files: a page image, and its words as JSON."""

import json
import os
from pathlib import Path
from typing import Any

from udop_jax.documents import cord, funsd
from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import PageImage, load_image, upright
from udop_jax.errors import UdopError, reading

MAX_FILE_BYTES = 512 * 2**20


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
    with reading(path, "an image"):
        image, _ = load_image(_contents(path))
    if ocr is None and not path.with_suffix(".json").exists():
        raise UdopError(f"{path}: no words; give an OCR file, or put {path.stem}.json beside it")
    return _read_words(Path(ocr or path.with_suffix(".json")), path.stem, image)


def write_page(page: Page, image_file: Path) -> None:
    """Writes the page's words as JSON, and beside them its image if it has one."""
    words = [
        {"text": text, "box": box, "line": line}
        for text, box, line in zip(
            page.words, page.boxes.tolist(), page.lines.tolist(), strict=True
        )
    ]
    content = {"pages": [{"width": page.size[0], "height": page.size[1], "words": words}]}
    image_file.with_suffix(".json").write_text(json.dumps(content))
    if page.image is not None:
        upright(page.image).save(image_file)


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
        pages = content["pages"]
        if not pages or (image is not None and len(pages) > 1):
            raise UdopError(f"has {len(pages)} pages" + (" for one image" if image else ""))
        return Document(tuple(_page(page, image) for page in pages), name)


def _page(content: dict[str, Any], image: PageImage | None) -> Page:
    words = content["words"]
    return Page.from_words(
        [word["text"] for word in words],
        [word["box"] for word in words],
        image=image,
        size=(content["width"], content["height"]),
        lines=[word["line"] for word in words] if all("line" in word for word in words) else None,
    )
