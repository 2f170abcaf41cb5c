"""What a dataset holds, as its Tasks need to know it before they read any of it."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pydantic

from udop_jax.datasets.census import Census
from udop_jax.errors import reading
from udop_jax.fields.field import Field

FILE = "udop.json"


@dataclasses.dataclass(frozen=True)
class Description:
    """`labels` are those of entities. The `fingerprint` differs if any document does."""

    fingerprint: str
    splits_with_images: tuple[str, ...] = ()
    title: str | None = None
    labels: tuple[str, ...] = ()
    fields: tuple[Field, ...] = ()
    classes: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    has_questions: bool = False
    has_claims: bool = False

    @classmethod
    def of(cls, census: Census, fields: Sequence[Field]) -> Self:
        return cls(
            census.fingerprint,
            tuple(census.named("images")),
            labels=tuple(census.named("entity")),
            fields=tuple(map(census.learnt, fields)),
            classes=tuple(census.named("class")),
            regions=tuple(census.named("region")),
            has_questions=bool(census["questions",]),
            has_claims=bool(census["claims",]),
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        with reading(folder / FILE, "a prepared dataset's description"):
            content = json.loads((folder / FILE).read_bytes())
            try:
                return pydantic.TypeAdapter(cls).validate_python(content)
            except pydantic.ValidationError as error:
                raise ValueError(error.errors()[0]["msg"]) from error

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(dataclasses.asdict(self), indent=2))

    @property
    def families(self) -> list[str]:
        """The ends of the names of the supervised Tasks that its labels allow."""
        has = {
            "fields": self.fields and not self.title,
            "key_values": self.fields,
            "classification": self.classes,
            "layout_analysis": self.regions,
            "questions": self.has_questions,
            "inference": self.has_claims,
            "tagging": self.labels,
            "tagging_annotation_order": self.labels,
            "text_lookup": self.labels or self.regions,
        }
        return [family for family, own in has.items() if own]
