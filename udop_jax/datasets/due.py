"""The seven datasets of the DUE benchmark, in the one format of Borchmann et al. (2021)."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from udop_jax.datasets.corpus import DEV_NAMES, Corpus, Ocr, Unread
from udop_jax.datasets.folder import documents_in
from udop_jax.documents import files
from udop_jax.documents.document import Document, Page
from udop_jax.documents.images import PageImage
from udop_jax.documents.labels import ITEM_SEPARATOR, Claim, Labels, Query
from udop_jax.documents.ocr.recognised import Recognised, Word
from udop_jax.errors import UdopError, reading
from udop_jax.fields.field import Field, FieldType

Annotations = Sequence[dict[str, Any]]
_Listed = tuple[str, int, Labels]
"""A document's name, the byte at which its words start, and its labels."""

_REPEATING_SHARE = 0.2  # Of the documents. Below it, one sure value scores better than all.
_TOOLS = ("microsoft_cv", "djvu", "tesseract")  # The best first.
_TYPES: dict[FieldType, str] = {
    "date": r"\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d\d+",
    "amount": r"\d+\.\d\d",
}


def questions(annotations: Annotations) -> Labels:
    return Labels(queries=tuple(_query(own, _answers(own["values"])) for own in annotations))


def list_questions(annotations: Annotations) -> Labels:
    """All of a question's values make its one answer."""
    joined = [ITEM_SEPARATOR.join(v["value"] for v in own["values"]) for own in annotations]
    pairs = zip(annotations, joined, strict=True)
    return Labels(queries=tuple(_query(own, [text] * bool(text), True) for own, text in pairs))


def claims(annotations: Annotations) -> Labels:
    holds = {"0": False, "1": True}
    if others := {own["value"] for each in annotations for own in each["values"]} - set(holds):
        raise UdopError(f"a statement's value is '{min(others)}', where TabFact has 0 or 1")
    return Labels(
        claims=tuple(Claim(a["key"], holds[a["values"][0]["value"]]) for a in annotations)
    )


def key_values(annotations: Annotations) -> Labels:
    """A value with children is a record."""
    fields: dict[str, tuple[str, ...]] = {}
    records: dict[str, tuple[dict[str, str], ...]] = {}
    variants: dict[str, dict[str, tuple[str, ...]]] = {}

    def text(path: str, value: dict[str, Any]) -> str:
        if others := value.get("value_variants"):
            known = variants.setdefault(path, {})
            known[value["value"]] = (*known.get(value["value"], ()), *others)
        return str(value["value"])

    for own in annotations:
        key = own["key"]
        for value in own["values"]:
            if children := value.get("children"):
                cells = ((c["key"], c["values"][0]) for c in children if c["values"])
                record = {name: text(f"{key}.{name}", cell) for name, cell in cells}
                records[key] = (*records.get(key, ()), record)
            elif value["value"]:
                fields[key] = (*fields.get(key, ()), text(key, value))
    return Labels(fields=fields, records=records, variants=variants)


def _answers(values: Annotations) -> list[str]:
    return [own for value in values for own in (value["value"], *value.get("value_variants", ()))]


def _query(annotation: dict[str, Any], answers: list[str], wants_list: bool = False) -> Query:
    own = annotation.get("metadata", {}).get("question_id", annotation.get("id"))
    own = int(own) if str(own).isdecimal() else own
    return Query(annotation["key"], tuple(dict.fromkeys(answers)) or None, own, wants_list)


def due(labels_of: Callable[[Annotations], Labels], folder: Path) -> Corpus:
    """PDFs come separately. They are found by name, anywhere in the folder."""
    listed = [
        (split, folder / name / "documents_content.jsonl", *own)
        for name, split in DEV_NAMES.items()
        if (folder / name / "document.jsonl").is_file()
        for own in _without_placeholders(list(_listed(folder / name, labels_of)))
    ]
    fields = _fields([labels for *_, labels in listed])
    pdfs = {own.stem: own for own in documents_in(folder) if own.suffix.lower() == ".pdf"}
    documents = []
    for split, contents, name, offset, labels in listed:
        pdf = pdfs.get(name.removesuffix(".pdf"))
        arguments = contents, offset, name, pdf, _with_absent(labels, fields)
        documents.append(Unread(split, name, _read, arguments))
    return Corpus(documents, fields)


