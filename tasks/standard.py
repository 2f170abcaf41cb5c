"""The Tasks and the pretraining Mixture that every dataset gets."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import seqio

from udop_jax.errors import UdopError
from udop_jax.metrics.answers import accuracy, answer_scores, lookup_scores
from udop_jax.metrics.codes import codebook_use
from udop_jax.metrics.entities import entity_f1
from udop_jax.metrics.fields import field_scores
from udop_jax.metrics.key_values import key_value_scores
from udop_jax.metrics.regions import mean_average_precision
from udop_jax.objectives import Objective, self_supervised
from udop_jax.objectives.answering import Answering
from udop_jax.objectives.choosing import Classification, Inference
from udop_jax.objectives.encoder.pretraining import MASKED_TEXT, Pretraining
from udop_jax.objectives.extraction import Extraction
from udop_jax.objectives.key_values import KeyValues
from udop_jax.objectives.layout_analysis import LayoutAnalysis
from udop_jax.objectives.pictures import PageImages
from udop_jax.objectives.reconstruction import ImageReconstruction
from udop_jax.objectives.tagging import Tagging
from udop_jax.objectives.text_lookup import TextLookup
from udop_jax.tasks.description import Description
from udop_jax.tasks.sources import prepared_names, source_named
from udop_jax.tasks.task import DocumentTask, add_task

SELF_SUPERVISED: tuple[Any, ...] = (
    self_supervised.JOINT_TEXT_LAYOUT,
    self_supervised.LAYOUT_MODELING,
    self_supervised.TEXT_RECOGNITION,
    ImageReconstruction(),
)
_OTHERS: tuple[Any, ...] = (self_supervised.MASKED_LANGUAGE, Pretraining(), MASKED_TEXT)


class Family(NamedTuple):
    """`objective` takes a dataset's description, and the end of the prompt: `on DocVQA.`"""

    objective: Callable[[Description, str], Objective]
    metric: Callable[..., Mapping[str, float]]
    annotation_order: bool = False


_TAGGING = Family(lambda d, on: Tagging(d.labels, f"Word Tagging {on}"), entity_f1)

FAMILIES = {
    "tagging": _TAGGING,
    "tagging_annotation_order": _TAGGING._replace(annotation_order=True),
    "fields": Family(lambda d, on: Extraction(d.fields), field_scores),
    "classification": Family(
        lambda d, on: Classification(labels=d.classes, prompt=f"Document Classification {on}"),
        accuracy,
    ),
    "layout_analysis": Family(
        lambda d, on: LayoutAnalysis(labels=d.regions, prompt=f"Layout Analysis {on}"),
        mean_average_precision,
    ),
    "key_values": Family(
        lambda d, on: KeyValues(fields=d.fields, prompt=f"Information Extraction {on}"),
        key_value_scores,
    ),
    "text_lookup": Family(
        lambda d, on: TextLookup(
            labels=d.labels or d.regions, prompt=f"Information Extraction {on} Text:"
        ),
        lookup_scores,
    ),
    "questions": Family(lambda d, on: Answering(prompt=f"Question Answering {on}"), answer_scores),
    "inference": Family(
        lambda d, on: Inference(prompt=f"Document Natural Language Inference {on}"), accuracy
    ),
}


def has_examples(task: DocumentTask) -> float:
    """As a rate. SeqIO would wait for ever on a Task without any."""
    return float(not task.needs_images or bool(task.source.splits_with_images))


def add_dataset_tasks(dataset: str, families: Iterable[str] | None = None) -> None:
    """Registers those of the dataset's Tasks that are not yet registered.

    Without `families` it must be prepared, and gets each supervised Task that it has labels for.
    """
    source = source_named(dataset)
    if f"{dataset}_pretrain" not in seqio.MixtureRegistry.names():
        for own in (*SELF_SUPERVISED, *_OTHERS):
            add_task(f"{dataset}_{own.kind}", own, dataset=dataset)
        add_task(f"{dataset}_images", PageImages(), dataset=dataset, metric_fns=[codebook_use])
        pretraining = [f"{dataset}_{own.kind}" for own in SELF_SUPERVISED]
        seqio.MixtureRegistry.add(f"{dataset}_pretrain", pretraining, default_rate=has_examples)

    def objective(family: str) -> Objective:
        description = source.description
        if family not in description.families:
            raise UdopError(f"{dataset} was prepared without labels for {dataset}_{family}")
        return FAMILIES[family].objective(description, f"on {description.title or dataset}.")

    for family in source.description.families if families is None else families:
        if (name := f"{dataset}_{family}") not in seqio.TaskRegistry.names():
            _, metric, annotation_order = FAMILIES[family]
            made = functools.partial(objective, family)
            task = DocumentTask(name, source, made, [metric], annotation_order)
            seqio.TaskRegistry.add_provider(name, task)


def add_prepared_tasks() -> None:
    """Those of every dataset that `udop prepare` has stored in the data directory."""
    for name in prepared_names():
        add_dataset_tasks(name)
