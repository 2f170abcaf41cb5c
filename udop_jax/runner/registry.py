"""The runner's view of SeqIO's registry."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import seqio

from udop_jax.documents.document import Document
from udop_jax.documents.feed import Feed
from udop_jax.errors import UdopError, unknown
from udop_jax.objectives.encoder import adapted
from udop_jax.objectives.example import EMPTY_ARRAYS, Example, Lengths, Objective
from udop_jax.objectives.record import TaskRecord
from udop_jax.runner.jobs import TaskChoice
from udop_jax.tensorflow_bridge import numpy_iterator, plain_errors
from udop_jax.text.encoder_vocabulary import AnyVocabulary

type Task = seqio.Task

_EPOCH_SAMPLE = 200


@runtime_checkable
class HasDocuments(Protocol):
    """A Task made from an objective. Any other Task works too, but only example by example."""

    name: str
    source: Any

    @property
    def objective(self) -> Objective: ...

    @property
    def needs_images(self) -> bool: ...

    def documents(self, split: str) -> Iterator[Document]: ...

    def fed(self, feed: Feed) -> Task: ...


def find(choice: TaskChoice) -> Any:
    """The Task or Mixture of this name, or a Mixture of several at these rates."""
    if not isinstance(choice, str):
        return seqio.Mixture(" + ".join(choice), [(find(n).name, r) for n, r in choice.items()])
    names = {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()}
    if choice not in names:
        raise unknown("task or mixture", choice, names)
    found = seqio.get_mixture_or_task(choice)
    if set(found.output_features) != {"image", *EMPTY_ARRAYS}:
        raise UdopError(f"the output features of {choice} must be udop_jax.tasks.OUTPUT_FEATURES")
    return found


def rates(choice: TaskChoice, images: bool = True) -> dict[str, float]:
    """Each Task's share, leaving out those that have none or cannot do without `images`."""
    found = find(choice)
    is_mixture = isinstance(found, seqio.Mixture)
    own = {
        task.name: found.get_rate(task) if is_mixture else 1.0
        for task in seqio.get_subtasks(found)
        if images or not needs_images(task)
    }
    if not any(own.values()):
        cause = "has no Task with a rate above 0" if images else "needs an IMAGE_SIZE above 0"
        raise UdopError(f"{found.name} {cause}")
    return {name: rate / sum(own.values()) for name, rate in own.items() if rate}


def tasks(choice: TaskChoice, images: bool = True) -> list[Task]:
    return [find(name) for name in rates(choice, images)]


def objective(task: Task) -> object:
    """None for a plain SeqIO Task."""
    return task.objective if isinstance(task, HasDocuments) else None


def needs_images(task: Task) -> bool:
    """Whether its targets are pixels."""
    return getattr(task, "needs_images", False)


def tasks_with_split(choice: TaskChoice, split: str, images: bool = True) -> list[Task]:
    """Those of a Mixture's Tasks that have the split, of which there must be one."""
    found = [task for task in tasks(choice, images) if split in task.splits]
    if not found:
        raise unknown(f"split of {find(choice).name}:", split, splits(choice))
    for task in found:
        task.source.list_shards(split)  # Fails now if the split is a bad slice.
    return found


def rates_in_split(choice: TaskChoice, split: str, images: bool) -> dict[str, float]:
    """Each Task's share, among those that have the split."""
    shares, names = rates(choice, images), [t.name for t in tasks_with_split(choice, split, images)]
    return {name: shares[name] / sum(map(shares.__getitem__, names)) for name in names}


def splits(choice: TaskChoice) -> set[str]:
    return {split for task in tasks(choice) for split in task.splits}


def fingerprint(choice: TaskChoice) -> str:
    """Changes when a dataset is prepared again with other documents."""
    return " ".join(getattr(task.source, "fingerprint", "") for task in tasks(choice))


def use_vocabulary(choice: TaskChoice, vocabulary: AnyVocabulary) -> None:
    for task in tasks(choice):
        task.output_features["inputs"].vocabulary.use(vocabulary)


def fed(name: str, feed: Feed) -> Task:
    task = find(name)
    return task.fed(feed) if isinstance(task, HasDocuments) else task


def _by_dataset(own: list[Task]) -> list[list[Task]]:
    groups: dict[object, list[Task]] = {}
    for task in own:
        groups.setdefault(getattr(task.source, "fingerprint", task.source), []).append(task)
    return list(groups.values())


def one_for_each_dataset(choice: TaskChoice, split: str) -> list[Task]:
    """Of the Tasks that have documents."""
    own = [task for task in tasks_with_split(choice, split) if isinstance(task, HasDocuments)]
    return [task for task, *_ in _by_dataset(own)]


def epoch_size(
    shares: Mapping[str, float], split: str, vocabulary: AnyVocabulary, lengths: Lengths
) -> float:
    """The examples in all the datasets, counting each once however many Tasks share it."""

    def per_document(task: Task) -> float:
        if not isinstance(task, HasDocuments):
            return 1
        examples_of, rng = adapted(task.objective, vocabulary), np.random.default_rng(0)
        documents = itertools.islice(task.documents(split), _EPOCH_SAMPLE)
        return np.mean(
            [len(list(examples_of(d, vocabulary, lengths, rng))) for d in documents]
        ).item()

    total = 0.0
    for own in _by_dataset([find(name) for name in shares]):
        if not (count := own[0].num_input_examples(split)):
            raise UdopError(f"{own[0].name} does not know its size; give steps instead of epochs")
        weights = [shares[task.name] for task in own]
        total += count * np.average(list(map(per_document, own)), weights=weights).item()
    if not total:
        raise UdopError(f"{' + '.join(shares)} has no examples in its split '{split}'")
    return total


def records(choice: TaskChoice, images: bool = True) -> dict[str, TaskRecord]:
    """The prompt and labels of each Task whose objective states them."""
    objectives: dict[str, Any] = {task.name: objective(task) for task in tasks(choice, images)}
    return {
        key: TaskRecord(
            getattr(each, "kind", "custom"),
            each.prompt,
            getattr(each, "labels", ()),
            getattr(each, "fields", ()),
        )
        for key, each in objectives.items()
        if hasattr(each, "prompt")
    }


def examples(
    task: Task,
    split: str,
    lengths: Lengths,
    use_cached: bool,
    most: int | None = None,
    shard: seqio.ShardInfo | None = None,
) -> Iterator[Example]:
    """One pass in a fixed order, with fixed masks."""
    dataset = task.get_dataset(
        vars(lengths),
        split,
        use_cached,
        shuffle=False,
        seed=0,
        shard_info=shard,
        try_in_mem_cache=False,
    )
    with plain_errors():
        found = map(Example.from_features, numpy_iterator(dataset.take(most or -1)))
        if (first := next(found, None)) is None:
            cause = ", which has no images" if needs_images(task) else ""
            part = f"shard {shard.index + 1} of {shard.num_shards} of " if shard else ""
            raise UdopError(f"{task.name} has no examples in {part}its split '{split}'{cause}")
        yield first
        yield from found
