"""An objective over a dataset, as a SeqIO Task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from udop_jax.documents.document import Document
from udop_jax.documents.feed import Feed
from udop_jax.documents.images import encoded
from udop_jax.errors import UdopError
from udop_jax.objectives.example import Example, Lengths, Objective
from udop_jax.tasks import records
from udop_jax.tasks.features import OUTPUT_FEATURES, VOCABULARY
from udop_jax.tasks.sources import DocumentSource, source_named
from udop_jax.tensorflow_bridge import call_numpy

# The shuffle buffer is saved with the data position, in one message of at most 2 GB for all Tasks.
_SHUFFLED = 1000
_SHUFFLED_BYTES = 2**28

# A document's examples, end to end, with the lengths at which to part them again.
_JOINED = {
    "inputs": tf.TensorSpec([None], tf.int32),
    "boxes": tf.TensorSpec([None, 4], tf.float32),
    "targets": tf.TensorSpec([None], tf.int32),
    "input_lengths": tf.TensorSpec([None], tf.int64),
    "target_lengths": tf.TensorSpec([None], tf.int64),
    "image": tf.TensorSpec([None], tf.string),
}


class DocumentTask(seqio.Task):
    """Also hands the runner whole documents and the objective, to evaluate as users predict."""

    feed: Feed | None = None
    """Applies to the datasets made while it is set. The runner sets it for its training data."""

    def __init__(
        self,
        name: str,
        source: DocumentSource,
        make_objective: Callable[[], Objective],
        metric_fns: Sequence[Callable[..., Mapping[str, float]]] = (),
        annotation_order: bool = False,
    ) -> None:
        """The objective is made on use, since it may depend on a dataset not yet prepared."""
        self._make_objective = make_objective
        self._annotation_order = annotation_order
        super().__init__(
            name,
            source,
            OUTPUT_FEATURES,
            preprocessors=[self._apply_objective],
            metric_fns=metric_fns,
            shuffle_buffer_size=None if source.performs_internal_shuffling else _SHUFFLED,
        )

    @property
    def objective(self) -> Objective:
        return self._make_objective()

    def documents(self, split: str) -> Iterator[Document]:
        return map(self._ordered, self.source.documents(split))

    def get_dataset(self, *arguments: Any, **options: Any) -> tf.data.Dataset:
        if self.feed and self.feed.image_size:
            affordable = _SHUFFLED_BYTES // (3 * self.feed.image_size**2)
            options.setdefault("shuffle_buffer_size", min(affordable, _SHUFFLED))
        return super().get_dataset(*arguments, **options)

    def _ordered(self, document: Document) -> Document:
        return document.in_annotation_order() if self._annotation_order else document

    def _apply_objective(
        self, dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None
    ) -> tf.data.Dataset:
        objective, vocabulary, feed = self.objective, VOCABULARY.current, self.feed
        limits = {**vars(Lengths()), **(sequence_length or {})}
        lengths = Lengths(limits["inputs"], limits["targets"])

        def apply(seeded: tuple[Mapping[str, Any], tuple[int, int]]) -> dict[str, np.ndarray]:
            document = self._ordered(records.from_record(seeded[0]))
            rng = np.random.default_rng([abs(int(part)) for part in seeded[1]])
            document = feed(document, rng) if feed else document
            examples = list(objective(document, vocabulary, lengths, rng))
            for example in examples:
                if fault := _fault(example, lengths, len(vocabulary)):
                    raise UdopError(f"{self.name} made an example of {document.name} with {fault}")
            return _joined(examples)

        @seqio.map_over_dataset(num_seeds=1)
        def joined(record: Mapping[str, tf.Tensor], seed: tf.Tensor) -> dict[str, tf.Tensor]:
            return call_numpy(apply, (record, seed), _JOINED)

        return joined(dataset).flat_map(_parted)


def _fault(example: Example, lengths: Lengths, vocabulary_size: int) -> str | None:
    """SeqIO would trim a long example in silence, and JAX would clamp a bad id."""
    if len(example.inputs) > lengths.inputs or len(example.targets) > lengths.targets:
        return f"{len(example.inputs)} inputs and {len(example.targets)} targets, beyond {lengths}"
    ids = np.concatenate([example.inputs, example.targets])
    if ids.min() < 0 or ids.max() >= vocabulary_size:
        return "an id outside the vocabulary"
    if (
        example.boxes.shape != (len(example.inputs), 4)
        or not (abs(example.boxes - 0.5) <= 0.5).all()
    ):
        return "boxes that are not one for each input token, from 0 to 1"
    return None


def _joined(examples: Sequence[Example]) -> dict[str, np.ndarray]:
    no_ids = np.zeros(0, np.int32)
    return {
        "inputs": np.concatenate([no_ids, *(e.inputs for e in examples)], dtype=np.int32),
        "boxes": np.vstack([np.zeros((0, 4)), *(e.boxes for e in examples)], dtype=np.float32),
        "targets": np.concatenate([no_ids, *(e.targets for e in examples)], dtype=np.int32),
        "input_lengths": np.array([len(e.inputs) for e in examples], np.int64),
        "target_lengths": np.array([len(e.targets) for e in examples], np.int64),
        "image": np.array([encoded(e.image) for e in examples], object),
    }


def _parted(joined: Mapping[str, tf.Tensor]) -> tf.data.Dataset:
    def example(number: tf.Tensor) -> dict[str, tf.Tensor]:
        def own(name: str, lengths: tf.Tensor) -> tf.Tensor:
            return joined[name][tf.reduce_sum(lengths[:number]) :][: lengths[number]]

        return {
            "inputs": own("inputs", joined["input_lengths"]),
            "boxes": own("boxes", joined["input_lengths"]),
            "targets": own("targets", joined["target_lengths"]),
            "image": joined["image"][number],
        }

    return tf.data.Dataset.range(tf.size(joined["image"], tf.int64)).map(example)


def add_task(
    name: str,
    objective: Objective,
    *,
    dataset: str,
    metric_fns: Sequence[Callable[..., Mapping[str, float]]] = (),
) -> seqio.Task:
    """Registers a Task that applies an objective to each document of a dataset.

    Args:
        name: Its name in SeqIO's registry.
        objective: `(document, vocabulary, lengths, rng) -> examples`.
        dataset: A name that was given to `udop prepare`, or "synthetic".
        metric_fns: Each takes `targets` and `predictions`, the examples' true and decoded texts.
    """
    task = DocumentTask(name, source_named(dataset), lambda: objective, metric_fns)
    seqio.TaskRegistry.add_provider(name, task)
    return task
