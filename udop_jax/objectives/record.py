"""What a model's folder keeps of each Task."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from udop_jax.fields.field import Field


@dataclasses.dataclass(frozen=True)
class TaskRecord:
    """How a model was taught a task, and so how to ask it."""

    kind: str
    prompt: str
    labels: tuple[str, ...] = ()
    fields: tuple[Field, ...] = ()

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        fields = tuple(Field(**own) for own in content.get("fields", ()))
        return cls(content["kind"], content["prompt"], tuple(content["labels"]), fields)

    @property
    def tokens_mean(self) -> tuple[object, ...]:
        """What the task's `<other_n>` tokens stand for."""
        return (*self.labels, *(own.path for own in self.fields))
