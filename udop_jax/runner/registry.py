"""The runner's view of SeqIO's registry."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias, runtime_checkable

import seqio

from udop_jax.checkpoints.model import TaskRecord
from udop_jax.documents.document import Document
from udop_jax.documents.feed import Feed
from udop_jax.errors import UdopError, unknown
from udop_jax.objectives.example import Example, Lengths, Objective
from udop_jax.tensorflow_bridge import plain_errors
from udop_jax.text.vocabulary import Vocabulary

Task: TypeAlias = seqio.Task

_FEATURES = {"inputs", "boxes", "image", "targets"}
_VOCABULARY_DOCUMENTS = 1000


@runtime_checkable
class HasDocuments(Protocol):
    """A Task made from an objective. Any other Task works too, but only example by example."""

    name: str
    feed: Feed | None

    @property
    def objective(self) -> Objective: ...

    def documents(self, split: str) -> Iterator[Document]: ...


def find(name: str) -> Any:
    """The Task or Mixture of this name."""
    names = {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()}
    if name not in names:
        raise unknown("task or mixture", name, names)
    found = seqio.get_mixture_or_task(name)
    if set(found.output_features) != _FEATURES:
        raise UdopError(f"the output features of {name} must be udop_jax.tasks.OUTPUT_FEATURES")
    return found


def tasks(name: str) -> list[Task]:
    return list(seqio.get_subtasks(find(name)))


def tasks_with_split(name: str, split: str) -> list[Task]:
    """Those of a Mixture's Tasks that have the split, of which there must be one."""
    found = [task for task in tasks(name) if split in task.splits]
    if not found:
        raise unknown(f"split of {name}:", split, find(name).splits)
    for task in found:
        task.source.list_shards(split)  # Fails now if the split is a bad slice.
    return found


def fingerprint(name: str) -> str:
    """Changes when a dataset is prepared again with other documents."""
    return " ".join(getattr(task.source, "fingerprint", "") for task in tasks(name))


def use_vocabulary(name: str, vocabulary: Vocabulary) -> None:
    for task in tasks(name):
        task.output_features["inputs"].vocabulary.use(vocabulary)


@contextlib.contextmanager
def feeding(name: str, feed: Feed) -> Iterator[None]:
    """Applies the feed to the datasets that are made inside the block, and no others."""
    own = [task for task in tasks(name) if isinstance(task, HasDocuments)]
    for task in own:
        task.feed = feed
    try:
        yield
    finally:
        for task in own:
            task.feed = None


def train_vocabulary(name: str, split: str, pieces: int) -> Vocabulary:
    """Learns from the prompts, and from the first documents of each dataset."""
    own = [task for task in tasks_with_split(name, split) if isinstance(task, HasDocuments)]
    if not own:
        raise UdopError(f"{name} has no documents to learn a vocabulary from; set VOCABULARY")
    texts = dict.fromkeys(
        " ".join(page.words).encode(errors="replace").decode()
        for task in own
        for document in itertools.islice(task.documents(split), _VOCABULARY_DOCUMENTS)
        for page in document.pages
    )
    prompts = [record.prompt for record in records(name).values()]
    return Vocabulary.train([*texts, *prompts * 100], pieces)


def records(name: str) -> dict[str, TaskRecord]:
    """The prompt and labels of each Task whose objective states them."""
    objectives = {
        task.name: task.objective for task in tasks(name) if isinstance(task, HasDocuments)
    }
    return {
        key: TaskRecord(getattr(each, "kind", "custom"), each.prompt, getattr(each, "labels", ()))
        for key, each in objectives.items()
        if hasattr(each, "prompt")
    }


def examples(task: Task, split: str, lengths: Lengths, use_cached: bool) -> Iterator[Example]:
    """One pass in a fixed order, with fixed masks."""
    dataset = task.get_dataset(
        vars(lengths), split, use_cached, shuffle=False, seed=0, try_in_mem_cache=False
    )
    with plain_errors():
        found = map(Example.from_features, dataset.as_numpy_iterator())
        if (first := next(found, None)) is None:
            raise UdopError(f"{task.name} has no examples in its split '{split}'")
        yield first
        yield from found
