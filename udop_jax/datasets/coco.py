"""Boxes in COCO's JSON: a user's own, and PubLayNet's, labelled by Zhong et al. at IBM (2019)."""

import collections
import json
import re
from pathlib import Path
from typing import Any

from udop_jax.datasets.corpus import VAL_NAMES, Corpus, Unread, read_file
from udop_jax.documents.labels import Labels, Region
from udop_jax.errors import UdopError, reading
from udop_jax.fields.labelling import Entry, LabelFile

_SPLITS = VAL_NAMES | {"samples": "train"}


def is_coco(path: Path) -> bool:
    """Any other label file in JSON has a key `file`."""
    if path.suffix.lower() != ".json":
        return False
    with reading(path, "a label file"):
        content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")
    has_lists = all(re.search(rf'"{key}"\s*:\s*\[', text) for key in ("images", "categories"))
    return has_lists and ('"file_name"' in text or '"file"' not in text.lower())


def read(path: Path) -> LabelFile:
    """A page without annotations has no regions. One for a crowd is no region of a layout."""
    with reading(path, "COCO's JSON"):
        content = json.loads(path.read_bytes(), object_hook=_without_outlines)
        names = {str(own["id"]): str(own["name"]) for own in content["categories"]}
        if len(names) < len(content["categories"]):
            raise UdopError("two of its categories have one id")
        files = {str(own["id"]): own["file_name"] for own in content["images"]}
        if not files or len(files) < len(content["images"]):
            raise UdopError("two of its images have one id" if files else "lists no images")
        by_file = collections.defaultdict(list)
        for own in content.get("annotations", ()):
            category, image = str(own["category_id"]), str(own["image_id"])
            if category not in names or image not in files:
                what = f"image {image}" if category in names else f"category {category}"
                raise UdopError(f"an annotation has the {what}, which is not listed")
            if not own.get("iscrowd"):
                by_file[files[image]].append((names[category], own["bbox"]))
        entries = {
            own["file_name"]: _entry(own, by_file[own["file_name"]]) for own in content["images"]
        }
        return LabelFile(
            (), entries if "annotations" in content else dict.fromkeys(entries, Entry())
        )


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
        (x0, x1), (y0, y1) = sorted(map(float, (x, x + width))), sorted(map(float, (y, y + height)))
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
