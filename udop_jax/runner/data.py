"""Training batches from a SeqIO Task or Mixture, with a position that can be saved."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import tensorflow as tf

from udop_jax.documents.feed import Feed
from udop_jax.models.udop.batch import Batch, collate, patch_count
from udop_jax.objectives.example import Example, Lengths
from udop_jax.runner import registry
from udop_jax.tensorflow_bridge import call_numpy, plain_errors

_Features = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """All that decides the stream of batches. A saved position holds only for the same settings.

    Examples go into `length_buckets` equal steps of the full lengths, and a batch is padded only
    to its own step. With and without images, that makes at most twice as many shapes.
    """

    task: str
    fingerprint: str
    split: str
    use_cached: bool
    lengths: Lengths
    image_size: int | None
    batch_size: int
    length_buckets: int
    jitter: float
    seed: int


def _batches(settings: DataSettings) -> tf.data.Dataset:
    full, buckets = dataclasses.asdict(settings.lengths), settings.length_buckets
    with registry.feeding(settings.task, Feed(settings.image_size, settings.jitter)):
        examples = registry.find(settings.task).get_dataset(
            full,
            settings.split,
            settings.use_cached,
            shuffle=True,
            seed=settings.seed,
            num_epochs=None,
            try_in_mem_cache=False,  # Or a small dataset would be copied into every checkpoint.
        )

    def measured(example: _Features) -> _Features:
        features = {name: example[name] for name in ("inputs", "boxes", "targets", "image")}
        sizes = {f"{name}_length": tf.size(example[name], tf.int64) for name in full}
        steps = [-(-sizes[f"{name}_length"] * buckets // full[name]) for name in full]
        return features | sizes | {"bucket": tf.maximum(*steps)}

    def group(example: _Features) -> tf.Tensor:
        return example["bucket"] * 2 + tf.cast(example["image"] != b"", tf.int64)

    def collated(rows: _Features) -> Batch:
        batch = [
            Example(inputs[:length], boxes[:length], targets[:target_length], image or None)
            for inputs, boxes, targets, image, length, target_length in zip(
                *(rows[name] for name in ("inputs", "boxes", "targets", "image")),
                rows["inputs_length"],
                rows["targets_length"],
                strict=True,
            )
        ]
        text, targets = (-(-length * int(rows["bucket"][0]) // buckets) for length in full.values())
        patches = patch_count(settings.image_size) if batch[0].image else 0
        return collate(batch, settings.image_size, text + patches, targets)

    empty = collate([], None, 0, 0)
    spec = jax.tree.map(lambda x: tf.TensorSpec([None] * x.ndim, x.dtype), empty)
    return (
        examples.map(measured)
        .group_by_window(
            group, lambda _, rows: rows.padded_batch(settings.batch_size), settings.batch_size
        )
        .map(lambda rows: call_numpy(collated, rows, spec), num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(2)
    )


class Batches:
    """An endless iterator. Use it in a `with` block, which stops its threads."""

    def __init__(self, settings: DataSettings, position: bytes | None = None) -> None:
        self._iterator = _batches(settings).as_numpy_iterator()
        if position is not None:
            with plain_errors():
                self._iterator.restore(tf.constant(position))

    def __next__(self) -> Batch:
        with plain_errors():
            batch: Batch = next(self._iterator)
        return batch

    def position(self) -> bytes:
        return bytes(self._iterator.save().numpy())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self._iterator
