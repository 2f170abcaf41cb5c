"""One shard of the training data, whose examples wait in length buckets."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf
from jaxtyping import Int

from udop_jax.documents.images import encoded
from udop_jax.errors import reading
from udop_jax.models.buckets import Buckets
from udop_jax.models.protocol import Batch
from udop_jax.objectives.example import EMPTY_ARRAYS, Example
from udop_jax.runner import registry
from udop_jax.runner.data import DataSettings, Position
from udop_jax.tensorflow_bridge import numpy_iterator, plain_errors


def _dataset(task: registry.Task, settings: DataSettings, shard: int) -> tf.data.Dataset:
    part, shards_itself = None, task.source.supports_arbitrary_sharding and not settings.use_cached
    if settings.shards > 1:
        # With fewer documents than readers, some readers share one.
        count = min(settings.shards, task.num_input_examples(settings.split) or settings.shards)
        part = seqio.ShardInfo(shard % count, count)
        # Repeating a shard without examples would never return.
        next(
            registry.examples(task, settings.split, settings.lengths, settings.use_cached, 1, part)
        )
    return task.get_dataset(
        vars(settings.lengths),
        settings.split,
        settings.use_cached,
        shuffle=True,
        # Where SeqIO deals out a shuffled source, the readers must all shuffle it alike.
        seed=settings.own_seed(task.name, settings.reseeded_at, shard * shards_itself),
        shard_info=part,
        num_epochs=None,
        try_in_mem_cache=False,  # Or a small dataset would be copied into every checkpoint.
    )


class _Queue:
    """One Task's examples that have been read but not trained on, in the order read."""

    def __init__(self, dataset: tf.data.Dataset, buckets: Buckets, state: bytes | None) -> None:
        self._iterator, self._buckets = numpy_iterator(dataset), buckets
        self.waiting: list[tuple[Example, int]] = []
        if state is not None:
            with reading("the checkpoint's run/ folder", "a data position"), plain_errors():
                self._restore(np.load(io.BytesIO(state)))

    def stock(self, count: int) -> None:
        with plain_errors():
            while len(self.waiting) < count:
                self._add(next(self._iterator))

    def _add(self, features: Mapping[str, Any]) -> None:
        example = Example.from_features(features)
        self.waiting.append((example, self._buckets.number(example)))

    def state(self) -> bytes:
        arrays: dict[str, Any] = {
            "iterator": np.frombuffer(self._iterator.save().numpy(), np.uint8)
        }
        for place, (example, _) in enumerate(self.waiting):
            arrays |= {f"{place}/{n}": x for n in EMPTY_ARRAYS if len(x := getattr(example, n))}
            arrays[f"{place}/image"] = np.frombuffer(encoded(example.image), np.uint8)
        np.savez(file := io.BytesIO(), count=len(self.waiting), **arrays)
        return file.getvalue()

    def _restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._iterator.restore(tf.constant(arrays["iterator"].tobytes()))
        for place in range(arrays["count"]):
            features = {name: arrays.get(f"{place}/{name}", x) for name, x in EMPTY_ARRAYS.items()}
            self._add(features | {"image": arrays[f"{place}/image"].tobytes()})


class Reader:
    """Examples stay in the position until they are consumed.

    So a batch can be collated during the step before it, and still not be lost if the run saves
    after that step.
    """

    def __init__(
        self,
        tasks: Sequence[registry.Task],
        settings: DataSettings,
        buckets: Buckets,
        shard: int,
        position: Position,
    ) -> None:
        self._buckets, self._shard, self._size = buckets, shard, settings.shard_batch_size
        self._window = self._size * (settings.bucket_count + (settings.bucket_count > 1))
        self._queues = {
            task.name: _Queue(
                _dataset(task, settings, shard), buckets, position.get((shard, task.name))
            )
            for task in tasks
        }
        self._taken: dict[str, list[int]] = {}

    def _waiting(self, task: str) -> list[int]:
        self.read_ahead(task)
        return [number for _, number in self._queues[task].waiting[: self._window]]

    def read_ahead(self, task: str) -> None:
        self._queues[task].stock(self._window + len(self._taken.get(task, ())))

    def counts(self, task: str) -> Int[np.ndarray, " buckets"]:
        return np.bincount(self._waiting(task), minlength=len(self._buckets.buckets))

    def take(self, task: str, bucket: int) -> Batch:
        self._taken = {task: self._buckets.fill(bucket, self._waiting(task), self._size)}
        waiting = self._queues[task].waiting
        return self._buckets.collate([waiting[place][0] for place in self._taken[task]], bucket)

    def consume(self) -> None:
        for task, places in self._taken.items():
            for place in sorted(places, reverse=True):
                del self._queues[task].waiting[place]
        self._taken = {}

    def position(self) -> Position:
        return {(self._shard, name): queue.state() for name, queue in self._queues.items()}

    def close(self) -> None:
        """Stops its threads."""
        self._queues.clear()
