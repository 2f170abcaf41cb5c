"""WebSRC: questions about parts of web pages, labelled by Chen et al. (2021)."""

import csv
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from udop_jax.datasets.corpus import Corpus, Ocr, Unread
from udop_jax.documents.annotated import Word
from udop_jax.documents.document import Document
from udop_jax.documents.images import load_image
from udop_jax.documents.labels import Labels, Query
from udop_jax.documents.ocr.markup import html_root
from udop_jax.errors import reading

_SITE, _PAGE = slice(0, 4), slice(2, 9)  # Of a question's id, such as au080000100002.
_LINE_HEIGHT, _CHARACTER_WIDTH = 20, 8  # Pixels, as browsers usually have them.


def websrc(folder: Path) -> Corpus:
    """The splits are by web site."""
    file = folder / "dataset_split.json"
    if not file.is_file():
        return Corpus([])
    with reading(file, "WebSRC's splits"):
        sites = json.loads(file.read_bytes())
        splits = dict.fromkeys(sites["dev"], "validation") | dict.fromkeys(sites["test"], "test")
    documents = []
    for table in sorted(folder.glob("*/*/dataset.csv")):
        by_page: dict[tuple[str, str], list[Query]] = {}
        with (
            reading(table, "WebSRC's questions"),
            table.open(encoding="utf-8-sig", newline="") as f,
        ):
            for row in csv.DictReader(f):
                if own := row["id"]:
                    answers = (row["answer"],) if row.get("answer") else None
                    queries = by_page.setdefault((own[_SITE], own[_PAGE]), [])
                    queries.append(Query(row["question"], answers, own))
        for (site, page), queries in by_page.items():
            stem = table.parent / "processed_data" / page
            name = site[:2] + page
            documents.append(Unread(splits.get(site, "train"), name, _read, (stem, tuple(queries))))
    return Corpus(documents, skips_bad_files=True)


def _read(_: Ocr, stem: Path, queries: tuple[Query, ...]) -> Document:
    """The screenshot starts at the first element's corner. Words beyond its edges are on them."""
    image, size = load_image(stem.with_suffix(".png"))
    with reading(stem.with_suffix(".json"), "the boxes of a page's elements"):
        elements = json.loads(stem.with_suffix(".json").read_bytes())
        places = {name: own["rect"] for name, own in elements.items() if own.get("rect")}
        first = places[min(places, key=int)]
    with reading(stem.with_suffix(".html"), "a page of WebSRC"):
        root = html_root(stem.with_suffix(".html").read_text("utf-8-sig"))
        words = list(_words(root, places))
        boxes = np.reshape([word.box for word in words], (-1, 4)) - [first["x"], first["y"]] * 2
        inside = boxes.clip(0, size * 2)
        pages = Document.from_words([word.text for word in words], inside, image=image).pages
    return Document(pages, labels=Labels(queries=queries))


def _words(element: Any, places: dict[str, dict[str, float]]) -> Iterator[Word]:
    """In the order of the markup, which is the one that the answers are copied in."""
    texts = [(element.text or "").split(), *((child.tail or "").split() for child in element)]
    own = _spread(list(itertools.chain(*texts)), places.get(element.get("tid")))
    for child, text in zip([None, *element], texts, strict=True):
        if child is not None and isinstance(child.tag, str):  # Not a comment.
            yield from _words(child, places)
        yield from itertools.islice(own, len(text))


def _spread(words: list[str], place: dict[str, float] | None) -> Iterator[Word]:
    """Only elements have boxes, so an element's own text is spread over its box, line by line."""
    if not (words and place and place["width"] and place["height"]):
        return
    length = sum(map(len, words)) + len(words)
    needed = math.ceil(length * _CHARACTER_WIDTH / place["width"])
    lines = max(min(needed, round(place["height"] / _LINE_HEIGHT), len(words)), 1)
    per_line, height, start = length / lines, place["height"] / lines, 0
    width = min(place["width"], per_line * height)  # No character is wider than it is tall.
    for word in words:
        line, offset = divmod(start, per_line)
        x0, x1 = (min(own / per_line, 1) * width for own in (offset, offset + len(word)))
        top = place["y"] + line * height
        yield Word(word, (place["x"] + x0, top, place["x"] + x1, top + height))
        start += len(word) + 1
