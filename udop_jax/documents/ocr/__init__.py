"""OCR results in the formats that their engines write, told apart by their content."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from udop_jax.documents.ocr import azure, google, markup, own, tesseract, textract
from udop_jax.documents.ocr.recognised import Recognised, lists

FORMATS = "Google Vision, Textract, Azure, Tesseract's TSV, hOCR, ALTO or udop's JSON"
SUFFIXES = (".ocr.json", ".json", ".tsv", ".hocr", ".alto", ".alto.xml", ".xml", ".html")


def beside(page: Path) -> Iterator[Path]:
    """The files that may hold the OCR of `scan.png`: `scan.png.json`, `scan.json` and so on."""
    for name in (page.name, page.stem):
        for suffix in SUFFIXES:
            candidates = (page.with_name(name + own) for own in (suffix, suffix.upper()))
            if found := next(filter(Path.is_file, candidates), None):
                yield found


def parse(content: bytes, suffix: str) -> list[Recognised] | None:
    """None for a sound file of some other kind, such as an invoice's XML."""
    start = content[:4096].decode(json.detect_encoding(content), errors="replace")
    if re.search(r"<(\w+:)?alto\b", start):
        return markup.parse_alto(content)
    if start.startswith(tesseract.HEADING):
        return tesseract.parse(_text(content))
    if start.lstrip().startswith("<"):
        is_hocr = suffix == ".hocr" or b"ocr_page" in content
        return markup.parse_hocr(_text(content)) if is_hocr else None
    if suffix == ".json" or start.lstrip().startswith(("{", "[")):
        return _parse_json(json.loads(content, object_pairs_hook=_with_plain_keys))
    if suffix in (".hocr", ".alto") or not start.strip():
        raise ValueError("it has no markup" if start.strip() else "it is empty")
    return None


def _text(content: bytes) -> str:
    return content.decode(json.detect_encoding(content))


def _with_plain_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """REST APIs write `boundingBox`, and their Python clients `bounding_box`."""
    return {key.replace("_", "").lower(): value for key, value in pairs if value is not None}


def _parse_json(content: Any) -> list[Recognised] | None:
    responses = content if isinstance(content, list) else [content]
    first = responses[0] if responses and isinstance(responses[0], dict) else {}
    for engine in (google, textract, azure):
        if engine.wrote(first):
            return engine.parse(responses)
    is_own = (
        "pages" in first
        and isinstance(content, dict)
        and (not first["pages"] or lists(first, "pages", "words"))
    )
    return own.parse(content) if is_own else None
