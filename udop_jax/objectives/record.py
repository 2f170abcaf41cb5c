"""What a model's folder keeps of each Task."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from udop_jax.errors import UdopError, unknown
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
    def tokens_mean(self) -> tuple[str, ...]:
        """What the task's `<other_n>` tokens stand for."""
        return (*self.labels, *(own.path for own in self.fields))


def chosen_task(tasks: Mapping[str, TaskRecord], kind: str, name: str | None) -> TaskRecord:
    """The named task of this kind. Without a name, there must be only one way to do it."""
    records = {key: record for key, record in tasks.items() if record.kind == kind}
    if not records:
        known = ", ".join(sorted({record.kind for record in tasks.values()}))
        raise UdopError(
            f"this model was not trained for {kind}" + f", but for {known}" * bool(known)
        )
    if name is not None and name not in records:
        raise unknown(f"{kind} task", name, records)
    if name is None and len(set(records.values())) > 1:
        raise UdopError(f"this model has several {kind} tasks; choose from {', '.join(records)}")
    return records[name or next(iter(records))]
