"""CORD: photographed receipts, labelled by Park et al. at NAVER Clova (2019)."""

import json
from pathlib import Path
from typing import Any

from udop_jax.documents.annotated import Group, Word, annotated_document
from udop_jax.documents.document import Document
from udop_jax.documents.images import ImageSource
from udop_jax.documents.ocr.recognised import box_around
from udop_jax.errors import reading

SPLITS = {"train": "train/json", "validation": "dev/json", "test": "test/json"}


def _quad_box(quad: dict[str, float]) -> list[float]:
    xs, ys = ([quad[f"{axis}{corner}"] for corner in "1234"] for axis in "xy")
    return box_around(xs, ys)


def parse(name: str, content: dict[str, Any], image: ImageSource | None) -> Document:
    groups = (
        Group(
            line["category"].replace(".sub.", ".sub_"),  # Version 2 respelt version 1's names.
            [Word(word["text"], _quad_box(word["quad"])) for word in line["words"]],
        )
        for line in content["valid_line"]
    )
    size = content["meta"]["image_size"]
    return annotated_document(name, groups, image=image, size=(size["width"], size["height"]))


def read(path: Path) -> Document:
    """The receipt that an annotation file describes, with its image if `../image` exists."""
    with reading(path, "a CORD annotation"):
        images = path.parent.parent / "image"
        image = images / f"{path.stem}.png" if images.is_dir() else None
        return parse(path.stem, json.loads(path.read_bytes()), image)
