"""DocVQA as its own portal releases it, labelled by Mathew et al. (2021)."""

import json
from pathlib import Path

from udop_jax.datasets.corpus import VAL_NAMES, Corpus, Unread, read_file
from udop_jax.documents.labels import Labels, Query
from udop_jax.errors import reading
from udop_jax.fields.labelling import Entry


def docvqa(folder: Path) -> Corpus:
    """The test split has no answers. Images without a file in `ocr_results` get Tesseract."""
    documents = []
    for name, split in VAL_NAMES.items():
        found = (own for at in (folder / name, folder) for own in at.glob(f"{name}_v1.0*.json"))
        if not (file := min(found, default=None)):
            continue
        by_image: dict[str, list[Query]] = {}
        with reading(file, "DocVQA's questions"):
            for own in json.loads(file.read_bytes())["data"]:
                query = Query(
                    own["question"], tuple(own.get("answers", ())) or None, own["questionId"]
                )
                by_image.setdefault(own["image"], []).append(query)
        for image, queries in by_image.items():
            words = file.parent / "ocr_results" / f"{Path(image).stem}.json"
            entry = Entry(Labels(queries=tuple(queries)))
            arguments = file.parent / image, entry, words if words.is_file() else None
            documents.append(Unread(split, Path(image).stem, read_file, arguments))
    return Corpus(documents)
