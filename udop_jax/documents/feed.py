"""What happens to pages on their way into training: augmentation, and scaling."""

import dataclasses
from collections.abc import Callable

import numpy as np
from PIL import Image

from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import PageImage, encoded, square, upright

_COMPRESSED_FROM = 512  # Pixels. Steps are then slow enough to hide it, and the images large.


@dataclasses.dataclass(frozen=True)
class Feed:
    """Scaling early keeps full-size photos out of shuffle buffers, and so out of checkpoints.

    Attributes:
        image_size: The side that images are stretched to. None drops them.
        jitter: Each edge of a page moves in or out by up to this share of its size, as if it had
            lain differently on the scanner. No word is cut.
    """

    image_size: int | None
    jitter: float = 0.0

    @property
    def image_bytes(self) -> int:
        """Of a page that has been fed, roughly. A PNG of one has about half a byte a pixel."""
        size = self.image_size or 1
        return size**2 // 2 if size >= _COMPRESSED_FROM else 3 * size**2

    def __call__(self, document: Document, rng: np.random.Generator) -> Document:
        if self.image_size is None:
            document = _with_images(document, lambda _: None)
        if self.jitter:
            document = jittered(document, self.jitter, rng)
        if size := self.image_size:
            form = "PNG" if size >= _COMPRESSED_FROM else "BMP"
            document = _with_images(document, lambda image: encoded(square(image, size), form))
        return document


def _with_images(document: Document, change: Callable[[PageImage], PageImage | None]) -> Document:
    pages = (
        page if page.image is None else dataclasses.replace(page, image=change(page.image))
        for page in document.pages
    )
    return dataclasses.replace(document, pages=tuple(pages))


def jittered(document: Document, share: float, rng: np.random.Generator) -> Document:
    edges = [_edges(page, share, rng) for page in document.pages]
    pages = tuple(_cropped(page, *own) for page, own in zip(document.pages, edges, strict=True))
    if not document.labels.regions:
        return dataclasses.replace(document, pages=pages)
    regions = []
    for region in document.labels.regions:
        start, end = edges[region.page]
        x0, y0, x1, y1 = (np.reshape(region.box, (2, 2)).clip(start, end) - start).ravel().tolist()
        regions.append(dataclasses.replace(region, box=(x0, y0, x1, y1)))
    labels = dataclasses.replace(document.labels, regions=tuple(regions))
    return dataclasses.replace(document, pages=pages, labels=labels)


def _edges(page: Page, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    start, end = np.array([(0, 0), page.size]) + rng.uniform(-share, share, (2, 2)) * page.size
    starts, ends = np.vstack([start, page.boxes[:, :2]]), np.vstack([end, page.boxes[:, 2:]])
    return starts.min(axis=0), ends.max(axis=0)


def _cropped(page: Page, start: np.ndarray, end: np.ndarray) -> Page:
    image = None
    if page.image is not None:
        old = upright(page.image)
        scale = np.divide(old.size, page.size)
        image = Image.new(old.mode, np.ceil((end - start) * scale).astype(int).tolist(), "white")
        image.paste(old, tuple(np.rint(-start * scale).astype(int).tolist()))
    boxes = page.boxes - np.tile(start, 2)
    return dataclasses.replace(page, boxes=boxes, size=tuple((end - start).tolist()), image=image)
