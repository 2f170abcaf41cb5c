"""This package's own JSON, which `udop read` prints."""

import json
from collections.abc import Iterable
from typing import Any

import pydantic
from pydantic import FiniteFloat

from udop_jax.documents.document import Page
from udop_jax.documents.ocr.recognised import Recognised, Word


class _Word(pydantic.BaseModel):
    text: str
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    line: int | None = None


class _Page(pydantic.BaseModel):
    width: FiniteFloat
    height: FiniteFloat
    words: list[_Word]


class _File(pydantic.BaseModel):
    pages: list[_Page]


def parse(content: Any) -> list[Recognised]:
    try:
        pages = _File.model_validate(content).pages
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    return [
        Recognised(
            [Word(word.text, word.box, word.line) for word in page.words],
            (page.width, page.height),
            is_ordered=True,
        )
        for page in pages
    ]


def as_json(pages: Iterable[Page]) -> str:
    def words(page: Page) -> list[dict[str, object]]:
        columns = zip(page.words, page.boxes.tolist(), page.lines.tolist(), strict=True)
        return [{"text": text, "box": box, "line": line} for text, box, line in columns]

    content = [{"width": p.size[0], "height": p.size[1], "words": words(p)} for p in pages]
    return json.dumps({"pages": content})
