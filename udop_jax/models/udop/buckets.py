"""The few shapes that training batches are padded to, fitted to a sample of the examples."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from udop_jax.models.udop.batch import Batch, Collator, Shape
from udop_jax.objectives.example import Example, Lengths

_MULTIPLE = 8
_CANDIDATES_PER_AXIS = 32
_TOLERATED_PADDING = 0.15


class Bucket(NamedTuple):
    """Each is compiled once."""

    has_image: bool
    draws: bool
    shape: Shape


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
        by_kind: Mapping[tuple[bool, bool], list[tuple[Example, float]]] = {
            kind: [] for kind in [(False, False), (True, False), (True, True)]
        }
        for example, weight in sample:
            by_kind[_kind(example, collator)].append((example, weight))
        buckets = [
            Bucket(*kind, shape)
            for kind, own in by_kind.items()
            for shape in _shapes(own, collator, collator.largest_shape(lengths, *kind), most)
        ]
        return cls(collator, tuple(sorted(buckets, key=lambda bucket: sum(bucket.shape))))

    def number(self, example: Example) -> int:
        """Of the smallest bucket that holds the example."""
        kind, own = _kind(example, self.collator), self.collator.shape(example)
        return next(
            number
            for number, (*bucket_kind, shape) in enumerate(self.buckets)
            if tuple(bucket_kind) == kind
            and own.encoder <= shape.encoder
            and own.decoder <= shape.decoder
        )

    def collate(self, examples: Sequence[Example], number: int) -> Batch:
        return self.collator(examples, self.buckets[number].shape)


def _kind(example: Example, collator: Collator) -> tuple[bool, bool]:
    return example.image is not None and collator.image_size is not None, example.draws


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


def padding_share(batch: Batch) -> float:
    """Of the positions that hold no patch, in the encoder and in the decoder."""
    inputs, codes = batch.inputs, batch.characters.codes
    padding = (~inputs.mask).sum() + (~batch.target_mask).sum() + (codes < 0).sum()
    text = (inputs.tokens >= 0).sum() + batch.target_mask.sum() + (codes >= 0).sum()
    return float(padding / (padding + text))
