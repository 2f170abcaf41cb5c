"""What happens to pages on their way into training: augmentation, and scaling."""

import dataclasses

import numpy as np
from PIL import Image

from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import encoded, square, upright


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

    def __call__(self, document: Document, rng: np.random.Generator) -> Document:
        return dataclasses.replace(
            document, pages=tuple(self._page(p, rng) for p in document.pages)
        )

    def _page(self, page: Page, rng: np.random.Generator) -> Page:
        if self.image_size is None:
            page = dataclasses.replace(page, image=None)
        if self.jitter:
            page = jittered(page, self.jitter, rng)
        if self.image_size is None or page.image is None:
            return page
        return dataclasses.replace(page, image=encoded(square(page.image, self.image_size)))


def jittered(page: Page, share: float, rng: np.random.Generator) -> Page:
    size = np.array(page.size)
    start, end = np.array([(0, 0), size]) + rng.uniform(-share, share, (2, 2)) * size
    start = np.vstack([start, page.boxes[:, :2]]).min(axis=0)
    end = np.vstack([end, page.boxes[:, 2:]]).max(axis=0)
    image = None
    if page.image is not None:
        old = upright(page.image)
        scale = old.size / size
        image = Image.new(old.mode, np.ceil((end - start) * scale).astype(int).tolist(), "white")
        image.paste(old, tuple(np.rint(-start * scale).astype(int).tolist()))
    boxes = page.boxes - np.tile(start, 2)
    return dataclasses.replace(page, boxes=boxes, size=tuple((end - start).tolist()), image=image)
