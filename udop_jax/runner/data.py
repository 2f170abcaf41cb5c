"""What decides a run's stream of training examples."""

import dataclasses
import hashlib
import math

import numpy as np

from udop_jax.documents.feed import Feed
from udop_jax.documents.patches import PATCH_SIZE
from udop_jax.models.protocol import Collator
from udop_jax.objectives.example import Example, Lengths
from udop_jax.runner import registry

Position = dict[tuple[int, str], bytes]
"""For each shard and Task, the state of its iterator and the examples that wait."""

_WAITING_BYTES_PER_QUEUE, _WAITING_BYTES_IN_ALL = 2**29, 2**34
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """All that decides the stream of batches. A saved position holds only for the same settings.

    Attributes:
        rates: Each Task's share of the steps.
        batch_size: Over all the `shards`, of which each has one reader.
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
    def shard_batch_size(self) -> int:
        return self.batch_size // self.shards

    @property
    def bucket_count(self) -> int:
        """A batch of images waits for each bucket, and these go into checkpoints."""
        batch_bytes = self.shard_batch_size * 3 * (self.collator.image_size or 1) ** 2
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
