"""Which head of an encoder each kind of Task trains."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from udop_jax.objectives.record import TaskRecord
from udop_jax.objectives.tagging import Tagging

HEADS = {
    "tagging": "tags",
    "fields": "tags",
    "classification": "classes",
    "inference": "classes",
    "questions": "answers_questions",
}
"""By the names that the architecture has for them."""

CLASSES = {
    "tags": "LayoutLMv3ForTokenClassification",
    "classes": "LayoutLMv3ForSequenceClassification",
    "answers_questions": "LayoutLMv3ForQuestionAnswering",
}
"""transformers' class for each."""


def label_names(record: TaskRecord) -> list[str]:
    """Of its head's outputs."""
    return Tagging(record.tokens_mean).tags if HEADS[record.kind] == "tags" else list(record.labels)


def their_label_names(config: Mapping[str, Any]) -> list[str]:
    """From transformers' `config.json`, which leaves out its default."""
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    return [str(names[number]) for number in sorted(names, key=int)]


class Head(NamedTuple):
    """The one that transformers is shown: its key in `CLASSES`, and the Tasks that taught it."""

    name: str | None
    tasks: list[TaskRecord]

    @classmethod
    def of(cls, architecture: Mapping[str, Any], tasks: Iterable[TaskRecord]) -> Self:
        name = next(filter(architecture.get, CLASSES), None)
        return cls(name, [task for task in tasks if HEADS.get(task.kind, "") == name])

    @property
    def class_name(self) -> str:
        return CLASSES.get(self.name or "", "LayoutLMv3Model")

    @property
    def labels(self) -> list[str]:
        return list(label_names(self.tasks[0])) if self.tasks else []

    def is_that_of(self, config: Mapping[str, Any]) -> bool:
        """transformers keeps our manifest in its config, even once the model has another head."""
        has_names = self.name in ("tags", "classes") and (self.labels or "id2label" in config)
        is_same_class = self.class_name in (config.get("architectures") or [self.class_name])
        return is_same_class and (not has_names or self.labels == their_label_names(config))
