"""VisualMRC: questions about screenshots, with answers in free text, by Tanaka et al. (2021)."""

import json
from pathlib import Path
from typing import Any

from udop_jax.datasets.corpus import VAL_NAMES, Corpus, Ocr, Unread
from udop_jax.documents.document import Document
from udop_jax.documents.labels import Labels, Query
from udop_jax.errors import reading


def visualmrc(folder: Path) -> Corpus:
    documents = []
    for name, split in VAL_NAMES.items():
        places = (at / f"{name}.jsonl" for at in (folder / "data", folder))
        if file := next(filter(Path.is_file, places), None):
            with reading(file, "VisualMRC's annotations"):
                for page in map(json.loads, filter(bytes.strip, file.read_bytes().split(b"\n"))):
                    image = folder / page["image_filename"]
                    documents.append(Unread(split, str(page["id"]), _read, (file, page, image)))
    return Corpus(documents)


def _read(_: Ocr, file: Path, page: dict[str, Any], image: Path) -> Document:
    with reading(f"{file}: {page['id']}", "VisualMRC's annotations"):
        found = (own for region in page["bounding_boxes"] for own in region.get("ocr_info") or ())
        words = [own for own in found if own["word"].strip()]
        boxes = [
            (box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"])
            for box in (own["bbox"] for own in words)
        ]
        texts = [own["word"].strip() for own in words]
        pages = Document.from_words(texts, boxes, image=image).in_reading_order().pages
        queries = (Query(q["question"]["text"], (q["answer"]["text"],)) for q in page["qa_data"])
        return Document(pages, labels=Labels(queries=tuple(queries)))
