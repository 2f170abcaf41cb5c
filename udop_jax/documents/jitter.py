"""Augmentation: the same page, as if it had lain differently on the scanner."""

import dataclasses

import numpy as np
from PIL import Image

from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import encoded, upright


def jittered(document: Document, share: float, rng: np.random.Generator) -> Document:
    """Moves each edge of each page in or out by up to `share` of its size, cutting no word."""
    return dataclasses.replace(
        document, pages=tuple(_reframed(page, share, rng) for page in document.pages)
    )


def _reframed(page: Page, share: float, rng: np.random.Generator) -> Page:
    size = np.array(page.size)
    start, end = np.array([(0, 0), size]) + rng.uniform(-share, share, (2, 2)) * size
    start = np.vstack([start, page.boxes[:, :2]]).min(axis=0)
    end = np.vstack([end, page.boxes[:, 2:]]).max(axis=0)
    image = None
    if page.image is not None:
        old = upright(page.image)
        scale = old.size / size
        new = Image.new(old.mode, np.ceil((end - start) * scale).astype(int).tolist(), "white")
        new.paste(old, tuple(np.rint(-start * scale).astype(int).tolist()))
        image = encoded(new)
    boxes = page.boxes - np.tile(start, 2)
    return dataclasses.replace(page, boxes=boxes, size=tuple((end - start).tolist()), image=image)
