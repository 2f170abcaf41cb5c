"""What a document can be labelled with, beside its entities: one kind for each family of tasks."""

import dataclasses
from collections.abc import Mapping

ITEM_SEPARATOR = " | "

RVL_CDIP_CLASSES = tuple(
    "letter,form,email,handwritten,advertisement,scientific report,scientific publication,"
    "specification,file folder,news article,budget,invoice,presentation,questionnaire,resume,"
    "memo".split(",")
)
"""By their numbers in that dataset. Microsoft's weights know them too."""


@dataclasses.dataclass(frozen=True)
class Region:
    """A part of a page's layout, such as a title or a table. The box is in pixels."""

    label: str
    box: tuple[float, float, float, float]
    page: int = 0


@dataclasses.dataclass(frozen=True)
class Query:
    """A question, and the answers that count as right. `id` is a benchmark's for it.

    No answers mean that the document has none, and None that they are secret.
    The answer to one that `wants_list` is a set of items, with `ITEM_SEPARATOR` between them.
    """

    question: str
    answers: tuple[str, ...] | None
    id: int | str | None = None
    wants_list: bool = False


@dataclasses.dataclass(frozen=True)
class Claim:
    """A statement, and whether the document bears it out."""

    text: str
    holds: bool


@dataclasses.dataclass(frozen=True)
class Labels:
    """For classification, layout analysis, extraction, question answering and inference.

    Attributes:
        regions: None if the layout is not labelled.
        fields: One without values is absent from the document.
        records: Lists, such as line items.
        variants: Other spellings that count as right, by the field's path and the value.
        place: In a benchmark's own list of documents, which a submission has to follow.
    """

    category: str | None = None
    regions: tuple[Region, ...] | None = None
    fields: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    records: Mapping[str, tuple[Mapping[str, str], ...]] = dataclasses.field(default_factory=dict)
    queries: tuple[Query, ...] = ()
    claims: tuple[Claim, ...] = ()
    variants: Mapping[str, Mapping[str, tuple[str, ...]]] = dataclasses.field(default_factory=dict)
    place: int = 0
