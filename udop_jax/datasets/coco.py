"""Boxes in COCO's JSON: a user's own, and PubLayNet's, labelled by Zhong et al. at IBM (2019)."""

import collections
import json
from pathlib import Path
from typing import Any

import numpy as np

from udop_jax.datasets.corpus import Corpus, Unread, read_file
from udop_jax.documents.labels import Labels, Region
from udop_jax.errors import UdopError, reading
from udop_jax.fields.labelling import Entry, LabelFile

_SPLITS = {"train": "train", "val": "validation", "test": "test", "samples": "train"}
_START = 2**12


def is_coco(path: Path) -> bool:
    """Any other label file in JSON is a list, or has a `file` in its first object."""
    if path.suffix.lower() != ".json":
        return False
    with reading(path, "a label file"):
        content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")
    return not text[:_START].lstrip().startswith("[") and '"categories"' in text


def read(path: Path) -> LabelFile:
    """A page without annotations has no regions. One for a crowd is no region of a layout."""
    with reading(path, "COCO's JSON"):
        content = json.loads(path.read_bytes(), object_hook=_without_outlines)
        names = {own["id"]: str(own["name"]) for own in content["categories"]}
        by_image = collections.defaultdict(list)
        for own in content["annotations"]:
            if own["category_id"] not in names:
                raise UdopError(f"an annotation's category, {own['category_id']}, is not listed")
            if not own.get("iscrowd"):
                by_image[own["image_id"]].append((names[own["category_id"]], own["bbox"]))
        entries = {own["file_name"]: _entry(own, by_image[own["id"]]) for own in content["images"]}
        if not entries:
            raise UdopError("lists no images")
        return LabelFile((), entries)


def _without_outlines(record: dict[str, Any]) -> dict[str, Any]:
    """They are most of a large file."""
    record.pop("segmentation", None)
    return record


def _entry(image: dict[str, Any], boxes: list[tuple[str, list[float]]]) -> Entry:
    size = float(image["width"]), float(image["height"])
    if not min(size) > 0:
        raise UdopError(f"the size of {image['file_name']} is {size[0]:g} x {size[1]:g}")
    regions = []
    for label, (x, y, width, height) in boxes:
        corners = np.array([(x, y), (x + width, y + height)], float)
        x0, y0, x1, y1 = np.sort(corners, axis=0).clip(0, size).ravel().tolist()
        if not (x0 < x1 and y0 < y1) and width and height:
            raise UdopError(f"a box of {image['file_name']} lies outside its page")
        if x0 < x1 and y0 < y1:
            regions.append(Region(label, (x0, y0, x1, y1)))
    if regions and max(max(own.box) for own in regions) <= 1 < min(size):
        raise UdopError(f"the boxes of {image['file_name']} look scaled to 0-1; give pixels")
    return Entry(Labels(regions=tuple(regions)), size=size)


def publaynet(folder: Path) -> Corpus:
    documents = []
    for name, split in _SPLITS.items():
        if (file := folder / f"{name}.json").is_file():
            images = folder / name if (folder / name).is_dir() else folder
            documents += [
                Unread(split, image, read_file, (images / image, entry))
                for image, entry in read(file).entries.items()
            ]
    return Corpus(documents, skips_bad_files=True)