def _listed(folder: Path, labels_of: Callable[[Annotations], Labels]) -> Iterator[_Listed]:
    contents, file = folder / "documents_content.jsonl", folder / "document.jsonl"
    offsets, end = [], 0
    with reading(contents, "DUE's words"), contents.open("rb") as lines:
        for line in lines:
            offsets += [end] * bool(line.strip())
            end += len(line)
    with reading(file, "DUE's annotations"):
        rows = list(filter(bytes.strip, file.read_bytes().split(b"\n")))
        if len(rows) != len(offsets):
            raise UdopError(f"has {len(rows)} documents, but {contents.name} has {len(offsets)}")
        for place, (row, offset) in enumerate(zip(rows, offsets, strict=True)):
            with reading(f"line {place + 1}", "DUE's annotations"):
                own = json.loads(row)
                labels = dataclasses.replace(labels_of(own["annotations"]), place=place)
                name = own["name"]
            yield name, offset, labels


def _without_placeholders(listed: list[_Listed]) -> list[_Listed]:
    """Where a test split's answers are secret, DUE has "0" for each."""
    answers = [query.answers for *_, labels in listed for query in labels.queries]
    if len(answers) < 2 or set(answers) != {("0",)}:
        return listed

    def unanswered(labels: Labels) -> Labels:
        queries = (dataclasses.replace(own, answers=None) for own in labels.queries)
        return dataclasses.replace(labels, queries=tuple(queries))

    return [(name, offset, unanswered(labels)) for name, offset, labels in listed]


def _fields(documents: Sequence[Labels]) -> tuple[Field, ...]:
    values: dict[str, list[tuple[str, ...]]] = {}
    columns: dict[Field, None] = {}
    for labels in documents:
        for name, own in labels.fields.items():
            values.setdefault(name, []).append(own)
        for group, records in labels.records.items():
            columns |= {Field(name, group=group): None for record in records for name in record}

    def field(name: str, own: list[tuple[str, ...]]) -> Field:
        kinds = (
            kind
            for kind, form in _TYPES.items()
            if sum(bool(re.fullmatch(form, first)) for first, *_ in own) > len(own) / 2
        )
        return Field(
            name,
            next(kinds, "text"),
            repeats=sum(len(each) > 1 for each in own) > _REPEATING_SHARE * len(own),
        )

    return (*(field(name, own) for name, own in sorted(values.items())), *columns)


def _with_absent(labels: Labels, fields: Sequence[Field]) -> Labels:
    """DUE leaves out the keys for which a document has no value."""
    return dataclasses.replace(
        labels,
        fields={own.name: labels.fields.get(own.name, ()) for own in fields if not own.group},
        records={own.group: labels.records.get(own.group, ()) for own in fields if own.group},
    )


def _read(
    ocr: Ocr, contents: Path, offset: int, name: str, pdf: Path | None, labels: Labels
) -> Document:
    """A PDF that is damaged, or whose pages OCR has turned, gives no images. The summary tells."""
    images: list[PageImage] = []
    with contextlib.suppress(UdopError):
        images = files.page_images(pdf) if pdf else []
    with reading(f"{contents}: {name}", "DUE's words"), contents.open("rb") as file:
        file.seek(offset)
        content = json.loads(file.readline())
        if content["name"] != name:
            raise UdopError(f"its line is that of {content['name']}")
        found = list(_recognised(layer)) if (layer := _best_layer(content["contents"])) else []
        shown = images if len(images) == len(found) else [None] * len(found)
        pages = tuple(map(_page, found, shown))
    if not pages and pdf and images:
        pages = files.read(pdf, language=ocr.language, ocr_cache=ocr.cache, ocr_jobs=1).pages
    return Document(pages or (Page.from_words([], [], size=(1000, 1000)),), labels=labels)


def _best_layer(contents: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """The schema and the release have different names for it."""
    ranks = {tool: rank for rank, tool in enumerate(_TOOLS)}
    ranked = sorted(contents, key=lambda own: ranks.get(own["tool_name"], len(ranks)))
    layers = (own.get("common_format") or own.get("tokens_layer") for own in ranked)
    return next((layer for layer in layers if layer and layer["tokens"]), None)


def _recognised(layer: dict[str, Any]) -> Iterator[Recognised]:
    tokens, boxes, parts = layer["tokens"], layer["positions"], layer["structures"]
    ranges = enumerate(parts.get("lines", {}).get("structure_value", ()))
    lines = {place: number for number, span in ranges for place in range(*span)}
    pages = zip(parts["pages"]["structure_value"], parts["pages"]["positions"], strict=True)
    for span, (*_, width, height) in pages:
        words = [Word(tokens[n], boxes[n], lines.get(n, -n - 1)) for n in range(*span)]
        yield Recognised(words, (width, height) if width and height else None)


def _page(found: Recognised, image: PageImage | None) -> Page:
    if image is not None:
        with contextlib.suppress(UdopError):
            return found.page(image, has_own_pixels=False)
    return found.page(None)
