"""An objective over a dataset, as a SeqIO Task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import seqio
import tensorflow as tf

from udop_jax.documents.document import Document
from udop_jax.documents.feed import Feed
from udop_jax.documents.images import encoded
from udop_jax.errors import UdopError
from udop_jax.objectives.encoder import adapted
from udop_jax.objectives.example import EMPTY_ARRAYS, Example, Lengths, Objective
from udop_jax.tasks import records
from udop_jax.tasks.features import OUTPUT_FEATURES, VOCABULARY
from udop_jax.tasks.sources import DocumentSource, source_named
from udop_jax.tensorflow_bridge import call_numpy

# The shuffle buffer is saved with the data position, so it is bounded in bytes too.
_SHUFFLED = 1000
_SHUFFLED_BYTES = 2**27
_SHUFFLED_PER_DOCUMENT = 32  # Or a handful of pages would be read hundreds of times to fill it.

# A document's examples, end to end, with the lengths at which to part them again.
_JOINED = {
    "arrays": {
        name: tf.TensorSpec([None, *x.shape[1:]], x.dtype) for name, x in EMPTY_ARRAYS.items()
    },
    "bounds": tf.TensorSpec([None, len(EMPTY_ARRAYS)], tf.int64),
    "images": tf.TensorSpec([None], tf.string),
    "image_numbers": tf.TensorSpec([None], tf.int64),
}


class DocumentTask(seqio.Task):
    """Also hands the runner whole documents and the objective, to evaluate as users predict."""

    def __init__(
        self,
        name: str,
        source: DocumentSource,
        make_objective: Callable[[], Objective],
        metric_fns: Sequence[Callable[..., Mapping[str, float]]] = (),
        annotation_order: bool = False,
        feed: Feed | None = None,
    ) -> None:
        """The objective is made on use, since it may depend on a dataset not yet prepared."""
        self._make_objective = make_objective
        self._annotation_order = annotation_order
        self._feed = feed
        image_bytes = feed.image_bytes if feed else 1
        shuffled = min(_SHUFFLED_BYTES // image_bytes, _SHUFFLED)
        super().__init__(
            name,
            source,
            OUTPUT_FEATURES,
            preprocessors=[self._apply_objective],
            metric_fns=metric_fns,
            shuffle_buffer_size=None if source.performs_internal_shuffling else shuffled,
        )

    @property
    def objective(self) -> Objective:
        return self._make_objective()

    def documents(self, split: str) -> Iterator[Document]:
        return map(self._ordered, self.source.documents(split))

    @property
    def needs_images(self) -> bool:
        return getattr(self.objective, "needs_images", False)

    @property
    def splits(self) -> Sequence[str]:
        """With no images at all, it keeps them all, to be refused for its lack of examples."""
        return (self.needs_images and self.source.splits_with_images) or self.source.splits

    def fed(self, feed: Feed) -> Self:
        """The same Task, with the feed applied to each document before the objective."""
        return type(self)(
            self.name,
            self.source,
            self._make_objective,
            self.metric_fns,
            self._annotation_order,
            feed,
        )

    def get_dataset(
        self, sequence_length: Any = None, split: str = "train", *more: Any, **options: Any
    ) -> tf.data.Dataset:
        if self._shuffle_buffer_size and options.get("shuffle"):
            size = min(
                self._shuffle_buffer_size, _SHUFFLED_PER_DOCUMENT * self.num_input_examples(split)
            )
            if shard := options.get("shard_info"):  # Each batch mixes all the shards' buffers.
                size = max(size // shard.num_shards, min(size, _SHUFFLED_PER_DOCUMENT))
            options.setdefault("shuffle_buffer_size", size)
        return super().get_dataset(sequence_length, split, *more, **options)

    def _ordered(self, document: Document) -> Document:
        return document.in_annotation_order() if self._annotation_order else document

    def _apply_objective(
        self, dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None
    ) -> tf.data.Dataset:
        vocabulary, feed, annotate = VOCABULARY.current, self._feed, self.source.annotate
        objective = adapted(self.objective, vocabulary)
        limits = (sequence_length or {}).items()
        lengths = Lengths(**{name: own for name, own in limits if name in vars(Lengths())})

        def apply(seeded: tuple[Mapping[str, Any], tuple[int, int]]) -> dict[str, Any]:
            document = self._ordered(annotate(records.from_record(seeded[0])))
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
    for items, boxes in [
        (example.inputs, example.boxes),
        (example.characters, example.character_boxes),
    ]:
        if boxes.shape != (len(items), 4) or not (abs(boxes - 0.5) <= 0.5).all():
            return "boxes that are not one for each input token or character, from 0 to 1"
    if example.draws and (len(example.targets) or example.image is None):
        return "masked patches, but with targets or without an image"
    if (
        len(example.masked_patches) not in (0, lengths.patches)
        or len(example.characters) > lengths.characters
    ):
        return f"a mask or characters that do not fit {lengths}"
    return None


def _joined(examples: Sequence[Example]) -> dict[str, Any]:
    images = {id(example.image): example.image for example in examples}  # Windows share them.
    numbers = {key: number for number, key in enumerate(images)}
    own = {name: [getattr(example, name) for example in examples] for name in EMPTY_ARRAYS}
    return {
        "arrays": {
            name: np.concatenate([empty, *own[name]], dtype=empty.dtype)
            for name, empty in EMPTY_ARRAYS.items()
        },
        "bounds": np.cumsum([[0, *map(len, rows)] for rows in own.values()], 1, np.int64).T,
        "images": np.array(list(map(encoded, images.values())), object),
        "image_numbers": np.array([numbers[id(example.image)] for example in examples], np.int64),
    }


@tf.autograph.experimental.do_not_convert
def _parted(joined: Mapping[str, Any]) -> tf.data.Dataset:
    @tf.autograph.experimental.do_not_convert
    def example(number: tf.Tensor) -> dict[str, tf.Tensor]:
        starts, stops = (tf.unstack(tf.gather(joined["bounds"], n)) for n in (number, number + 1))
        arrays = {
            name: tf.gather(joined["arrays"][name], tf.range(start, stop))
            for name, start, stop in zip(EMPTY_ARRAYS, starts, stops, strict=True)
        }
        return arrays | {"image": joined["images"][joined["image_numbers"][number]]}

    return tf.data.Dataset.range(tf.size(joined["image_numbers"], tf.int64)).map(example)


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
