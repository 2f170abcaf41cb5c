"""Each page's image alone, for an image tokenizer to learn from."""

import dataclasses
from typing import ClassVar

import numpy as np

from udop_jax.documents.document import Document
from udop_jax.objectives.example import EMPTY_ARRAYS, Example


@dataclasses.dataclass(frozen=True)
class PageImages:
    kind: ClassVar[str] = "images"
    prompt: ClassVar[str] = ""
    needs_images: ClassVar[bool] = True

    def __call__(self, document: Document, *_: object) -> list[Example]:
        """SeqIO wants every example to have a token."""
        token, box = np.zeros(1, np.int32), np.zeros((1, 4), np.float32)
        return [
            Example(token, box, EMPTY_ARRAYS["targets"], page.image, number)
            for number, page in enumerate(document.pages)
            if page.image is not None
        ]
