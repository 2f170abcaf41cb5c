"""What a document can be labelled with, beside its entities: one kind for each family of tasks."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Region:
    """A part of a page's layout, such as a title or a table. The box is in pixels."""

    label: str
    box: tuple[float, float, float, float]
    page: int = 0


@dataclasses.dataclass(frozen=True)
class Query:
    """A question, and the answers that count as right."""

    question: str
    answers: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Claim:
    """A statement, and whether the document bears it out."""

    text: str
    holds: bool


@dataclasses.dataclass(frozen=True)
class Labels:
    """For classification, layout analysis, extraction, question answering and inference.

    A field without values is absent from the document. `records` are lists, such as line items.
    """

    category: str | None = None
    regions: tuple[Region, ...] = ()
    fields: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    records: Mapping[str, tuple[Mapping[str, str], ...]] = dataclasses.field(default_factory=dict)
    queries: tuple[Query, ...] = ()
    claims: tuple[Claim, ...] = ()
