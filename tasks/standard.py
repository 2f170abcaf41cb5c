"""The Tasks and the pretraining Mixture that every dataset gets."""

import seqio

from udop_jax.errors import UdopError
from udop_jax.metrics.entities import entity_f1
from udop_jax.metrics.fields import answer_scores, field_scores
from udop_jax.objectives import self_supervised
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.extraction import Extraction
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.tagging import Tagging
from udop_jax.tasks.sources import source_named
from udop_jax.tasks.task import DocumentTask, add_task

_SELF_SUPERVISED = (
    self_supervised.JOINT_TEXT_LAYOUT,
    self_supervised.LAYOUT_MODELING,
    self_supervised.TEXT_RECOGNITION,
    ImageReconstruction(),
)


def _equal_rate(task: DocumentTask) -> float:
    """SeqIO would wait for ever on a Task without examples."""
    return float(not task.needs_images or bool(task.source.splits_with_images))


def add_dataset_tasks(dataset: str, title: str | None = None) -> None:
    """Registers `DATASET_tagging` and the rest, unless that is done. `title` goes in prompts."""
    if f"{dataset}_pretrain" in seqio.MixtureRegistry.names():
        return
    pretraining = [
        add_task(f"{dataset}_{objective.kind}", objective, dataset=dataset).name
        for objective in _SELF_SUPERVISED
    ]
    seqio.MixtureRegistry.add(f"{dataset}_pretrain", pretraining, default_rate=_equal_rate)

    source = source_named(dataset)

    def tagging() -> Tagging:
        return Tagging(source.description.labels, prompt=f"Word Tagging on {title or dataset}.")

    for suffix, annotation_order in (("tagging", False), ("tagging_annotation_order", True)):
        task = DocumentTask(f"{dataset}_{suffix}", source, tagging, [entity_f1], annotation_order)
        seqio.TaskRegistry.add_provider(task.name, task)

    def extraction() -> Extraction:
        if not source.description.fields:
            raise UdopError(f"{dataset} has no fields; prepare it with --labels")
        return Extraction(source.description.fields)

    for task in (
        DocumentTask(f"{dataset}_fields", source, extraction, [field_scores]),
        DocumentTask(f"{dataset}_questions", source, Answering, [answer_scores]),
    ):
        seqio.TaskRegistry.add_provider(task.name, task)
