"""Which head of an encoder each kind of Task trains."""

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


def label_names(record: TaskRecord) -> list[str]:
    """Of its head's outputs."""
    return Tagging(record.tokens_mean).tags if HEADS[record.kind] == "tags" else list(record.labels)
