"""The one TFDS feature spec in which every dataset's documents are stored."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic
import tensorflow_datasets as tfds

from udop_jax.documents.document import Document, Entity, Page
from udop_jax.documents.images import encoded
from udop_jax.documents.labels import Labels

VERSION = "1.0.0"

# Images are files' own bytes, empty for none. The words of all pages run on in one list.
FEATURES = tfds.features.FeaturesDict(
    {
        "name": tfds.features.Text(),
        "sizes": tfds.features.Tensor(shape=(None, 2), dtype=np.float64, encoding="bytes"),
        "images": tfds.features.Tensor(shape=(None,), dtype=np.object_),
        "word_counts": tfds.features.Tensor(shape=(None,), dtype=np.int64),
        "words": tfds.features.Tensor(shape=(None,), dtype=np.object_),
        "boxes": tfds.features.Tensor(shape=(None, 4), dtype=np.float64, encoding="bytes"),
        "lines": tfds.features.Tensor(shape=(None,), dtype=np.int64),
        "annotations": tfds.features.Text(),
    }
)


class _Annotations(pydantic.BaseModel):
    entities: tuple[Entity, ...]
    labels: Labels


def to_record(document: Document, image_format: str = "PNG") -> dict[str, Any]:
    """`image_format` is for the images that are not files already."""
    pages = document.pages
    annotations = {
        "entities": [vars(entity) for entity in document.entities],
        "labels": dataclasses.asdict(document.labels),
    }
    return {
        "name": document.name.encode(errors="replace"),
        "sizes": np.array([page.size for page in pages], np.float64),
        "images": np.array([encoded(page.image, image_format) for page in pages], object),
        "word_counts": np.array([len(page.words) for page in pages], np.int64),
        "words": np.array([w.encode(errors="replace") for p in pages for w in p.words], object),
        "boxes": np.concatenate([page.boxes for page in pages]),
        "lines": np.concatenate([page.lines for page in pages]).astype(np.int64),
        "annotations": json.dumps(annotations).encode(),
    }


def from_record(record: Mapping[str, Any]) -> Document:
    ends = np.cumsum(record["word_counts"])[:-1]
    per_word = (np.split(record[key], ends) for key in ("words", "boxes", "lines"))
    pages = tuple(
        Page(tuple(w.decode() for w in words), boxes, lines, tuple(size.tolist()), image or None)
        for words, boxes, lines, size, image in zip(
            *per_word, record["sizes"], record["images"], strict=True
        )
    )
    annotations = _Annotations(**json.loads(record["annotations"]))
    return Document(pages, record["name"].decode(), annotations.entities, annotations.labels)
