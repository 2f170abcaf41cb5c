"""What a folder holds, listed before any page is read."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from udop_jax.documents import files
from udop_jax.documents.document import Document
from udop_jax.documents.labels import Labels
from udop_jax.documents.ocr.tesseract import DEFAULT_LANGUAGE
from udop_jax.errors import UdopError
from udop_jax.fields.field import Field
from udop_jax.fields.labelling import Entry

SPLITS = ("train", "validation", "test")
VAL_NAMES, DEV_NAMES = (
    dict(zip(("train", own, "test"), SPLITS, strict=True)) for own in ("val", "dev")
)
"""The two ways in which downloads name the splits."""


class Ocr(NamedTuple):
    """Tesseract's settings, for pages that come without words."""

    language: str = DEFAULT_LANGUAGE
    cache: Path | None = None


class Unread(NamedTuple):
    """One document, in a form that another process or machine can take and read.

    `reader` takes an `Ocr` and the `arguments`. It gives None for a file that is no document.
    """

    split: str
    name: str
    reader: Callable[..., Document | None]
    arguments: tuple[Any, ...]

    def read(self, ocr: Ocr) -> Document | None:
        document = self.reader(ocr, *self.arguments)
        return document and dataclasses.replace(document, name=self.name)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """`title` goes into prompts, and `notes` into the summary."""

    documents: Sequence[Unread]
    fields: tuple[Field, ...] = ()
    title: str | None = None
    skips_bad_files: bool = False
    notes: Sequence[str] = ()


def read_file(
    ocr: Ocr, path: Path, entry: Entry | None, words: Path | None = None
) -> Document | None:
    """A PDF, an image or an OCR file, with the labels that were given for it."""
    try:
        document = files.read(path, words, language=ocr.language, ocr_cache=ocr.cache, ocr_jobs=1)
    except files.NotOcrError:
        if entry:
            raise
        return None  # Some other JSON or XML.
    labels = entry.labels if entry else Labels()
    if entry and entry.size:
        labels = _on_the_page(labels, entry.size, document, path)
    return dataclasses.replace(document, labels=labels)


def _on_the_page(
    labels: Labels, size: tuple[float, float], document: Document, path: Path
) -> Labels:
    """Regions may have been drawn on a copy at another resolution."""
    own = document.pages[0].size
    if len(document.pages) > 1:
        raise UdopError(f"{path}: has {len(document.pages)} pages, but its boxes are for one")
    if not math.isclose(size[0] * own[1], size[1] * own[0], rel_tol=0.02):
        raise UdopError(
            f"{path}: its boxes are for a page of {size[0]:g} x {size[1]:g}, "
            f"but it has another shape, {own[0]:g} x {own[1]:g}"
        )
    scale = np.tile(np.divide(own, size), 2)
    regions = []
    for region in labels.regions or ():
        x0, y0, x1, y1 = (scale * region.box).clip(0, own * 2).tolist()
        if not (x0 < x1 and y0 < y1):
            raise UdopError(f"{path}: a box of its {region.label} lies outside the page")
        regions.append(dataclasses.replace(region, box=(x0, y0, x1, y1)))
    return dataclasses.replace(labels, regions=tuple(regions))
