"""Amazon Textract. Keys are in lower case, without underscores."""

from typing import Any

from udop_jax.documents.ocr.recognised import Recognised, Word, lists
from udop_jax.errors import UdopError

_LISTS = ("blocks", "page", "line", "word")  # InfographicsVQA has its blocks sorted by type.


def wrote(response: dict[str, Any]) -> bool:
    return "jobstatus" in response or any(lists(response, key, "blocktype") for key in _LISTS)


def parse(responses: list[dict[str, Any]]) -> list[Recognised]:
    """An asynchronous job's blocks run on over several responses."""
    last = responses[-1]
    if last.get("jobstatus", "SUCCEEDED") != "SUCCEEDED":
        raise UdopError(f"Textract's job has the status {last['jobstatus']}")
    if last.get("nexttoken"):
        raise UdopError("only a part of Textract's result; save all its responses, as a JSON list")
    listed = (response.get(key, ()) for response in responses for key in _LISTS)
    blocks = {block["id"]: block for own in listed for block in own}

    def children(block: dict[str, Any], kind: str) -> list[dict[str, Any]]:
        related = (own for own in block.get("relationships") or () if own["type"] == "CHILD")
        found = (blocks[name] for own in related for name in own["ids"])
        return [child for child in found if child["blocktype"] == kind]

    def words(page: dict[str, Any]) -> list[Word]:
        lines = children(page, "LINE")
        return [_word(word, line["id"]) for line in lines for word in children(line, "WORD")]

    pages = (block for block in blocks.values() if block["blocktype"] == "PAGE")
    return [Recognised(words(page), (1, 1)) for page in pages]


def _word(block: dict[str, Any], line: str) -> Word:
    box = block["geometry"]["boundingbox"]
    left, top = box["left"], box["top"]
    return Word(block["text"], (left, top, left + box["width"], top + box["height"]), line)
