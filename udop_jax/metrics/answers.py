"""Scores of answers, from 0 to 1. Each document has a list of them."""

import itertools
import math
import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

from udop_jax.documents.labels import ITEM_SEPARATOR, Query
from udop_jax.fields.text import folded

_ANLS_THRESHOLD = 0.5
_PLAIN_MARKS = str.maketrans("‘’´`“”‐‑‒–—−", "''''\"\"------")  # noqa: RUF001
_REMARKS = re.compile(r"(?:(?<=.)\[[^]]*]|\[\d+]|[•♦†‡*#+]|(?<=.) \([^)]*\))$")


def mean(values: Iterable[float]) -> float:
    return statistics.fmean(list(values) or [0])


def _pairs(targets: Sequence[Any], predictions: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(zip(itertools.chain(*targets), itertools.chain(*predictions), strict=True))


def accuracy(
    targets: Sequence[Sequence[str | None]], predictions: Sequence[Sequence[str]]
) -> dict[str, float]:
    """A target of None is not labelled, and does not count."""
    pairs = _pairs(targets, predictions)
    return {"accuracy": mean(true == own for true, own in pairs if true is not None)}


def lookup_scores(targets: Sequence[Any], predictions: Sequence[Any]) -> dict[str, float]:
    """The shares of texts that get their label, and that get exactly their words' boxes."""
    pairs = _pairs(targets, predictions)
    return {
        name: mean(bool(own) and own[part] == true[part] for true, own in pairs)
        for part, name in enumerate(["accuracy", "boxes"])
    }


def answer_scores(
    targets: Sequence[Sequence[Query]], predictions: Sequence[Sequence[str | None]]
) -> dict[str, float]:
    """`exact` ignores case and spaces. To a question without answers, only None is right.

    Questions whose answers are secret do not count, and with only those there are no scores.
    """
    pairs = [pair for pair in _pairs(targets, predictions) if pair[0].answers is not None]
    if not pairs:
        return {}
    measures = {"exact": is_exact, "anls": similarity}
    if any(query.wants_list for query, _ in pairs):
        measures["denotation"] = denotes
    return {
        name: mean(
            max((measure(true, own or "") for true in query.answers), default=own is None)
            for query, own in pairs
        )
        for name, measure in measures.items()
    }


def is_exact(true: str, found: str) -> float:
    return folded(true).replace(" ", "") == folded(found).replace(" ", "")


def similarity(true: str, found: str) -> float:
    """One question's part of ANLS (Biten et al., 2019)."""
    score = Levenshtein.normalized_similarity(*(" ".join(t.lower().split()) for t in (true, found)))
    return score if score > _ANLS_THRESHOLD else 0.0


def denotes(true: str, found: str) -> float:
    """WikiTableQuestions' test: whether both name one set of strings, numbers and dates."""
    wanted, given = (dict(map(_item, text.split(ITEM_SEPARATOR.strip()))) for text in (true, found))
    return len(wanted) == len(given) and all(
        value in given or text in given.values() for value, text in wanted.items()
    )


def _item(text: str) -> tuple[object, str]:
    """What it stands for, and its plain spelling. A date's unknown parts are written `xx`."""
    plain, text = _plain(text), text.strip().lower()
    if date := re.fullmatch(r"(\d+|xx|xxxx)-(\d\d?|xx)-(\d\d?|xx)", text):
        year, *rest = (int(part) if part.isdecimal() else None for part in date.groups())
        return ((year, *rest) if any(rest) else year), plain
    try:
        number = float(text)
    except ValueError:
        return plain, plain
    return (round(number, 6) if math.isfinite(number) else plain), plain


def _plain(text: str) -> str:
    """Without accents, footnote marks, a closing remark in brackets, quotes or a full stop."""
    marked = unicodedata.normalize("NFKD", text.translate(_PLAIN_MARKS))
    text, before = "".join(own for own in marked if unicodedata.category(own) != "Mn"), None
    while text != before:
        before = text
        text = re.sub(r'^"([^"]*)"$', r"\1", _REMARKS.sub("", text.strip()).strip())
    return " ".join(text.removesuffix(".").lower().split())
