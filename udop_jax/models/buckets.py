"""The few shapes that training batches are padded to, fitted to a sample of the examples."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from udop_jax.models.padding import Shape
from udop_jax.models.protocol import Batch, Collator
from udop_jax.objectives.example import Example, Lengths

_MULTIPLE = 8
_CANDIDATES_PER_AXIS = 32
_TOLERATED_PADDING = 0.15


class Bucket(NamedTuple):
    """Each is compiled once. `visible` is the `Collator`'s, so 0 means no image."""

    visible: int
    draws: bool
    shape: Shape

    def holds(self, other: "Bucket") -> bool:
        ours, theirs = ((each.visible, *each.shape) for each in (self, other))
        return self.draws == other.draws and all(map(operator.ge, ours, theirs))


@dataclasses.dataclass(frozen=True)
class Buckets:
    """`buckets` go from the smallest to the largest."""

    collator: Collator
    buckets: tuple[Bucket, ...]

    @classmethod
    def fit(
        cls,
        sample: Iterable[tuple[Example, float]],
        collator: Collator,
        lengths: Lengths,
        most: int,
    ) -> Self:
        """Up to `most` shapes for each kind of batch, and a reserve. Examples come with weights."""
        sizes = collator.visible_sizes
        kinds = [(0, False), (sizes[-1], False), *((size, True) for size in sizes)]
        by_kind: Mapping[tuple[int, bool], list[tuple[Example, float]]] = {k: [] for k in kinds}
        for example, weight in sample:
            by_kind[collator.visible(example), example.draws].append((example, weight))
        buckets = [
            Bucket(visible, draws, shape)
            for (visible, draws), own in by_kind.items()
            for largest in [collator.largest_shape(lengths, visible > 0, draws)]
            for shape in _shapes(own, collator, largest, most)
        ]
        return cls(collator, tuple(sorted(buckets, key=lambda b: (b.visible, sum(b.shape)))))

    def number(self, example: Example) -> int:
        """Of the smallest bucket that holds the example."""
        own = Bucket(self.collator.visible(example), example.draws, self.collator.shape(example))
        return next(number for number, bucket in enumerate(self.buckets) if bucket.holds(own))

    @functools.cached_property
    def _holds(self) -> Bool[np.ndarray, "buckets buckets"]:
        return np.array([[one.holds(other) for other in self.buckets] for one in self.buckets])

    def choose(self, waiting: Int[np.ndarray, "hosts buckets"], batch_size: int) -> int | None:
        """Of the buckets that every host can fill, the one in which the most examples wait.

        Serving the longest queue keeps all queues short, so no length is starved.
        """
        can_fill = (waiting @ self._holds.T >= batch_size).all(axis=0)
        return int(np.where(can_fill, waiting.sum(axis=0), -1).argmax()) if can_fill.any() else None

    def fill(self, number: int, waiting: Sequence[int], batch_size: int) -> list[int]:
        """Which of the waiting examples to take: the bucket's own, then the largest that fit."""
        fitting = (place for place, own in enumerate(waiting) if self._holds[number, own])
        return sorted(fitting, key=lambda place: -waiting[place])[:batch_size]

    def collate(self, examples: Sequence[Example], number: int) -> Batch:
        return self.collator(examples, self.buckets[number].shape, self.buckets[number].visible)


def _shapes(
    sample: Sequence[tuple[Example, float]], collator: Collator, largest: Shape, most: int
) -> list[Shape]:
    """Starts from the largest, and keeps adding the shape that saves the most padding."""
    shapes = [largest]
    if not sample:
        return shapes
    sizes = np.array([collator.shape(example) for example, _ in sample])
    weights = np.array([weight for _, weight in sample])
    text = weights @ ([len(example.inputs) for example, _ in sample] + sizes[:, 1])
    ladder = np.geomspace(
        sizes.min(axis=0).clip(1), sizes.max(axis=0).clip(1), _CANDIDATES_PER_AXIS
    )
    rounded = np.minimum(-(-ladder.round().astype(int) // _MULTIPLE) * _MULTIPLE, largest)
    axes = map(np.unique, rounded.T)
    candidates = np.array(list(itertools.product(*axes)))
    spare = candidates[:, None] - sizes
    padding_in = np.where((spare >= 0).all(axis=-1), spare.sum(axis=-1), np.inf)
    padding = (largest - sizes).sum(axis=-1)
    while len(shapes) < most and weights @ padding > _TOLERATED_PADDING * text:
        options = np.minimum(padding_in, padding)
        best = (options @ weights).argmin()
        if (options[best] == padding).all():
            break
        shapes.append(Shape(*candidates[best].tolist()))
        padding = options[best]
    # An example a little beyond the sample's need not pay for the largest shape.
    reserve = Shape(*np.minimum(rounded.max(axis=0) * 2, largest).tolist())
    return shapes if most == 1 or reserve in shapes else [*shapes, reserve]
