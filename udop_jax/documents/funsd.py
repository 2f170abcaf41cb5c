"""FUNSD: scanned forms, labelled by Jaume, Ekenel and Thiran (2019)."""

import json
from pathlib import Path
from typing import Any

from udop_jax.documents.annotated import Group, Word, annotated_document
from udop_jax.documents.document import Document
from udop_jax.documents.images import ImageSource
from udop_jax.errors import reading

SPLITS = {"train": "training_data/annotations", "test": "testing_data/annotations"}


def parse(
    name: str,
    content: dict[str, Any],
    image: ImageSource | None,
    size: tuple[float, float] | None = None,
) -> Document:
    groups = (
        Group(
            None if entity["label"].lower() == "other" else entity["label"].lower(),
            [Word(word["text"], word["box"]) for word in entity["words"]],
        )
        for entity in content["form"]
    )
    return annotated_document(name, groups, image=image, size=size)


def image_of(annotation: Path) -> Path:
    return annotation.absolute().parent.parent / "images" / f"{annotation.stem}.png"


def read(path: Path) -> Document:
    """The form that an annotation file describes."""
    with reading(path, "a FUNSD annotation"):
        return parse(path.stem, json.loads(path.read_bytes()), image_of(path))
