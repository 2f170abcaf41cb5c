"""COCO's mean average precision of boxes, from 0 to 1, by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

Region = Sequence[Any]
"""A label, a page and a box, and for a found one its confidence."""


def mean_average_precision(
    targets: Sequence[Sequence[Region] | None], predictions: Sequence[Sequence[Region]]
) -> dict[str, float]:
    """`map` is over overlaps from 0.5 to 0.95. A document whose target is None does not count."""
    pairs = [pair for pair in zip(targets, predictions, strict=True) if pair[0] is not None]
    pages: dict[object, int] = {}
    labels: dict[str, int] = {}
    sides: tuple[list[dict[str, Any]], ...] = [], []
    for number, pair in enumerate(pairs):
        for side, regions in zip(sides, pair, strict=True):
            for label, page, (x0, y0, x1, y1), *confidence in regions or ():
                side.append(
                    {
                        "id": len(side) + 1,
                        "image_id": pages.setdefault((number, page), len(pages)),
                        "category_id": labels.setdefault(label, len(labels)),
                        "bbox": [x0, y0, x1 - x0, y1 - y0],
                        "area": (x1 - x0) * (y1 - y0),
                        "iscrowd": 0,
                        "score": next(iter(confidence), 1),
                    }
                )
    if not all(sides):
        return {"map": 0.0, "map50": 0.0}
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(*(_indexed(side, len(pages), len(labels)) for side in sides), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"map": float(scorer.stats[0]), "map50": float(scorer.stats[1])}


def _indexed(annotations: list[dict[str, Any]], pages: int, labels: int) -> COCO:
    index = COCO()
    index.dataset = {
        "images": [{"id": number} for number in range(pages)],
        "categories": [{"id": number} for number in range(labels)],
        "annotations": annotations,
    }
    index.createIndex()
    return index
