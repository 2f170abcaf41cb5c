"""Training batches from a SeqIO Task or Mixture, with a position that can be saved.

Each step has one Task, so it needs only one of the decoders, and its loss is that Task's.
"""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
import tensorflow as tf

from udop_jax.documents.feed import Feed
from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.models.udop.batch import Batch, Collator, Shape
from udop_jax.models.udop.buckets import Buckets
from udop_jax.objectives.example import EMPTY_ARRAYS, Example, Lengths
from udop_jax.runner import registry
from udop_jax.tensorflow_bridge import call_numpy, plain_errors

_Features = Mapping[str, Any]

Position = dict[str, bytes]
"""The state of each Task's iterator."""

_SAMPLE = 192
_WAITING_BYTES = 2**29
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """All that decides the stream of batches. A saved position holds only for the same settings.

    `rates` has each Task's share of the steps.
    """

    rates: dict[str, float]
    fingerprint: str
    split: str
    use_cached: bool
    lengths: Lengths
    collator: Collator
    batch_size: int
    length_buckets: int
    jitter: float
    seed: int
    stage: int

    def own_seed(self, name: str) -> int:
        """Differs between stages and between Tasks, which would otherwise read the same pages."""
        digest = hashlib.sha256(repr((self.seed, self.stage, name)).encode()).digest()
        return int.from_bytes(digest[:4]) // 2

    def task_at(self, step: int) -> str:
        """Multiples of the golden ratio spread so evenly that the rates hold over a few steps."""
        place = (step + self.own_seed("") % 1000) * _GOLDEN_RATIO % 1
        ends = np.cumsum(list(self.rates.values()))
        return list(self.rates)[ends.searchsorted(place * ends[-1], "right")]


def _buckets(settings: DataSettings) -> Buckets:
    """Also refuses a Task without examples, since repeating it would never return."""
    # Only the presence of an image matters to a shape, so the smallest will do.
    feed = Feed(settings.collator.image_size and PATCH_SIZE, settings.jitter)
    # Each bucket holds up to a batch of images while it fills, and these go into checkpoints.
    batch_bytes = settings.batch_size * 3 * (settings.collator.image_size or 1) ** 2
    count = max(min(settings.length_buckets, _WAITING_BYTES // batch_bytes), 1)
    most = _SAMPLE if count > 1 else 1
    sample = []
    for name, rate in settings.rates.items():
        task = registry.fed(name, feed)
        own = list(
            registry.examples(task, settings.split, settings.lengths, settings.use_cached, most)
        )
        sample += [(example, rate / len(own)) for example in own]
    return Buckets.fit(sample, settings.collator, settings.lengths, count)


def _batches(name: str, settings: DataSettings, buckets: Buckets) -> tf.data.Dataset:
    examples = registry.fed(name, Feed(settings.collator.image_size, settings.jitter)).get_dataset(
        vars(settings.lengths),
        settings.split,
        settings.use_cached,
        shuffle=True,
        seed=settings.own_seed(name),
        num_epochs=None,
        try_in_mem_cache=False,  # Or a small dataset would be copied into every checkpoint.
    )

    def bucket_number(features: _Features) -> np.int64:
        return np.int64(buckets.number(Example.from_features(features)))

    def measured(example: _Features) -> _Features:
        arrays = {name: example[name] for name in EMPTY_ARRAYS if name in example}
        features = arrays | {"image": example["image"]}
        return {
            "features": features,
            "lengths": {name: tf.shape(array)[0] for name, array in arrays.items()},
            "bucket": call_numpy(bucket_number, features, tf.TensorSpec([], tf.int64)),
        }

    def collated(rows: _Features) -> Batch:
        features, lengths = rows["features"], rows["lengths"]
        batch = [
            Example.from_features(
                {name: features[name][row, : own[row]] for name, own in lengths.items()}
                | {"image": image}
            )
            for row, image in enumerate(features["image"])
        ]
        return buckets.collate(batch, rows["bucket"][0])

    empty = settings.collator([], Shape(0, 0))
    spec = jax.tree.map(lambda x: tf.TensorSpec([None] * x.ndim, x.dtype), empty)
    return (
        examples.map(measured)
        .group_by_window(
            lambda example: example["bucket"],
            lambda _, rows: rows.padded_batch(settings.batch_size),
            settings.batch_size,
        )
        .map(lambda rows: call_numpy(collated, rows, spec), num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(2)
    )


class Batches:
    """Endless. Use it in a `with` block, which stops its threads."""

    def __init__(self, settings: DataSettings, position: Position | None = None) -> None:
        self.settings, buckets = settings, _buckets(settings)
        self._iterators = {
            name: _batches(name, settings, buckets).as_numpy_iterator() for name in settings.rates
        }
        with plain_errors():
            for name, state in (position or {}).items():
                self._iterators[name].restore(tf.constant(state))

    def next(self, task: str) -> Batch:
        with plain_errors():
            batch: Batch = next(self._iterators[task])
        return batch

    def position(self) -> Position:
        return {name: bytes(each.save().numpy()) for name, each in self._iterators.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._iterators.clear()
