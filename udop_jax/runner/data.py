"""Training batches from a SeqIO Task or Mixture, with a position that can be saved.

Each step has one Task, so it needs only one of the decoders, and its loss is that Task's. The Task
follows from the seed and the step. Its examples wait in length buckets, and the hosts compare
their queues to choose the step's bucket, so that all of them run the same program.
"""

import dataclasses
import hashlib
import io
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import seqio
import tensorflow as tf

from udop_jax.documents.feed import Feed
from udop_jax.documents.images import encoded
from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.errors import UdopError, reading
from udop_jax.models.buckets import Buckets
from udop_jax.models.protocol import Batch, Collator
from udop_jax.objectives.example import EMPTY_ARRAYS, Example, Lengths
from udop_jax.runner import hosts, registry
from udop_jax.tensorflow_bridge import numpy_iterator, plain_errors

Position = dict[str, bytes]
"""For each Task, the state of this host's iterator and the examples that wait."""

_SAMPLE = 192
_WAITING_BYTES_PER_QUEUE, _WAITING_BYTES_IN_ALL = 2**29, 2**34
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """All that decides the stream of batches. A saved position holds only for the same settings.

    Attributes:
        rates: Each Task's share of the steps.
        batch_size: Over all the `shards`, of which each host reads one.
        reseeded_at: The step after which the other settings last changed within the stage.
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
    shards: int = 1
    reseeded_at: int = 0

    def own_seed(self, *parts: object) -> int:
        """Differs between stages and between Tasks, which would otherwise read the same pages."""
        digest = hashlib.sha256(repr((self.seed, self.stage, *parts)).encode()).digest()
        return int.from_bytes(digest[:4]) // 2

    def task_at(self, step: int) -> str:
        """Multiples of the golden ratio spread so evenly that the rates hold over a few steps."""
        place = (step + self.own_seed("") % 1000) * _GOLDEN_RATIO % 1
        ends = np.cumsum(list(self.rates.values()))
        return list(self.rates)[ends.searchsorted(place * ends[-1], "right")]

    @property
    def host_batch_size(self) -> int:
        return self.batch_size // self.shards

    @property
    def bucket_count(self) -> int:
        """A batch of images waits for each bucket, and these go into checkpoints."""
        batch_bytes = self.host_batch_size * 3 * (self.collator.image_size or 1) ** 2
        room = min(
            _WAITING_BYTES_PER_QUEUE, _WAITING_BYTES_IN_ALL // self.shards // len(self.rates)
        )
        return max(min(self.length_buckets, room // batch_bytes), 1)


def sample(settings: DataSettings, most: int) -> list[tuple[Example, float]]:
    """Each Task's first examples, the same on all hosts, with weights that add up to 1."""
    # Only the presence of an image matters to a shape, so the smallest will do.
    feed = Feed(settings.collator.image_size and PATCH_SIZE, settings.jitter)
    weighted = []
    for name, rate in settings.rates.items():
        task = registry.fed(name, feed)
        own = list(
            registry.examples(task, settings.split, settings.lengths, settings.use_cached, most)
        )
        weighted += [(example, rate / len(own)) for example in own]
    return weighted


def _dataset(name: str, settings: DataSettings, shard: int) -> tf.data.Dataset:
    task = registry.fed(name, Feed(settings.collator.image_size, settings.jitter))
    part, shards_itself = None, task.source.supports_arbitrary_sharding and not settings.use_cached
    if settings.shards > 1:
        # With fewer documents than hosts, some hosts share one.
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
        # Where SeqIO deals out a shuffled source, the hosts must all shuffle it alike.
        seed=settings.own_seed(name, settings.reseeded_at, shard * shards_itself),
        shard_info=part,
        num_epochs=None,
        try_in_mem_cache=False,  # Or a small dataset would be copied into every checkpoint.
    )


class _Queue:
    """One Task's examples that this host has read but not trained on, in the order read."""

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


class Choice(NamedTuple):
    """The examples of a batch, by their places in its Task's queue."""

    task: str
    bucket: int
    places: list[int]


class Batches:
    """Endless. Use it in a `with` block, which stops its threads.

    A chosen batch stays in the position until it is consumed. So it can be collated during
    the step before it, and still not be lost if the run saves after that step.
    """

    def __init__(self, settings: DataSettings, shard: int, position: Position | None) -> None:
        self.settings, count = settings, settings.bucket_count
        examples = sample(settings, _SAMPLE if count > 1 else 1)
        self._buckets = Buckets.fit(examples, settings.collator, settings.lengths, count)
        self._window = settings.host_batch_size * (count + (count > 1))
        self._queues = {
            name: _Queue(_dataset(name, settings, shard), self._buckets, (position or {}).get(name))
            for name in settings.rates
        }
        self._chosen: Choice | None = None

    def choose(self, step: int) -> Choice:
        """All hosts must call it, once the batch before it is consumed."""
        task, size = self.settings.task_at(step), self.settings.host_batch_size
        self.read_for(step)
        waiting = [number for _, number in self._queues[task].waiting[: self._window]]
        queues = hosts.gathered(np.bincount(waiting, minlength=len(self._buckets.buckets)))
        bucket = self._buckets.choose(queues, size)
        if bucket is None:
            raise UdopError(f"{task} has both text and pixel targets; make it two Tasks")
        self._chosen = Choice(task, bucket, self._buckets.fill(bucket, waiting, size))
        return self._chosen

    def consume(self) -> None:
        if self._chosen:
            for place in sorted(self._chosen.places, reverse=True):
                del self._queues[self._chosen.task].waiting[place]
        self._chosen = None

    def read_for(self, step: int) -> None:
        """Reads ahead, so that choosing this step's batch takes no time."""
        task = self.settings.task_at(step)
        leaving = self._chosen.places if self._chosen and self._chosen.task == task else ()
        self._queues[task].stock(self._window + len(leaving))

    def collate(self, choice: Choice) -> Batch:
        waiting = self._queues[choice.task].waiting
        return self._buckets.collate([waiting[place][0] for place in choice.places], choice.bucket)

    def position(self) -> Position:
        return {name: queue.state() for name, queue in self._queues.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._queues.clear()
